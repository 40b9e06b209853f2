"""The plain formulas in float64 NumPy, and the check of a result against them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.operands import Operands
from benchmarks.problems import (
    Attention,
    Binary,
    Conv,
    Conv1d,
    Filter,
    LayerNorm,
    Matmul,
    MatmulGrad,
    Pool,
    Prelu,
    Problem,
    Reduce,
    Shape,
    SumToShape,
    Unary,
    Window,
)

# Errors are shares of the largest expected value. Half floats are allowed one unit in the last place.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7, "int32": 0.0}
TOLERANCES |= {"uint8": 0.02, "uint16": 0.0}  # A filter of bytes may lose 1 in each pass.
WINOGRAD_TOLERANCE = 5e-5

FORMULAS: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "log_softmax": lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)),
}


class WrongResultError(AssertionError):
    pass


def check(problem: Problem, operands: Operands, result: Any) -> None:
    """Raise `WrongResultError` unless `result`, an array or a tuple of them, solves the problem."""
    expected = solve(problem, {name: array.astype(np.float64) for name, array in operands.items()})
    tolerance = TOLERANCES[problem.dtype]
    if isinstance(problem, Window) or (
        isinstance(problem, Conv) and problem.dtype == "float32" and problem.algorithm != "direct"
    ):
        tolerance = WINOGRAD_TOLERANCE
    for actual, wanted in zip(_arrays(result), _arrays(expected), strict=True):
        if actual.shape != wanted.shape:
            raise WrongResultError(f"{problem}: shape {actual.shape}, expected {wanted.shape}")
        error = np.abs(actual.astype(np.float64) - wanted).max() / np.abs(wanted).max()
        if not error <= tolerance:  # NaN fails too
            raise WrongResultError(f"{problem}: error {error:.1e}, allowed {tolerance:.1e}")


def solve(problem: Problem, operands: Operands) -> np.ndarray | tuple[np.ndarray, ...]:
    if isinstance(problem, Matmul):
        b = operands["b"].swapaxes(-1, -2) if problem.transpose_b else operands["b"]
        sums = operands["a"] @ b + operands.get("bias", 0) + operands.get("residual", 0)
        return FORMULAS[problem.activation](sums)
    if isinstance(problem, MatmulGrad):
        a, b, grad = operands["a"], operands["b"], operands["grad"]
        return _sum_to(grad @ b.swapaxes(-1, -2), a.shape), _sum_to(a.swapaxes(-1, -2) @ grad, b.shape)
    if isinstance(problem, Attention):
        return _attend(problem, **operands)
    x = operands["x"]
    match problem:
        case Conv():
            sums = _correlate(problem, x, operands["weight"]) + operands.get("residual", 0)
            result = FORMULAS[problem.activation](sums + np.reshape(operands.get("bias", 0), (-1, 1, 1)))
            return result.transpose(0, 2, 3, 1) if problem.layout == "NHWC" else result
        case Conv1d():
            return _correlate(problem.as_2d, x[..., None], operands["weight"][..., None])[..., 0]
        case Window():
            return _slide(problem, x, operands["weight"])
        case Filter():
            return _filter(problem, x)
        case Pool():
            return _pool(problem, x)
        case Reduce():
            return getattr(np, problem.op)(x, problem.axis)
        case Unary():
            return FORMULAS[problem.op](x)
        case Binary():
            return FORMULAS[problem.activation](getattr(np, problem.op)(x, operands["y"]))
        case SumToShape():
            return _sum_to(x, problem.shape)
        case Prelu():
            return np.where(x < 0, x * operands["alpha"][:, None, None], x)
        case LayerNorm():
            normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return normal * operands["weight"] + operands["bias"]
    raise NotImplementedError(problem)


def _arrays(result: Any) -> list[np.ndarray]:
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else (result,))]


def _correlate(conv: Conv, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """One product for each tap, so that no array is larger than the input or the result."""
    images, filters, height, width = conv.out_shape
    padded = np.pad(x, ((0, 0), (0, 0), *conv.edges))
    grouped = weight.reshape(conv.groups, -1, *weight.shape[1:])
    sums = np.zeros((images, conv.groups, filters // conv.groups, height * width))
    for row, column in np.ndindex(*weight.shape[2:]):
        pixels = padded[..., row * conv.dilation :: conv.stride, column * conv.dilation :: conv.stride]
        pixels = pixels[..., :height, :width].reshape(images, conv.groups, -1, height * width)
        sums += np.ascontiguousarray(grouped[..., row, column]) @ pixels
    return sums.reshape(conv.out_shape)


def _slide(problem: Window, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    stride, edge, sizes, kernel = problem.stride, problem.padding, np.array(x.shape[2:]), weight.shape[2:]
    if problem.is_transposed:
        sums = np.zeros((len(x), weight.shape[1], *(sizes - 1) * stride + kernel))
        for tap in np.ndindex(kernel):
            met = np.einsum("nc...,cf->nf...", x, weight[..., *tap], optimize=True)
            sums[
                ..., *(slice(i, i + (n - 1) * stride + 1, stride) for i, n in zip(tap, sizes, strict=True))
            ] += met
        return sums[..., *[slice(edge, -edge or None)] * len(kernel)]
    padded = np.pad(x, [(0, 0)] * 2 + [(edge, edge)] * len(kernel))
    windows = sliding_window_view(padded, kernel, range(2, x.ndim))[
        :, :, *[slice(None, None, stride)] * len(kernel)
    ]
    return sum(
        np.einsum("nc...,fc->nf...", windows[..., *tap], weight[..., *tap], optimize=True)
        for tap in np.ndindex(kernel)
    )


def _filter(problem: Filter, x: np.ndarray) -> np.ndarray:
    axes, is_gaussian = range(problem.axes), problem.op == "gaussian_filter"
    taps = 8 * problem.size + 1 if is_gaussian else problem.size
    x = np.pad(x, [(taps // 2,) * 2 if axis in axes else (0, 0) for axis in range(x.ndim)], "symmetric")
    if problem.op == "correlate":
        weights = np.flip(problem.weights.astype(np.float64)).reshape(
            -1, *[taps] * (problem.axes - 1), *[1] * (x.ndim - problem.axes)
        )
        spectra = (np.fft.fftn(own, x.shape[: problem.axes], axes) for own in (x, weights))
        return np.fft.ifftn(np.multiply(*spectra), axes=axes).real[(slice(taps - 1, None),) * problem.axes]
    line = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / problem.size) ** 2 * is_gaussian)
    for axis in axes:
        windows = sliding_window_view(x, taps, axis)
        x = (
            windows.max(-1)
            if problem.op == "maximum_filter"
            else np.einsum("...t,t", windows, line / line.sum())
        )
    return x


def _pool(pool: Pool, x: np.ndarray) -> np.ndarray:
    reduce, outside = (np.max, -np.inf) if pool.op == "max_pool2d" else (np.mean, 0.0)
    edge = (pool.padding, pool.padding)
    padded = np.pad(x, ((0, 0), (0, 0), edge, edge), constant_values=outside)
    windows = sliding_window_view(padded, (pool.size, pool.size), axis=(2, 3))
    return reduce(windows[:, :, :: pool.stride, :: pool.stride], axis=(-2, -1))


def _attend(problem: Attention, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    seen = np.tri(queries, keys, keys - queries * problem.causal, bool)
    weights = np.exp(q @ k.mT * q.shape[-1] ** -0.5) * seen
    return weights @ v / weights.sum(-1, keepdims=True)


def _sum_to(x: np.ndarray, shape: Shape) -> np.ndarray:
    aligned = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(tuple(axis for axis, size in enumerate(aligned) if size == 1)).reshape(shape)
