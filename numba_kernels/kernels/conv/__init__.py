"""Convolution and pooling. Start in `direct`, which has the parallel loop."""
