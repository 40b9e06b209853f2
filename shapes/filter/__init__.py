"""Filters over any axes of an array, as `scipy.ndimage` has them."""
