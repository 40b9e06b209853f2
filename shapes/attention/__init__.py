"""Attention: two products and the softmax between them, a block of scores at a time."""
