"""Explicit vectors for Numba. Kernels reach LLVM only through this package."""
