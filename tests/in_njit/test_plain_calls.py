"""Our functions in a user's compiled code give what they give in Python, on any shape."""

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

import numba_kernels as nk
from numba_kernels.in_njit import sites
from numba_kernels.in_njit.declare import FUNCTIONS
from tests.runtime.processes import run_python
from tests.support import data
from tests.support.checks import assert_same, noting
from tests.support.memory import backwards, guarded, read_only

RNG = np.random.default_rng(0)
FILTERS, SLOPES = data.normal(RNG, (16, 16, 3, 3)), np.linspace(0, 1, 16)


@pytest.fixture
def in_python(monkeypatch):
    """The calls that no template served."""
    calls, made = [], sites._made
    monkeypatch.setattr(sites, "_made", lambda call, *others: calls.append(call.name) or made(call, *others))
    return calls


# Each takes an image of 16 channels, and a number that changes.
CALLS = [
    lambda x, n: nk.add(nk.matmul(x[0, :n], x[0, :n], transpose_b=True), x[0, 0, :, :1]),
    lambda x, n: nk.matmul(x, x[0, 0, 0], alpha=n / 4, bias=0.5, activation=("leaky_relu", 0.1)),
    lambda x, n: nk.subtract(n, nk.divide(x, 2.0, activation="relu")),
    lambda x, n: nk.multiply(x, SLOPES, axis=1),
    lambda x, n: nk.maximum(nk.minimum(x, np.float32(n)), x[0, 0, 0, 0]),
    lambda x, n: nk.clip(nk.clip(x, -1, n / 9), max=0.5),
    lambda x, n: nk.prelu(nk.leaky_relu(nk.gelu(x), n / 7), SLOPES),
    lambda x, n: nk.sum(x, (1, n % 2 + 2), keepdims=True),
    lambda x, n: nk.max(nk.mean(x, axis=n % 4)),
    lambda x, n: nk.sum(nk.min(x, 0), 0, dtype=np.float64),
    lambda x, n: nk.sum_to_shape(x, (16, 1, 1)),
    lambda x, n: nk.log_softmax(nk.softmax(x), axis=1),
    lambda x, n: nk.layer_norm(x, x[0, 0, 0], eps=n / 10),
    lambda x, n: nk.attention(x, x, x, mask=x[0, 0, :, 0] > 0, causal=n > 3),
    lambda x, n: nk.conv2d(x, FILTERS, SLOPES, padding="same", residual=x, activation="relu"),
    lambda x, n: nk.conv2d(x, np.abs(FILTERS), stride=(n, 1), padding=((1, 2), (n, 2))),
    lambda x, n: nk.conv1d(x[0].transpose((1, 2, 0)), FILTERS[:, :2, 0], padding=1, groups=8, layout="NLC"),
    lambda x, n: nk.avg_pool2d(nk.max_pool2d(x, 3, stride=1, padding=1), (2, 2), padding=1, ceil_mode=True),
]


def as_array(result):
    """Numba hands a float32 scalar to Python as a float."""
    return np.array(result, np.float32) if type(result) is float else result


@pytest.mark.parametrize("function", CALLS)
def test_the_bits_are_those_of_python(function, in_python):
    compiled, rng = njit(function), np.random.default_rng(0)
    for _ in range(12):
        x, n = (
            guarded(data.normal(rng, (rng.integers(1, 3), 16, *rng.integers(2, 12, 2)))),
            int(rng.integers(1, 6)),
        )
        with noting(shape=x.shape, n=n):
            expected = function(x, n)
            assert_same(as_array(compiled(x, n)), expected)
            in_python.clear()
            assert_same(as_array(compiled(x, n)), expected)
            assert in_python in ([], ["sum"] * ("float64" in function.__code__.co_names))


def test_every_activation_can_be_called():
    for name in (
        "relu",
        "relu6",
        "sigmoid",
        "tanh",
        "gelu_tanh",
        "silu",
        "hard_sigmoid",
        "hard_swish",
        "mish",
    ):
        function = FUNCTIONS[name]
        assert_same(njit(lambda x: function(x))(SLOPES), getattr(nk, name)(SLOPES))  # noqa: B023


@njit
def product(a, b, out):
    return nk.matmul(a, b, out=out)


@njit
def plus(x, y):
    return nk.add(x, y)


def test_a_loop_over_sizes_stays_in_compiled_code(in_python):
    @njit
    def turned(rotations, points):
        total = 0.0
        for n in range(len(points) + 1):
            total += nk.sum(nk.matmul(rotations[:n], points[:n]))
        return total

    rotations, points = data.integers(RNG, (400, 3, 3)), data.integers(RNG, (400, 3, 1))
    assert turned(rotations, points) == (rotations @ points).sum((1, 2)).cumsum().sum()
    assert len(in_python) < 40


def test_strides_empty_arrays_zero_d_and_out():
    a = data.integers(RNG, (6, 6))
    for _ in range(2):
        out = backwards(np.zeros_like(a))
        assert product(read_only(a), a.T, out) is out
        assert_same(out, a @ a.T)
        assert_same(product(a[:, :0], a[:0], None), np.zeros_like(a))
        assert product(a[0], a[1], None) == a[0] @ a[1]
        assert_same(product(both := a.copy(), both, both), a @ a)


def test_scalars_are_weak_and_integers_are_checked():
    pixels = np.uint8([1, 200])
    for _ in range(2):
        assert_same(plus(pixels, 7), pixels + 7)
        assert_same(plus(pixels, 0.5), pixels + 0.5)
        assert_same(plus(pixels, True), pixels + True)
        assert_same(plus(pixels.astype(np.int64), 2**62 + 1), pixels.astype(np.int64) + 2**62 + 1)
        with pytest.raises(ValueError, match="out of bounds for uint8"):
            plus(pixels, 256)


def test_integer_images():
    convolve, image = (
        njit(lambda x, weight: nk.conv2d(x, weight)),
        RNG.integers(256, size=(1, 9, 9), dtype=np.uint8),
    )
    for weight in (0.25, 0.5, 3.0, 0.25):
        kernel = np.full((1, 1, 3, 3), weight, np.float32)
        assert_same(convolve(image, kernel), nk.conv2d(image, kernel))
    with pytest.raises(ValueError, match="Convert the weight to float64"):
        convolve(image, kernel * 2**22)


def test_shapes_that_do_not_fit_raise_and_write_nothing():
    @njit
    def fits(x, y):
        try:
            nk.add(x, y)
        except Exception:
            return False
        return True

    product(data.ones(2, 3), data.ones(3, 2), out := data.ones(2, 2))
    with pytest.raises(nk.ShapeError, match=r"matmul: a \(2, 3\).*b \(4, 2\)"):
        product(data.ones(2, 3), data.ones(4, 2), out)
    assert (out == 3).all()
    assert [fits(data.ones(3), data.ones(size)) for size in (3, 4, 1)] == [True, False, True]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x, name: nk.add(x, x, activation=name),
            "activation must be a number, a tuple or a constant string",
        ),
        (lambda x, name: nk.add(x, [1.0]), "y must be an array"),
        (lambda x, name: nk.add(x, x, activation="rleu"), "unknown activation"),
        (lambda x, name: nk.sum(x, keepdims=len(name) > 1), "keepdims must be a constant"),
        (lambda x, name: nk.relu(x, out=SLOPES), "out is read-only"),
        (lambda x, name: nk.relu(x, slope=1), "unexpected keyword"),
        (lambda x, name: nk.relu(x * 1j), "complex"),
    ],
)
def test_what_cannot_be_compiled_says_why(function, message):
    with pytest.raises(TypingError, match=message):
        njit(function)(SLOPES, "relu")


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_in_prange_and_from_a_users_cache(layer, tmp_path):
    (tmp_path / "users.py").write_text(
        "import numba, numba_kernels as nk\n"
        "@numba.njit(parallel=True, cache=True)\n"
        "def each(a, out):\n"
        "    for i in numba.prange(len(out)):\n"
        "        out[i] = nk.sum(nk.matmul(a[: 20 * i], a))\n"
    )
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np, users
        users.each(np.ones((200, 200)), out := np.zeros(11))
        assert out.tolist() == [20 * i * 200 * 200 for i in range(11)]
        print(sum(users.each.stats.cache_hits.values()))
    """
    assert [run_python(script, NUMBA_THREADING_LAYER=layer) for _ in range(2)] == ["0", "1"]


@pytest.mark.filterwarnings("ignore::numba.core.errors.NumbaWarning")
def test_a_worker_threads_error_is_not_silent():
    script = """
        import numba, numpy as np, numba_kernels as nk, warnings
        @numba.njit(parallel=True)
        def each(x, out):
            for i in numba.prange(2):
                out[i] = nk.add(x[: 3 + i], x[:3])[0]
        with warnings.catch_warnings(record=True) as seen:
            try:
                each(np.ones(4), np.zeros(2))
            except (ValueError, SystemError):
                print("told")
        if any("(4,)" in str(warning.message) for warning in seen):
            print("told")
    """
    assert "told" in run_python(script, NUMBA_NUM_THREADS=2)


def test_results_are_freed():
    script = """
        import numba, numpy as np, numba_kernels as nk
        from numba.core.runtime import rtsys
        @numba.njit
        def each(x, bias):
            for n in range(len(x)):
                nk.matmul(x[:n], x, bias=bias, out=nk.add(x[:n], 1.0))
        each(np.ones((9, 9), np.float32), np.ones(9))
        stats = rtsys.get_allocation_stats()
        print(stats.mi_alloc - stats.mi_free)
    """
    assert run_python(script, NUMBA_NRT_STATS=1) == "0"
