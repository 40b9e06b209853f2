"""Each of NumPy's operations under `compile` gives NumPy's result, or a TypeError that names it."""

import collections
import itertools

import numpy as np
import pytest

import numba_kernels as nk
from tests.numpy_code.checks import assert_like_numpy, plainly
from tests.support import data
from tests.support.checks import noting

RNG = np.random.default_rng(0)
A, B = data.normal(RNG, (4, 5, 6)), data.normal(RNG, (6, 3), np.float64)
COUNTS = RNG.integers(-3, 4, (4, 5))
SPOILT = np.where(RNG.random(A.shape) < 0.3, np.nan, A)
SPOILT[0, 0] = np.nan
UFUNCS = {
    own.__name__: own
    for own in vars(np).values()
    if isinstance(own, np.ufunc) and not own.signature and own.__name__ != "isnat"
}


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 0.3, -0.7, 1, -1, 1.5, 2.5, -3, 7, 100, np.inf, -np.inf, np.nan], dtype)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([0, 1, 2, 3, 6, 7, 9, 64, 100, high, low, *(-1, -2, -9) * (low < 0)], dtype)


def check_ufunc(ufunc, types):
    arrays = np.meshgrid(*map(edges, types), sparse=True)
    if ufunc is np.power and np.result_type(*types).kind == "i":
        arrays = arrays[0], np.maximum(arrays[1], 0)
    try:
        expected, _ = plainly(ufunc, arrays)
    except TypeError:
        with pytest.raises(TypeError):
            nk.compile(lambda *operands: ufunc(*operands))(*arrays)
        return
    if ufunc in (np.nextafter, np.spacing) and expected.itemsize == 2:
        return
    found = nk.compile(lambda *operands: ufunc(*operands))(*arrays)
    for own, wanted in zip(*([x] if ufunc.nout == 1 else x for x in (found, expected)), strict=True):
        if wanted.dtype.kind != "f":
            is_undefined = ufunc is np.reciprocal and arrays[0] == 0
            np.testing.assert_array_equal(
                own * ~np.bool(is_undefined), wanted * ~np.bool(is_undefined), strict=True
            )
            continue
        np.testing.assert_allclose(own, wanted, 6 * np.finfo(wanted.dtype).eps, 1e-44, strict=True)
        if ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin):
            np.testing.assert_array_equal(np.signbit(own[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize(
    "types",
    [
        ["float32", "int32"],
        pytest.param(
            ["float64", "float16", "int64", "uint64", "int8", "uint8", "bool"], marks=pytest.mark.slow
        ),
    ],
    ids=["few", "many"],
)
def test_every_ufunc(name, types):
    mixed = list(itertools.pairwise(types)) if UFUNCS[name].nin == 2 and len(types) > 2 else []
    for own in [(dtype,) * UFUNCS[name].nin for dtype in types] + mixed:
        with noting(types=own):
            check_ufunc(UFUNCS[name], own)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -0.5, 1.5, -1.5, -1, -2, 0])
def test_constant_powers(exponent):
    x = edges("float32")
    np.testing.assert_allclose(
        nk.compile(lambda x: x**exponent)(x), plainly(np.power, (x, exponent))[0], 3e-7
    )


def test_a_negative_power_of_integers_is_an_error():
    with pytest.raises(ValueError, match="negative"):
        nk.compile(lambda n: 2**n)(COUNTS)


def test_scipys_functions_are_known_by_name():
    special = pytest.importorskip("scipy.special")
    assert_like_numpy(lambda x: [f(x) for f in (special.erf, special.erfc, special.expit, special.ndtr)], A)
    with pytest.raises(TypeError, match="gamma"):
        nk.compile(lambda x: special.gamma(x))(A)


# Each takes A, B and COUNTS.
CALLS = [
    lambda a, b, n: (a**2, a**3, a**4, abs(a) ** 0.5, a**-1, a**0, 2**a, n**2, (n > 0) ** 2, abs(a) ** 1.7),
    lambda a, b, n: (
        n.astype(np.uint8) < 300,
        n.astype(np.uint64) > n,
        np.less(-5, n.astype(np.uint8)),
        n // 0,
        n << 70,
    ),
    lambda a, b, n: (
        a.clip(-1, 0.5),
        np.clip(a, b[:, 0], None),
        np.clip(n.astype(np.int8), -999, 2),
        np.clip(n, 0.5, 2),
    ),
    lambda a, b, n: (
        a.round(),
        np.round(a, 2),
        np.round(n * 17, -1),
        n.round(),
        np.where(n, 1, 2.5),
        np.isclose(a, 0.1, 1),
    ),
    lambda a, b, n: (
        a.astype(np.int16),
        a.astype(bool),
        (a * 1e30).astype(np.int32),
        b.astype(np.float16) * 3 + 1,
    ),
    lambda a, b, n: [
        f(a, axis) for f in (np.sum, np.mean, np.prod, np.max, np.std) for axis in (None, 0, (0, 2), -1)
    ],
    lambda a, b, n: (
        n.sum(),
        n.mean(0),
        n.prod(1),
        n.var(),
        (n > 0).sum(1),
        n.sum(dtype=np.int8),
        a.mean(dtype=float),
    ),
    lambda a, b, n: (
        a.var(1, ddof=1, keepdims=True),
        n.any(0),
        n.all(),
        a[:0].any(0),
        a[:0].all(),
        a[:0].prod(0),
    ),
    lambda a, b, n: (
        a.argmax(),
        a.argmin(1),
        n.argmax(0, keepdims=True),
        a.cumsum(),
        a.cumsum(1),
        (n > 0).cumsum(-1),
    ),
    lambda a, b, n: [np.linalg.norm(a, order, -1) for order in (None, 1, 2, 3, 0, np.inf, -np.inf)],
    lambda a, b, n: [np.linalg.norm(n, order) for order in (None, "fro", 1, -1, np.inf)],
    lambda a, b, n: (
        np.add.reduce(a),
        np.maximum.reduce(a, 1),
        np.add.accumulate(b),
        np.subtract.outer(n, b[0]),
    ),
    lambda a, b, n: (
        a @ b,
        a.dot(b),
        np.dot(b[0], b[1]),
        np.dot(n, a),
        np.dot(a, 2),
        np.outer(n, b),
        np.inner(b, b),
    ),
    lambda a, b, n: (
        np.tensordot(a, b, 1),
        np.tensordot(n, a),
        np.tensordot(a, a, ([0, 2], [0, 2])),
        np.tensordot(b, n, 0),
    ),
    lambda a, b, n: (
        a.reshape(5, -1),
        a.T.ravel(),
        a.flatten(),
        a.transpose(1, 0, 2),
        a.mT,
        a.swapaxes(0, 1),
    ),
    lambda a, b, n: (
        np.moveaxis(a, (0, 1), (-1, 0)),
        np.expand_dims(b, (0, -1)),
        a[:1].squeeze(),
        np.broadcast_to(b, (2, 6, 3)),
    ),
    lambda a, b, n: (
        np.concatenate([a[0], b.T]),
        np.stack([n, n > 0], -1),
        np.hstack([b, b]),
        np.dstack([b, b]),
        np.vstack([b, b[0]]),
    ),
    lambda a, b, n: (
        np.split(a, 3, -1),
        np.split(a, [1, 3], 1),
        np.array_split(b, 4),
        np.column_stack([b, b[:, 0]]),
    ),
    lambda a, b, n: (
        a.repeat(2),
        np.repeat(a, 3, 1),
        np.repeat(b, [1, 0, 2], 1),
        np.tile(b, 2),
        np.tile(b, (2, 1, 3)),
    ),
    lambda a, b, n: [
        np.pad(b, (8, 2), mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    ],
    lambda a, b, n: (
        np.pad(n, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))),
        np.pad(a, 1, constant_values=0.5),
    ),
    lambda a, b, n: (np.roll(a, 7), np.roll(a, -1, 1), np.roll(a, (1, 9), (0, 2)), np.flip(a), np.flip(a, 1)),
    lambda a, b, n: (
        np.diff(a),
        np.diff(a, 2, 0),
        np.diff(n > 0),
        np.diff(b, axis=0, prepend=0, append=b[:1]),
    ),
    lambda a, b, n: (np.tril(a), np.triu(n, 1), np.tril(b[0], -1), np.trace(n), a.diagonal(-1, 2, 0)),
    lambda a, b, n: (
        np.zeros_like(a),
        np.ones_like(n, float),
        np.full_like(n, 2.7),
        np.full_like(b, b[0], shape=(2, 3)),
    ),
    lambda a, b, n: (
        a[1],
        a[1, 2, 3],
        a[..., None, ::-2],
        a[n[0]],
        a[:, [0, 2]],
        a[n, n],
        a[n, :, n],
        a[0, :, [1, 2]],
    ),
    lambda a, b, n: (
        a[:, n, 0],
        a[[0], ..., [1]],
        a[:, [0], ..., [1]],
        a[COUNTS > 0],
        a[None, n[0, 0]],
        a[[]],
        a[: n.max()],
    ),
    lambda a, b, n: (
        np.take(a, n),
        a.take(n, 1),
        np.take(b, n * 9, 0, mode="wrap"),
        np.take(b, n, 1, mode="clip"),
    ),
    lambda a, b, n: (np.take_along_axis(a, n[..., None], 2), np.take_along_axis(n, n.argmax(0)[None], 0)),
    lambda a, b, n: (
        np.array([a[0, 0, 0], 2]),
        np.asarray(a, float),
        np.array(n),
        nk.relu([b, b]),
        b + [b[0], b[1]][0],
    ),
    lambda a, b, n: (
        a.size,
        a.ndim,
        len(a),
        np.shape(a),
        a.nbytes,
        str(np.result_type(a, 1.0)),
        [row.sum() for row in b],
    ),
    lambda a, b, n: (
        isinstance(a, np.ndarray),
        np.isscalar(a.sum()),
        isinstance(b.sum(), float),
        round(b[0, 0], 1),
    ),
    lambda a, b, n: np.where(n > 0, n.astype(np.uint8), -1),
]


@pytest.mark.parametrize("function", CALLS)
def test_functions_and_methods(function):
    assert_like_numpy(function, A, B, COUNTS)


def test_reductions_that_skip_nans():
    functions = np.nansum, np.nanmean, np.nanmax, np.nanmin
    assert_like_numpy(lambda x, n: [f(y, -1) for f in functions for y in (x, n)], SPOILT, COUNTS)
    assert_like_numpy(lambda x: (np.nan_to_num(x / 0, nan=2), x.argmax(1), x.max(2)), SPOILT)


@pytest.mark.parametrize(
    "subscripts",
    [
        *(
            "ij,jk->ik",
            "ij,jk",
            "bij,bjk->bik",
            "bij,kj->kbi",
            "ij,ij->i",
            "i,i",
            "i,j",
            "ijk->kj",
            "ji",
            "ii",
            "ii->i",
        ),
        *(
            "iji,j->ij",
            "...ij,...jk->...ik",
            "i...,i->...",
            "ij,jk,kl,lm->im",
            "bi,ij,bj->b",
            "ij,kl->",
            ",ij->ji",
        ),
    ],
)
def test_einsum(subscripts):
    sizes = {"i": 4, "j": 5, "k": 6, "l": 3, "m": 7, "b": 2, ".": 3}
    terms = subscripts.partition("->")[0].replace("...", ".").split(",")
    arrays = [data.integers(RNG, [sizes[own] for own in term]) for term in terms]
    assert_like_numpy(lambda *operands: np.einsum(subscripts, *operands), *map(np.asarray, arrays))


def test_einsum_broadcasts_and_keeps_small_types():
    assert_like_numpy(lambda a, n: np.einsum("...j,...j->...", a, a[:, :1]), A, COUNTS)
    assert_like_numpy(lambda n: np.einsum("ij,kj->i", n * 9, n), COUNTS.astype(np.int8))


Pair = collections.namedtuple("Pair", "low high")


def test_nested_arguments_and_results():
    def function(layers, options, mode, *, scale=1):
        x = layers[0]["x"]
        for weight, (shift, _) in layers[1:]:
            x = x @ weight + shift
        x = x.sum(options["axes"]) if mode == "sum" else x.astype(options["type"])
        return {"both": Pair(x.min(), x * scale), "mode": [mode, None]}

    layers = [{"x": A}, (B, (0.5, None)), (B.T, [B[:, 0], 3])]
    for mode in ("sum", "cast"):
        assert_like_numpy(function, layers, {"axes": (0, 2), "type": np.int8}, mode)
    assert nk.compile(function)(layers, {"axes": ()}, "sum", scale=0)["both"].high.max() == 0


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: np.sort(x), "sort"),
        (lambda x: np.fft.fft(x), "fft"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: np.where(x > 0), "where"),
        (lambda x: np.sum(x, where=x > 0), "sum"),
        (lambda x: np.exp(x, where=x > 0), "exp"),
        (lambda x: np.add.at(x, 0, 1), "add.at"),
        (lambda x: x.reshape(-1, order="F"), "reshape"),
        (lambda x: np.pad(x, 1, "mean"), "pad"),
        (lambda x: np.linalg.norm(x[0], 2), "norm"),
        (lambda x: x * 1j, "complex"),
        (lambda x: B[x.argmax(-1)], "indexing"),
        (lambda x: x.__setitem__([0, 1], 0), "Assignment"),
    ],
)
def test_what_cannot_be_traced_is_named(function, name):
    with pytest.raises(TypeError, match=name):
        nk.compile(function)(A.copy())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[0, i],
        lambda x, i: x[i * 0, i],
        lambda x, i: x.take(i, 1),
        lambda x, i: x[9],
    ],
)
def test_an_index_out_of_range(function):
    with pytest.raises(IndexError):
        nk.compile(function)(A, np.array([0, 5]))
