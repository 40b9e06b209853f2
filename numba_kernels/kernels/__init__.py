"""Compiled loops. They trust their plans, and neither validate nor choose.

`launch` runs phases, `tile` is the micro-kernel, and the other folders match those of `shapes`.
"""
