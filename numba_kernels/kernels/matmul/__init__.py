"""Matrix products. Start in `tiled`, which has the parallel loop."""
