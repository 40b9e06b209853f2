"""Explicit vectors for Numba. All the vector IR is written here."""
