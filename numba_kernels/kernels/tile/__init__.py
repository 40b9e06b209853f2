"""The register tile, which does the arithmetic of most convolutions, poolings and products."""
