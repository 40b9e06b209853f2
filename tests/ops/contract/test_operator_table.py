"""0-D and empty arrays through every entry of the operator table, so that a new one cannot forget them.

The primitives have their own test.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops import unexported  # noqa: F401  Its operators join the table.
from numba_kernels.ops.dispatch import OPERATORS
from shapes.axes import Span
from shapes.elementwise.expression import Source
from shapes.elementwise.primitives import PRIMITIVES
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same

X = 0.5


class Recipe(NamedTuple):
    call: Callable
    of_zero_d: float | None
    """The result for a 0-D array of X, or None where that is a ShapeError."""
    empty: tuple = (0, 3)
    of_empty: tuple = (0, 3)


def ones(*shape):
    return np.ones(shape, np.float32)


def unary(activation):
    name, *arguments = reference.name_and_arguments(activation)
    return Recipe(lambda x: getattr(nk, name)(x, *arguments), reference.activate(X, activation))


def binary(name):
    return Recipe(lambda x: getattr(nk, name)(x, np.float32(2)), getattr(np, name)(X, 2))


def entry(name, *others, **options):
    """An operator that has no public function."""
    return lambda x: OPERATORS[name]((x, *map(np.float32, others)), None, options)


def check(name, *others, **options):
    return lambda x: entry(name, *others, **options)(x).astype(np.float32)


def window(name, axes, size, weight):
    second = ones(*weight, *[2] * axes) if weight else 2
    function = getattr(nk, f"{name}{axes}d")
    return Recipe(lambda x: function(x, second), None, (0, 3, *[4] * axes), (0, 3, *[size] * axes))


WINDOWS = {"conv": (3, (3, 3)), "conv_transpose": (5, (3, 3)), "max_pool": (2, ()), "avg_pool": (2, ())}
IMAGES = (0, 3, 4, 4)
RECIPES = {
    **{reference.name_and_arguments(activation)[0]: unary(activation) for activation in data.ACTIVATIONS},
    **{name: binary(name) for name in data.BINARY},
    **{name: Recipe(partial(getattr(nk, name), axis=-1), X, of_empty=(0,)) for name in data.REDUCTIONS},
    # A NaN is the one 0-D bound that goes the way of arrays.
    "clip between arrays": Recipe(lambda x: nk.clip(x, x, math.nan), math.nan),
    "quantize": Recipe(check("quantize"), X),
    "rms_norm": Recipe(entry("rms_norm", eps=0), 1),
    **{name: Recipe(check(name, axis=-1), 0, of_empty=(0,)) for name in ("argmax", "argmin")},
    "cast": Recipe(entry("cast", dtype="float32"), X),
    "concatenate": Recipe(entry("concatenate", axis=0), None),
    "pad": Recipe(lambda x: entry("pad", 0, pads=((0, 0),) * x.ndim)(x), X),
    "gather": Recipe(lambda x: OPERATORS["gather"]((x, [0, 1, 2]), None, {"axis": -1}), None),
    "channels": Recipe(
        lambda x: np.asarray(entry("channels", channels=Span.between(0, 3, 1))(nk.to_blocked(x))),
        None,
        IMAGES,
        IMAGES,
    ),
    "ramp": Recipe(
        lambda x: OPERATORS["ramp"](
            (), None, {"shape": x.shape, "dtype": "float32", "start": float(x.sum())}
        ),
        X,
    ),
    "prod": Recipe(entry("prod", axis=-1), X, of_empty=(0,)),
    "cumsum": Recipe(entry("cumsum", axis=-1), X),
    "cumprod": Recipe(entry("cumprod", axis=-1), X),
    "bit_cast": Recipe(entry("bit_cast", dtype="float32"), X),
    "map": Recipe(entry("map", expression=Source(0) * 2, shape=(), dtype="float32"), 2 * X),
    "prelu": Recipe(lambda x: nk.prelu(-x, [0.5]), -X / 2),
    "softmax": Recipe(nk.softmax, 1),
    "log_softmax": Recipe(nk.log_softmax, 0),
    "layer_norm": Recipe(nk.layer_norm, 0),
    "sum_to_shape": Recipe(
        lambda x: nk.sum_to_shape(x, x.shape[:1] + (1,) * (x.ndim > 0)), X, (0, 3), (0, 1)
    ),
    "matmul": Recipe(lambda x: nk.matmul(x, ones(3, 2)), None, of_empty=(0, 2)),
    "attention": Recipe(lambda x: nk.attention(x, ones(4, 3), ones(4, 2)), None, of_empty=(0, 2)),
    "Linear": Recipe(nk.Linear(ones(2, 3)), None, of_empty=(0, 2)),
    **{
        f"Linear in {own}": Recipe(
            lambda x, own=own: nk.Linear(ones(2, 3), precision=own)(x), None, of_empty=(0, 2)
        )
        for own in ("int8", "int4")
    },
    "matmul of bytes": Recipe(
        lambda x: nk.matmul(x.astype("u1"), np.ones((3, 2), "i1"), dtype="i4").astype("f4"),
        None,
        of_empty=(0, 2),
    ),
    "matmul_grad of a": Recipe(lambda x: nk.matmul_grad(x, ones(3, 2), ones(0, 2))[0], None),
    "matmul_grad of b": Recipe(lambda x: nk.matmul_grad(ones(2, 0), x, ones(2, 3))[1], None),
    **{name + f"{axes}d": window(name, axes, *own) for name, own in WINDOWS.items() for axes in (1, 2, 3)},
    "filter": Recipe(nk.ndimage.uniform_filter, X),
    "interpolate": Recipe(lambda x: nk.interpolate(x, 2), None, IMAGES, (0, 3, 2, 2)),
    "to_blocked": Recipe(lambda x: np.asarray(nk.to_blocked(x)), None, IMAGES, IMAGES),
    "from_blocked": Recipe(lambda x: nk.from_blocked(nk.to_blocked(x)), None, IMAGES, IMAGES),
}


ONLY_IN_GRAPHS = {
    "assign",
    "strips",
    "conv_block",
    "scatter_add",
    "conv_weight_grad",
    "pool_grad",
    "interpolate_grad",
}
ONLY_IN_GRAPHS |= {"scatter", "order", "suppress", "recurrent", "integer_conv"}
"""Random NumPy programs, and the tests of gradients and of models, bring these their 0-D and empty arrays."""


@pytest.mark.parametrize(
    "name", sorted(OPERATORS.keys() - PRIMITIVES.keys() - ONLY_IN_GRAPHS | RECIPES.keys())
)
def test_zero_d_and_empty_arrays(name, monkeypatch):
    assert name in RECIPES, "say in RECIPES what this operator makes of 0-D and empty arrays"
    recipe, operator, called = RECIPES[name], OPERATORS[name], []
    call = type(operator).__call__
    monkeypatch.setattr(
        type(operator), "__call__", lambda self, *args, **kw: called.append(self) or call(self, *args, **kw)
    )
    assert_same(recipe.call(ones(*recipe.empty)), ones(*recipe.of_empty))
    assert operator in called, "the recipe reaches another operator"
    if recipe.of_zero_d is None:
        with pytest.raises(nk.ShapeError):
            recipe.call(np.array(X, np.float32))
    else:
        assert_close(recipe.call(np.array(X, np.float32)), np.float32(recipe.of_zero_d), 1e-6)
