"""Fourier transforms, which are NumPy's, and the mel scale."""

from functools import cache
from typing import Any

import numpy as np

from numba_kernels.graph.tracer import current_tracer
from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.sizes import items_of
from numba_kernels.onnx.values import ELEMENT_TYPES, Tensor, along, check_table_length, in_graph, integers
from shapes.options import axis_index
from shapes.symbolic.size import fixed


def _keep_phases_defined(imaginary: np.ndarray) -> None:
    """Exporters write a phase as atan(imaginary / real), plus or minus pi. On an exact 0 that is NaN, or -pi
    where PyTorch has pi. Such files work in onnxruntime because its transform leaves rounding noise there."""
    imaginary[imaginary == 0] = np.finfo(imaginary.dtype).smallest_normal


@cache
def _transformer(axis: int, inverse: bool, onesided: bool) -> Any:
    def transform(pairs: np.ndarray, length: np.ndarray) -> list[np.ndarray]:
        is_real = pairs.shape[-1] == 1
        values = pairs[..., 0] if is_real else pairs.view(np.result_type(pairs, 1j))[..., 0]
        if inverse and onesided:
            return [np.fft.irfft(values, length.item(), axis)[..., None]]
        function = np.fft.ifft if inverse else np.fft.rfft if onesided and is_real else np.fft.fft
        spectrum = function(values, length.item(), axis)
        kept = spectrum[(slice(None),) * axis + (slice(length.item() // 2 + 1 if onesided else None),)]
        result = np.ascontiguousarray(kept)[..., None].view(pairs.dtype)
        if is_real and not inverse:
            _keep_phases_defined(result[..., 1])
        return [result]

    return transform


def _transformed(x: Tensor, axis: int, length: int, inverse: Any, onesided: Any) -> Tensor:
    """The last axis holds a real part, and perhaps an imaginary one."""
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1 or length < 1:
        raise ValueError(f"x of shape {x.shape} has no transform of length {length} along axis {axis}.")
    check_table_length(length)
    tracer, function = current_tracer(), _transformer(axis, bool(inverse), bool(onesided))
    (result,) = tracer.on_host("NumPy's FFT", function, x, tracer.ramp((), "int64", length))
    bins = length // 2 + 1 if onesided and not inverse else length
    return result.reshape(*x.shape[:axis], bins, *x.shape[axis + 1 : -1], 1 if inverse and onesided else 2)


@converts("DFT", fixed=(1,))
def fourier_by_attribute(
    x: Tensor, length: Tensor = None, /, *, axis: int = 1, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    axis = axis_index("DFT", axis, x.shape)
    (size,) = integers(length) or [2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]]
    return _transformed(x, axis, size, inverse, onesided)


@converts("DFT", since=20, fixed=(1, 2))
def fourier(
    x: Tensor, length: Tensor = None, axis: Tensor = None, /, *, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    return fourier_by_attribute(
        x, length, axis=(integers(axis) or [-2])[0], inverse=inverse, onesided=onesided
    )


@converts("STFT", fixed=(1, 3))
def short_time_fourier(
    x: Tensor, step: Tensor, window: Tensor = None, length: Tensor = None, /, *, onesided: Flag = 1
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x
    (hop,), (size,) = integers(step), integers(length) or [x.shape[1] if window is None else window.shape[0]]
    if hop < 1 or not 0 < size <= x.shape[1]:
        raise ValueError(f"a signal of {x.shape[1]} has no frames of {size}, {hop} apart.")
    x, places = in_graph(x, along((x.shape[1] - size) // hop + 1, 0, 2) * hop + along(size, 1, 2))
    frames = np.take(x, places, 1)
    return _transformed(frames if window is None else frames * window[:, None], 2, size, False, onesided)


@converts(
    "MelWeightMatrix",
    fixed=(0, 1, 2, 3, 4),
    result_type=lambda output_datatype=1: ELEMENT_TYPES[output_datatype],
)
def mel_weights(
    bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor, /, *, output_datatype: int = 1
) -> Tensor:
    bands, length, rate, low, high = (fixed(items_of(own)[0]) for own in (bands, length, rate, low, high))
    check_table_length((bands + 2) * length)
    first, last = 2595 * np.log10(1 + np.array([low, high]) / 700)
    hertz = 700 * (10 ** ((first + np.arange(bands + 2) * (last - first) / (bands + 2)) / 2595) - 1)
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    rising, falling = (
        (bins - foot) / np.where(foot == edges[1:-1], 1, edges[1:-1] - foot)
        for foot in (edges[:-2], edges[2:])
    )
    weights = np.where(bins < edges[1:-1], rising, np.where(bins > edges[1:-1], falling, 1))
    inside = (bins >= edges[:-2]) & (bins <= edges[2:])
    return (np.maximum(weights, 0) * inside).astype(ELEMENT_TYPES[output_datatype])
