"""The plain formulas, in float64 NumPy. Images are NCHW."""

import math

import numpy as np

quiet = np.errstate(all="ignore")
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def wide(values):
    return np.asarray(values).astype(np.float64)


@quiet
def rounded(values, dtype):
    return np.asarray(values).astype(dtype)


_ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "clip": np.clip,
}


def name_and_arguments(activation):
    return activation if isinstance(activation, tuple) else (activation,)


@quiet
def activate(x, activation):
    name, *arguments = name_and_arguments(activation)
    return np.asarray(_ACTIVATIONS[name](wide(x), *arguments))


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def spans(kernel, dilation):
    return [(taps - 1) * gap + 1 for taps, gap in zip(pair(kernel), pair(dilation), strict=True)]


def explicit_padding(padding, sizes, span, stride):
    if padding == "same":
        totals = [
            max(0, (-(-size // step) - 1) * step + reach - size)
            for size, reach, step in zip(sizes, span, stride, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    return [pair(sides) for sides in pair(0 if padding == "valid" else padding)]


def _windows(padded, span, stride, dilation):
    """(N, C, out height, out width, kernel height, kernel width)"""
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    return windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@quiet
def conv2d(x, weight, bias=None, *, stride=1, padding=0, dilation=1, groups=1):
    span = spans(weight.shape[2:], dilation)
    sides = explicit_padding(padding, x.shape[2:], span, pair(stride))
    windows = _windows(np.pad(wide(x), [(0, 0), (0, 0), *sides]), span, pair(stride), pair(dilation))
    by_group = zip(np.split(windows, groups, axis=1), np.split(wide(weight), groups), strict=True)
    sums = np.concatenate([np.tensordot(*group, axes=([1, 4, 5], [1, 2, 3])) for group in by_group], axis=3)
    return np.moveaxis(sums if bias is None else sums + wide(bias), 3, 1)


def _pool_windows(x, kernel_size, stride, padding, dilation, ceil_mode, *, fill, overhang_fill):
    span = spans(kernel_size, dilation)
    stride = pair(kernel_size if stride is None else stride)
    sides = explicit_padding(padding, x.shape[2:], span, stride)
    overhang = []
    for size, reach, step, (before, after) in zip(x.shape[2:], span, stride, sides, strict=True):
        slack = size + before + after - reach
        last_start = -(-slack // step) * step
        # A window that would start beyond the image is dropped.
        overhang.append((0, last_start - slack if ceil_mode and last_start < size + before else 0))
    padded = np.pad(wide(x), [(0, 0), (0, 0), *sides], constant_values=fill)
    padded = np.pad(padded, [(0, 0), (0, 0), *overhang], constant_values=overhang_fill)
    return _windows(padded, span, stride, pair(dilation))


@quiet
def max_pool2d(x, kernel_size, *, stride=None, padding=0, dilation=1, ceil_mode=False):
    geometry = (kernel_size, stride, padding, dilation, ceil_mode)
    return _pool_windows(x, *geometry, fill=-np.inf, overhang_fill=-np.inf).max(axis=(4, 5))


@quiet
def avg_pool2d(x, kernel_size, *, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    geometry = (kernel_size, stride, padding, 1, ceil_mode)
    values = _pool_windows(x, *geometry, fill=0, overhang_fill=0)
    counted = _pool_windows(np.ones(x.shape), *geometry, fill=count_include_pad, overhang_fill=0)
    return values.sum(axis=(4, 5)) / counted.sum(axis=(4, 5))


@quiet
def log_softmax(x, axis=-1):
    shifted = wide(x) - wide(x).max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@quiet
def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


@quiet
def layer_norm(x, weight=None, bias=None, *, axis=-1, eps=1e-5):
    x, axes = wide(x), tuple(range(axis % x.ndim, x.ndim))
    normed = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return normed * wide(1 if weight is None else weight) + wide(0 if bias is None else bias)


def sum_to_shape(grad, shape):
    padded = (1,) * (grad.ndim - len(shape)) + tuple(shape)
    return np.reshape(wide(grad).sum(tuple(i for i, size in enumerate(padded) if size == 1)), shape)


def swapped(x, transpose):
    return x.swapaxes(-1, -2) if transpose and x.ndim > 1 else x


@quiet
def matmul(a, b, *, transpose_a=False, transpose_b=False, alpha=1.0, activation=None, **addends):
    product = alpha * (swapped(wide(a), transpose_a) @ swapped(wide(b), transpose_b))
    return activate(product + sum(wide(x) for x in addends.values() if x is not None), activation)


def matmul_grad(a, b, grad, *, transpose_a=False, transpose_b=False, alpha=1.0):
    left, right, grad = swapped(wide(a), transpose_a), swapped(wide(b), transpose_b), alpha * wide(grad)
    if b.ndim == 1:
        right, grad = right[:, None], np.expand_dims(grad, -1)
    if a.ndim == 1:
        left, grad = left[None], np.expand_dims(grad, -2)
    grad_a = sum_to_shape(grad @ right.swapaxes(-1, -2), left.shape)
    grad_b = sum_to_shape(left.swapaxes(-1, -2) @ grad, right.shape)
    return swapped(grad_a, transpose_a).reshape(a.shape), swapped(grad_b, transpose_b).reshape(b.shape)


def attention(q, k, v, mask=None, causal=False, scale=None):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    weights = np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True), neginf=0))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)
