import pickle

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from shapes.target import AVX512, SSE2
from tests.ops.matmul.problems import KINDS, draw_operands
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, noting, run_into
from tests.support.data import floats, integers, normal, ones, pick
from tests.support.memory import any_view, blank, guarded
from tests.support.targets import bfloat16_targets, every_target, sweeps

every_kind = pytest.mark.parametrize("kind", KINDS)


def check(seed, kind, dtype, *, poisoned=False):
    rng = np.random.default_rng(seed)
    a, b, options = draw_operands(rng, kind, dtype)
    if poisoned and a.size and b.size:
        a, b = data.sprinkle(rng, a, 2), data.sprinkle(rng, b, 2)
    shape = reference.matmul(a, b, **options).shape
    options.update(alpha=pick(rng, (1.0, 1.0, 0.5, -2.0)), activation=pick(rng, data.EXACT_ACTIVATIONS))
    patterns = {
        name: pick(rng, [shape, shape[-1:], data.broadcastable(rng, shape)]) for name in ("bias", "residual")
    }
    sides = {name: integers(rng, pattern, dtype) for name, pattern in patterns.items() if rng.random() < 0.5}
    expected = reference.rounded(reference.matmul(a, b, **options, **sides), dtype)
    with noting(seed=seed, a=a.shape, b=b.shape, **options, **{name: patterns[name] for name in sides}):
        options.update({name: any_view(rng, side) for name, side in sides.items()})
        actual = run_into(rng, expected, nk.matmul, any_view(rng, a), any_view(rng, b), **options)
        assert_same(actual, expected)


@every_target
@every_kind
@sweeps(20, 150)
def test_float32_is_exact(target, kind, seeds):
    with using(target):
        for seed in seeds:
            check(seed, kind, np.float32, poisoned=seed % 5 == 4)


@every_kind
@pytest.mark.parametrize("dtype", ["f8", "f2"])
def test_other_floats_are_exact(kind, dtype):
    for seed in range(15):
        check(seed, kind, dtype, poisoned=seed % 5 == 4)


@every_kind
@bfloat16_targets
def test_bfloat16_is_rounded_once(kind, target):
    with using(target):
        for seed in range(15):
            check(seed, kind, data.BFLOAT16, poisoned=seed % 5 == 4)


@pytest.mark.parametrize("activation", data.SMOOTH_ACTIVATIONS)
def test_smooth_activations(activation):
    for seed, kind in enumerate(KINDS):
        rng = np.random.default_rng(seed)
        a, b, options = draw_operands(rng, kind, np.float32)
        options.update(alpha=1 / 16, bias=floats(1), activation=activation)
        expected = reference.matmul(a, b, **options).astype("f4")
        with noting(seed=seed, a=a.shape, b=b.shape, **options):
            np.testing.assert_allclose(
                nk.matmul(a, b, **options), expected, rtol=2e-6, atol=1e-6, strict=True
            )


@every_target
def test_every_size_around_the_tile(target):
    rng = np.random.default_rng(0)
    width = 16 * target.tile.vectors
    for rows in range(1, 2 * target.tile.rows + 2):
        for columns in sorted({edge + step for edge in range(16, 2 * width + 1, 16) for step in (-1, 0, 1)}):
            a, b = guarded(integers(rng, (rows, 19))), guarded(integers(rng, (19, columns)))
            with using(target), noting(rows=rows, columns=columns):
                assert_same(nk.matmul(a, b, out=blank(a @ b)), a @ b)


@pytest.mark.parametrize(
    "dtype",
    [
        "?",
        "u1",
        "i4",
        "i8",
        *(pytest.param(t, marks=pytest.mark.slow) for t in ("i1", "i2", "u2", "u4", "u8")),
    ],
)
def test_integers_wrap_as_numpy_does(dtype):
    for seed, kind in enumerate(list(KINDS) * 3):
        rng = np.random.default_rng(seed)
        *operands, flags = draw_operands(rng, kind, dtype)
        # Sparse bools, since dense ones would make every result true.
        a, b = (
            rng.random(x.shape) < 0.15 if dtype == "?" else data.full_range(rng, x.shape, dtype)
            for x in operands
        )
        expected = reference.swapped(a, flags["transpose_a"]) @ reference.swapped(b, flags["transpose_b"])
        with noting(seed=seed, a=a.shape, b=b.shape, **flags):
            assert_same(
                run_into(rng, expected, nk.matmul, any_view(rng, a), any_view(rng, b), **flags), expected
            )


def test_a_count_of_256_trues_is_still_true():
    assert_same(nk.matmul(np.ones((2, 256), bool), np.ones((256, 3), bool)), np.ones((2, 3), bool))


def test_an_integer_epilogue_is_exact():
    a = np.array([[2**60 + 1], [-5]])
    actual = nk.matmul(a, [[1]], alpha=2, bias=[1], residual=2.0, activation="relu")
    assert_same(actual, np.array([[2**61 + 5], [0]]))


@pytest.mark.parametrize("types", [("u1", "f4"), ("f4", "f8"), ("i4", "f4"), (data.BFLOAT16, "f4")], ids=str)
def test_result_type_ignores_side_operands(types):
    rng = np.random.default_rng(0)
    a, b = integers(rng, (7, 19), types[0]), integers(rng, (19, 21), types[1])
    sides = dict(alpha=np.float64(2), bias=np.ones(21), residual=np.ones((7, 1)))
    assert_same(nk.matmul(a, b, **sides), reference.matmul(a, b, **sides).astype(np.result_type(a, b)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13)])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(300, 1100, 520), (1, 2000, 999), (3, 200_000, 4)])
def test_accuracy(dtype, tolerance, rows, depth, columns):
    rng = np.random.default_rng(0)
    a, b = normal(rng, (rows, depth), dtype), normal(rng, (depth, columns), dtype)
    assert_close(nk.matmul(a, b, alpha=0.1), reference.matmul(a, b, alpha=0.1).astype(dtype), tolerance)


@pytest.mark.parametrize("case", data.SHAPE_CASES["matmul"] + data.SHAPE_CASES["matmul_residual"], ids=str)
def test_listed_shapes(case):
    rng = np.random.default_rng(0)
    arguments = {key: guarded(integers(rng, case[key])) for key in ("a", "b", "residual") if key in case}
    arguments.update({key: value for key, value in case.items() if key.startswith("transpose")})
    actual = nk.matmul(**arguments)
    assert list(actual.shape) == case.get("out", [4, 3, 49, 49])
    assert_same(actual, reference.matmul(**arguments).astype("f4"))


@pytest.mark.parametrize("size", [2, 37, 300])
def test_out_overlaps_every_operand(size):
    x = integers(np.random.default_rng(0), (size, size))
    expected = x @ x + x[0] + x.T
    assert_same(nk.matmul(x, x, bias=x[0], residual=x.T, out=x), expected)


def test_accumulating_into_the_residual():
    rng = np.random.default_rng(0)
    a, b, total = (integers(rng, shape) for shape in [(40, 3000), (3000, 70), (40, 70)])
    expected = a @ b + total
    assert_same(nk.matmul(a, b, residual=total, out=total), expected)


def test_no_depth_gives_zeros_or_the_bias():
    a, b, bias = ones(4, 0), ones(0, 3), floats([1, 2, 3])
    assert_same(nk.matmul(a, b, out=np.nan * ones(4, 3)), 0 * ones(4, 3))
    assert_same(nk.matmul(a, b, bias=bias, out=np.nan * ones(4, 3)), bias * ones(4, 3))


def test_an_empty_batch_broadcasts_against_one():
    assert_same(nk.matmul(ones(0, 2, 3), ones(1, 3, 4)), ones(0, 2, 4))


@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (33, 3), (96, 96), (301, 130)])
def test_linear_owns_its_weights_and_serves_any_batch_and_machine(dtype, inputs, outputs):
    rng = np.random.default_rng(0)
    weight, bias = integers(rng, (outputs, inputs), dtype), integers(rng, outputs, dtype)
    given = weight.copy(), bias.copy()
    layer = nk.Linear(*given, activation="relu")
    for array in given:
        array[...] = np.nan
    for batch in [(), (1,), (0,), (13,), (4, 49), (2, 1, 3)]:
        x = integers(rng, (*batch, inputs), dtype)
        residual = integers(rng, data.broadcastable(rng, (*batch, outputs)), dtype)
        expected = reference.matmul(x, weight.T, bias=bias, residual=residual, activation="relu").astype(
            dtype
        )
        for target in (AVX512, SSE2):
            with using(target), noting(batch=batch, residual=residual.shape, target=str(target)):
                assert_same(run_into(rng, expected, layer, any_view(rng, x), residual=residual), expected)
                assert_same(pickle.loads(pickle.dumps(layer))(x, residual=residual), expected)


@every_target
@pytest.mark.parametrize("constant", [False, True])
def test_the_result_may_be_the_residual(target, constant):
    rng = np.random.default_rng(0)
    for rows, depth, columns in ((1, 40, 130), (3, 20, 49), (50, 33, 49), (50, 70, 64), (40, 9000, 7)):
        a, b, out = (
            rng.integers(-3, 4, s).astype("f4") for s in ((rows, depth), (depth, columns), (rows, columns))
        )
        expected = a @ b + out
        with using(target):
            if constant:
                nk.Linear(b.T)(a, residual=out, out=out)
            else:
                nk.matmul(a, b, residual=out, out=out)
        assert_same(out, expected)
