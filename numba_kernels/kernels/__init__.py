"""Compiled loops, by family. They take buffers and a job, and neither validate nor choose."""
