"""Seeded test data, and the tables that several families share."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = (BFLOAT16, np.dtype(np.float16))
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
ALL_TYPES = (np.dtype(bool), *INTEGERS, *HALVES, *FLOATS)

BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
REDUCTIONS = ("sum", "mean", "max", "min")
# These keep small integers exact in every float type.
EXACT_ACTIVATIONS = (None, "relu", "relu6", ("leaky_relu", 0.25), ("clip", -3.0, 5.0))
SMOOTH_ACTIVATIONS = ("sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "hard_sigmoid", "hard_swish", "mish")
ACTIVATIONS = (*EXACT_ACTIVATIONS[1:], *SMOOTH_ACTIVATIONS)

SHAPE_CASES = json.loads(Path(__file__).with_name("correctness_shapes.json").read_text())


def integers(rng, shape, dtype=np.float32, bound=3):
    """Small whole numbers, whose float sums are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "bu" else -bound
    return np.asarray(rng.integers(low, bound + 1, shape)).astype(dtype)


def normal(rng, shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def full_range(rng, shape, dtype):
    """Random bits: integers that overflow, and floats of every size, NaN included."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return integers(rng, shape, dtype, bound=1)
    count = int(np.prod(shape))
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).reshape(shape).copy()


def ones(*shape):
    return np.ones(shape, np.float32)


def floats(values):
    return np.array(values, np.float32)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def broadcastable(rng, shape):
    """A shape that broadcasts to `shape`."""
    start = rng.integers(len(shape) + 1) if rng.random() < 0.3 else 0
    return tuple(size if rng.random() < 0.65 else 1 for size in shape[start:])


def sprinkle(rng, values, count=3):
    """A copy with a few NaNs and infinities."""
    values = values.copy()
    values.flat[rng.integers(values.size, size=count)] = np.resize([np.nan, np.inf, -np.inf], count)
    return values
