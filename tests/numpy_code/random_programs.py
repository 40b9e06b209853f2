"""Seeded NumPy programs of mixed types, with broadcasts, views, writes and NaN.

Their values are small whole numbers and halves, so that every sum is exact and results can match to the bit.
"""

import operator

import numpy as np

from tests.support.data import pick
from tests.support.memory import STRIDED_VIEWS

TYPES = ("float32", "float32", "float64", "int64", "int32", "uint8", "int8", "bool")
SIZES = (1, 2, 3, 3, 5, 17, 40)
ARITHMETIC = (operator.add, operator.sub, operator.mul, np.maximum, np.minimum, np.fmax)
DIVISIONS = (operator.floordiv, operator.mod, np.fmod)
TESTS = (operator.lt, operator.ge, operator.eq, operator.ne, np.logical_and, np.logical_xor)
IN_PLACE = (operator.iadd, operator.isub, operator.imul)
SCALARS = (2, 3, 0, 1, 0.5, -1.5, True, np.float32(2), np.int16(-3), np.nan)


def _axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim)) if x.ndim else None


def _index(rng, x):
    items = []
    for size in x.shape[: rng.integers(x.ndim + 1)]:
        slices = (
            slice(None),
            slice(1, None),
            slice(-1),
            slice(None, None, -1),
            slice(None, None, 2),
            slice(1, -1),
        )
        items += [None] * (rng.random() < 0.1) + [pick(rng, (*slices, *(0, -1) * bool(size)))]
    return (*items, ...) if rng.random() < 0.5 else tuple(items)


def _fitting(rng, shape, values, *, may_enlarge):
    def fits(y):
        pairs = zip(shape[::-1], y.shape[::-1], strict=False)
        return (may_enlarge or y.ndim <= len(shape)) and all(
            b in (1, a) or (may_enlarge and a == 1) for a, b in pairs
        )

    arrays = [y for y in values if fits(y)]
    return pick(rng, arrays) if arrays and rng.random() < 0.75 else pick(rng, SCALARS)


def _tamed(x):
    """Keeps floats small and on a coarse grid."""
    return np.floor(np.clip(x, -40, 40) * 2) / 2 if x.dtype.kind == "f" else x


def _binary(rng, x, values):
    function, y = (
        pick(rng, ARITHMETIC * 3 + DIVISIONS + TESTS),
        _fitting(rng, x.shape, values, may_enlarge=True),
    )
    return _tamed(function(*pick(rng, ((x, y), (x, y), (y, x)))))


def _unary(rng, x, values):
    functions = (operator.neg, abs, np.sign, np.isnan, np.rint, np.square, operator.invert, np.nan_to_num)
    return _tamed(pick(rng, (*functions, lambda x: x**2, lambda x: np.sqrt(x) > 2))(x))


def _choice(rng, x, values):
    condition, y = (_fitting(rng, x.shape, values, may_enlarge=False) for _ in range(2))
    if rng.random() < 0.6:
        return _tamed(np.where(condition, x, y))
    return np.nan_to_num(np.clip(x, 0, 100)).astype(pick(rng, TYPES))


def _reduction(rng, x, values):
    axis, keepdims = pick(rng, (_axis(rng, x), _axis(rng, x), None)), bool(rng.integers(2))
    function = pick(
        rng, (np.sum, np.sum, np.max, np.min, np.any, np.all, np.argmax, np.argmin, np.nansum, np.nanmax)
    )
    x = x % 100 if x.dtype.itemsize > 2 and x.dtype.kind in "iu" else x
    return _tamed(np.cumsum(x, axis) if rng.random() < 0.1 else function(x, axis=axis, keepdims=keepdims))


def _view(rng, x, values):
    moves = (
        lambda: x[_index(rng, x)],
        lambda: x[_index(rng, x)],
        lambda: x.T,
        lambda: x[..., None],
        lambda: x.reshape(-1),
        lambda: x.ravel(),
        lambda: x.copy(),
        lambda: np.squeeze(x),
        lambda: np.flip(x, _axis(rng, x)),
    )
    return pick(rng, moves)() if x.ndim < 5 else x[0]


def _copy(rng, x, values):
    axis = _axis(rng, x)
    copies = (
        lambda: np.concatenate([x, x], axis),
        lambda: np.roll(x, 2, axis),
        lambda: np.take(x, [0, -1], axis),
        lambda: np.repeat(x, 2, axis),
        lambda: np.zeros_like(x),
        lambda: _tamed(np.diff(x)),
        lambda: _tamed(
            (x > 0) @ np.swapaxes(x, 0, -1).reshape(x.shape[-1], -1)[:, :3].astype(np.float32).clip(-9, 9)
        ),
    )
    return pick(rng, copies)()


def _write(rng, x, values):
    index, way = _index(rng, x), rng.integers(5)
    y = _fitting(rng, np.shape(x[index]) if way < 3 else x.shape, values, may_enlarge=False)
    if x.dtype.kind != "f" and np.result_type(y).kind == "f":
        y = y > 0
    if way == 0:
        x[index] = pick(rng, IN_PLACE)(x[index], y)
        x[index] = _tamed(x[index])
    elif way < 3:
        x[index] = y
    elif way == 3:
        x[x > 1] = 0
    else:
        np.minimum(x, y, out=x)
    return x


STEPS = (*[_binary] * 5, _unary, _unary, _choice, _reduction, _reduction, *[_view] * 4, _copy, *[_write] * 3)


def arguments_for(rng, ranks, types):
    sizes = [pick(rng, SIZES + (0,) * (rng.random() < 0.1)) for _ in range(3)]
    arrays = []
    for rank, dtype in zip(ranks, types, strict=True):
        shape = [size if rng.random() < 0.8 else 1 for size in sizes[3 - rank :]]
        array = np.asarray(rng.integers(-4 * (dtype[0] != "u"), 5, shape)).astype(dtype)
        if dtype[0] == "f" and array.size and rng.random() < 0.3:
            array.flat[rng.integers(array.size)] = pick(rng, (np.nan, np.inf, -0.0))
        arrays.append(pick(rng, STRIDED_VIEWS)(array) if rank and rng.random() < 0.3 else array)
    return arrays


def program(steps):
    """Each step is a seed."""

    def function(*arguments):
        values = list(arguments)
        for step in steps:
            rng = np.random.default_rng(step)
            x = values[-1] if rng.random() < 0.6 else pick(rng, values)
            values.append(pick(rng, STEPS)(rng, x, values))
        return values[-1], values[len(values) // 2]

    return function
