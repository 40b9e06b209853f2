"""Planning for convolution and pooling."""
