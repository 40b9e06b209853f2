"""The formulas as a Numba user would write them for `parallel=True`: most of them as loops."""

from typing import Any

import numpy as np
from numba import prange

_ZERO, _ONE = np.float32(0), np.float32(1)


def polynomial(a: Any, b: Any) -> Any:
    out, two, three = np.empty_like(a), a.dtype.type(2), a.dtype.type(3)
    for i in prange(len(a)):
        out[i] = two * a[i] + three * b[i] - a[i] * b[i]
    return out


def bell(a: Any, b: Any, c: Any) -> Any:
    return a * b + np.exp(-(c * c))


def haversine(a: Any, b: Any, c: Any, d: Any) -> Any:
    return 12742 * np.arcsin(
        np.sqrt(np.sin((c - a) / 2) ** 2 + np.cos(a) * np.cos(c) * np.sin((d - b) / 2) ** 2)
    )


def z_score(a: Any) -> Any:
    out, parts, (rows, columns) = np.empty_like(a), 16, a.shape
    sums, squares = np.zeros((parts, columns)), np.zeros((parts, columns))
    for part in prange(parts):
        for i in range(rows * part // parts, rows * (part + 1) // parts):
            for j in range(columns):
                sums[part, j] += a[i, j]
                squares[part, j] += a[i, j] * a[i, j]
    mean = sums.sum(0) / rows
    centre, scale = mean.astype(a.dtype), ((squares.sum(0) / rows - mean * mean) ** -0.5).astype(a.dtype)
    for i in prange(rows):
        for j in range(columns):
            out[i, j] = (a[i, j] - centre[j]) * scale[j]
    return out


def distances(a: Any, b: Any) -> Any:
    out = np.empty((len(a), len(b)), a.dtype)
    for i in prange(len(a)):
        for j in range(len(b)):
            total = 0.0
            for k in range(a.shape[1]):
                total += (a[i, k] - b[j, k]) ** 2
            out[i, j] = np.sqrt(total)
    return out


def log_sum_exp(a: Any) -> Any:
    out = np.empty(len(a), a.dtype)
    for i in prange(len(a)):
        total = _ZERO
        for j in range(a.shape[1]):
            total += np.exp(a[i, j])
        out[i] = np.log(total)
    return out


def heat(a: Any) -> Any:
    out = np.empty((a.shape[0] - 2, a.shape[1] - 2), a.dtype)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            inner = a[i + 1, j + 1]
            out[i, j] = inner + 0.1 * (
                a[i + 2, j + 1] + a[i, j + 1] + a[i + 1, j + 2] + a[i + 1, j] - 4 * inner
            )
    return out


def rms_norm(a: Any, b: Any) -> Any:
    out = np.empty_like(a)
    for i in prange(len(a)):
        total = _ZERO
        for j in range(len(b)):
            total += a[i, j] * a[i, j]
        scale = np.float32(1 / np.sqrt(total / len(b) + 1e-6))
        for j in range(len(b)):
            out[i, j] = a[i, j] * scale * b[j]
    return out


def nearest(a: Any, b: Any) -> Any:
    out = np.zeros(len(a), np.int64)
    for i in prange(len(a)):
        least = np.float32(1e30)
        for j in range(len(b)):
            total = _ZERO
            for k in range(a.shape[1]):
                total += (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])
            if total < least:
                least, out[i] = total, j
    return out


def gravity(a: Any) -> Any:
    out = np.empty_like(a)
    for i in prange(len(a)):
        x = y = z = 0.0
        for j in range(len(a)):
            dx, dy, dz = a[j, 0] - a[i, 0], a[j, 1] - a[i, 1], a[j, 2] - a[i, 2]
            pull = (dx * dx + dy * dy + dz * dz + 0.01) ** -1.5
            x, y, z = x + dx * pull, y + dy * pull, z + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = x, y, z
    return out


def cross_entropy(a: Any, b: Any) -> Any:
    total = 0.0
    for i in prange(len(a)):
        total += np.log1p(np.exp(a[i])) - a[i] * (b[i] > 0)
    return total / len(a)


def cosine(a: Any, b: Any) -> Any:
    out = np.empty(len(a), a.dtype)
    for i in prange(len(a)):
        both = first = second = _ZERO
        for j in range(a.shape[1]):
            both, first, second = (
                both + a[i, j] * b[i, j],
                first + a[i, j] * a[i, j],
                second + b[i, j] * b[i, j],
            )
        out[i] = both / np.sqrt(first * second)
    return out


def polar(a: Any, b: Any) -> Any:
    out = np.empty_like(a)
    for i in prange(len(a)):
        out[i] = np.arctan2(b[i], a[i]) if a[i] > b[i] else np.tanh(a[i]) * abs(b[i]) ** 1.7
    return out


def grey(a: Any, b: Any) -> Any:
    out = np.empty(a.shape[:2], a.dtype)
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            level = a[i, j, 0] * b[0] + a[i, j, 1] * b[1] + a[i, j, 2] * b[2]
            out[i, j] = min(max(level, _ZERO), _ONE) ** np.float32(1 / 2.2)
    return out
