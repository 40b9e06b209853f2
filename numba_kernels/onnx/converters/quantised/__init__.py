"""Quantised operators. The names here are those from which `onnx/pairs.py` builds its folded nodes."""

from numba_kernels.onnx.converters.quantised import in_floats  # noqa: F401  It registers its converters.
from numba_kernels.onnx.converters.quantised.few_bits import few_bit_matmul
from numba_kernels.onnx.converters.quantised.products import requantised, scaled_conv, scaled_matmul
from numba_kernels.onnx.converters.quantised.scales import dequantise, note_float32

__all__ = ["dequantise", "few_bit_matmul", "note_float32", "requantised", "scaled_conv", "scaled_matmul"]
