"""Products and convolutions on 8-bit and 4-bit operands."""
