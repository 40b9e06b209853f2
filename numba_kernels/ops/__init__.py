"""The public functions and layers, by family."""
