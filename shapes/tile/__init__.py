"""Planning for the register tile, which convolution, pooling and matmul share."""
