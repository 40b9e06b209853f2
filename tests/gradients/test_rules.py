"""Each rule against finite differences."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels import ndimage
from numba_kernels.graph.gradient.backward import RULES
from numba_kernels.graph.numpy.operands import applied
from numba_kernels.ops.dispatch import OPERATORS
from shapes.elementwise.primitives import PRIMITIVES
from tests.gradients.checks import check, check_first, scalar_of
from tests.support import data

NO_RULE = {
    **dict.fromkeys(("argmax", "argmin", "order", "suppress"), "it gives integers"),
    **dict.fromkeys(("scatter", "bit_cast", "cumprod", "recurrent"), "only a model's file can ask for it"),
    **dict.fromkeys(("matmul of bytes", "integer_conv"), "it takes integers"),
    **dict.fromkeys(("Linear in int8", "Linear in int4"), "quantised weights are for inference"),
    "ramp": "it has no operand",
    **dict.fromkeys(
        ("Linear", "to_blocked", "from_blocked"), "a trace holds a product or a move in its place"
    ),
    **dict.fromkeys(("channels", "map", "strips", "conv_block", "quantize"), "only a later pass makes it"),
}
"""Why an operator needs none. Nor does a primitive that cannot give a float."""


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.normal(size=shape)) for shape in shapes]


def test_every_operator_has_a_rule_or_a_reason():
    nk.grad(np.sum)
    never_floats = {name for name, own in PRIMITIVES.items() if own.result in ("bool", "integer")}
    assert OPERATORS.keys() - RULES.keys() == never_floats | NO_RULE.keys()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, own in PRIMITIVES.items()
        if own.back and name not in ("nextafter", "where", "ldexp", "fit_bfloat16")
    ],
)
def test_primitives(name):
    rng, operator = np.random.default_rng(0), "clip between arrays" if name == "clip" else name
    low, high = {
        "arcsin": (-0.9, 0.9),
        "arccos": (-0.9, 0.9),
        "arctanh": (-0.9, 0.9),
        "arccosh": (1.1, 4),
    }.get(name, (-4, 4))
    low = 0.2 if name in ("divide", "quotient", "sqrt", "power", "log", "log2", "log10", "log1p") else low
    arrays = [rng.uniform(low, high, 40) for _ in range(PRIMITIVES[name].arity)]
    function = nk.compile(lambda *own: applied(operator, *own))
    check_first(scalar_of(function, arrays, rng), arrays, rng)


@pytest.mark.parametrize(
    "activation",
    [*data.ACTIVATIONS, lambda v: v + np.sin(np.clip(v, -1, 1)) ** 2],
    ids=lambda own: "own" if callable(own) else str(own),
)
def test_fused_activations(activation):
    check(partial(nk.matmul, activation=activation), *draw((3, 4), (4, 5)), second=False)


def written(x, y):
    x = x * 1
    x[1:, ::2] = y[:2] * x[0, 1]
    x[x > 0.5] = 0
    x[0] += x[-1] ** 2
    return x


def branched(x):
    hidden = np.tanh(x)
    return hidden * x if hidden.sum() > 0 else hidden[: (x > 0).sum().item() % 2 + 1] ** 2


CASES = {
    "broadcasts": (lambda a, b, c: a * b / (c * c + 1) - b, (2, 1, 3), (4, 3), ()),
    "axis": (partial(nk.add, axis=1, activation="tanh"), (2, 3, 4), (3,)),
    "where": (lambda a, b: np.where(a > b, a, np.ldexp(b, 2)), (3, 4), (4,)),
    "prelu": (nk.prelu, (2, 3, 4), (3,)),
    "moves": (lambda x: np.roll(x.transpose(2, 0, 1).reshape(4, 6)[::-2, 1:], 2, 1), (2, 3, 4)),
    "joins": (
        lambda a, b: np.stack(np.split(np.concatenate([a, np.tile(b, (2, 1))]), 3, 1)[::2]),
        (2, 6),
        (6,),
    ),
    "pads": (
        lambda x: np.pad(np.pad(x, 1, constant_values=2), ((0, 2), (3, 1)), "reflect").repeat(2, 0),
        (3, 4),
    ),
    "repeats": (lambda x: x[[0, 2, 0, -1], :, [1, 1, 1, 0]] * x[:, [1, 1, 0]].sum(), (3, 4, 2)),
    "embedding": (lambda table: np.take(table, [[1, 1], [4, 1]], 0), (5, 70)),
    "along": (lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1), (4, 5)),
    "writes": (written, (3, 4), (3,)),
    "branches": (branched, (3, 4)),
    "sums": (lambda x: x.sum(0) * x.mean((0, 2))[:, None] + nk.sum_to_shape(x, (1, 4)), (2, 3, 4)),
    "extremes": (lambda x: x.max(1) * x.min() + np.ptp(x, 1), (3, 5)),
    "products": (lambda x: (x * (abs(x) > 0.3)).prod(1) + x.prod(), (6, 3)),
    "spreads": (
        lambda x: x.std(0, ddof=1) * np.linalg.norm(x, 3, 0) + np.nanmean(x) + np.cumsum(x, 0),
        (5, 3),
    ),
    "0-D": (lambda x: nk.softmax(x) * nk.sum(x, 0) * nk.layer_norm(x, x) + x**3, ()),
    "softmax": (lambda x: nk.softmax(x, 0) * nk.log_softmax(x), (3, 5)),
    "layer norm": (partial(nk.layer_norm, axis=1), (2, 3, 4), (3, 4), (4,)),
    "vectors": (lambda a, b: (a @ b) @ a[:, 0] * (b @ b), (3, 4), (4,)),
    "stacks": (
        lambda a, b, c: nk.matmul(a, b, alpha=2, bias=c, residual=c[0]),
        (2, 1, 3, 4),
        (5, 4, 2),
        (2,),
    ),
    "rows": (lambda a, b: nk.matmul(a, b, transpose_b=True), (2, 3, 4), (5, 4)),
    "transposes": (partial(nk.matmul, transpose_a=True, transpose_b=True), (2, 4, 3), (2, 5, 4)),
    "einsum": (partial(np.einsum, "ijk,kl,j->li"), (2, 3, 4), (4, 5), (3,)),
    "attention": (
        lambda q, k, v, mask: nk.attention(q, k, v, mask=mask),
        (2, 4, 3, 5),
        (2, 6, 5),
        (2, 6, 2),
        (3, 6),
    ),
    "blind queries": (partial(nk.attention, causal=True, mask=np.arange(3) != 1), (5, 4), (3, 4), (3, 2)),
    "blur": (
        lambda x: ndimage.gaussian_gradient_magnitude(x, 0.7) + ndimage.uniform_filter(x, 3, mode="wrap"),
        (5, 6),
    ),
    "kernel": (partial(ndimage.convolve, axes=(0, 1), mode="constant", cval=1), (5, 6, 2), (2, 3)),
    "erosion": (
        lambda x: ndimage.minimum_filter(x, 3) * ndimage.maximum_filter(x, footprint=np.eye(2)),
        (5, 6),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    function, *shapes = CASES[name]
    check(function, *draw(*shapes))
