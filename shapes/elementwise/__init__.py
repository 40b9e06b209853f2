"""Planning for elementwise functions."""
