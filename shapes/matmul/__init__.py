"""Planning for matrix products."""
