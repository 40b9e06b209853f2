"""One small function for each ONNX operator. They call the operator table, and hold no kernel."""

from numba_kernels.onnx.converters import arithmetic, constants, layers, movement, reductions, resize

__all__ = ["arithmetic", "constants", "layers", "movement", "reductions", "resize"]
