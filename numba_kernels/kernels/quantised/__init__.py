"""What products on 8-bit and 4-bit operands need beside the tile."""
