"""What holds for every function, checked by walking one table of calls."""

from dataclasses import dataclass, field

import numba
import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, memory, reference
from tests.support.checks import assert_close, assert_same
from tests.support.data import integers, ones


@dataclass
class Call:
    function: object
    shapes: list
    options: dict = field(default_factory=dict)

    def operands(self, dtype=np.float32):
        rng = np.random.default_rng(0)
        return [integers(rng, shape, dtype) + 4 for shape in self.shapes]

    def __call__(self, *operands, **more):
        return self.function(*operands, **self.options, **more)


def activation_call(activation):
    name, *arguments = reference.name_and_arguments(activation)
    keywords = {"leaky_relu": ["slope"], "clip": ["low", "high"]}.get(name, [])
    return name, Call(getattr(nk, name), [(3, 19)], dict(zip(keywords, arguments, strict=True)))


POINTWISE = {
    **{name: Call(getattr(nk, name), [(3, 19), (19,)]) for name in data.BINARY},
    **dict(map(activation_call, data.ACTIVATIONS)),
}
COMPUTING = {
    **POINTWISE,
    **{name: Call(getattr(nk, name), [(3, 4, 19)], dict(axis=1)) for name in data.REDUCTIONS},
    "prelu": Call(nk.prelu, [(2, 3, 19), (3,)]),
    "softmax": Call(nk.softmax, [(3, 19)]),
    "log_softmax": Call(nk.log_softmax, [(3, 19)]),
    "layer_norm": Call(nk.layer_norm, [(3, 19), (19,), (19,)]),
    "sum_to_shape": Call(nk.sum_to_shape, [(3, 4, 19)], dict(shape=(4, 1))),
    "conv2d": Call(nk.conv2d, [(2, 5, 6, 7), (4, 5, 2, 3), (4,)], dict(padding=1)),
    "conv1d": Call(nk.conv1d, [(2, 5, 9), (4, 5, 3), (4,)]),
    "Conv2d": Call(nk.Conv2d(ones(4, 5, 2, 3), ones(4)), [(2, 5, 6, 7)]),
    "max_pool2d": Call(nk.max_pool2d, [(2, 5, 6, 7)], dict(kernel_size=2)),
    "avg_pool2d": Call(nk.avg_pool2d, [(2, 5, 6, 7)], dict(kernel_size=2)),
    "matmul": Call(nk.matmul, [(2, 7, 5), (5, 19)]),
    "attention": Call(nk.attention, [(2, 7, 5), (2, 9, 5), (2, 9, 19)]),
    "Linear": Call(nk.Linear(ones(19, 5), ones(19)), [(2, 7, 5)]),
}
CALLS = {
    **COMPUTING,
    "reshape": Call(nk.reshape, [(3, 4)], dict(shape=(2, -1))),
    "expand": Call(nk.expand, [(3, 1)], dict(shape=(2, 3, 4))),
    "squeeze": Call(nk.squeeze, [(3, 1)]),
    "transpose": Call(nk.transpose, [(3, 4)]),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_computation = pytest.mark.parametrize("call", COMPUTING.values(), ids=COMPUTING)


class Subclass(np.ndarray):
    pass


class ArrayLike:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@every_call
def test_any_array_is_read_rightly_and_left_unchanged(call, tmp_path_factory):
    def mapped(values):
        path = tmp_path_factory.mktemp("mapped") / "values.npy"
        np.save(path, values)
        return np.load(path, mmap_mode="r")

    operands = call.operands()
    expected = call(*operands)
    odd_arrays = memory.unaligned, memory.byte_swapped, memory.read_only, mapped, ArrayLike
    for convert in (*memory.STRIDED_VIEWS, *odd_arrays, lambda x: x.view(Subclass)):
        given = [convert(x.copy()) for x in operands]
        actual = call(*given)
        # A view of a byte-swapped array may stay byte-swapped.
        actual = actual if call in COMPUTING.values() else actual.astype(actual.dtype.newbyteorder("="))
        assert_close(actual, expected, 1e-6)
        for after, before in zip(given, operands, strict=True):
            np.testing.assert_array_equal(after, before)


@every_call
def test_zero_strides(call):
    operands = [np.broadcast_to(x[..., :1], x.shape) for x in call.operands()]
    assert_close(call(*operands), call(*(x.copy() for x in operands)), 1e-6)


@every_call
def test_lists_are_float64(call):
    operands = call.operands(np.float64)
    actual = call(*(x.tolist() for x in operands))
    assert actual.dtype == np.float64
    assert_same(actual, call(*operands))


@every_call
@pytest.mark.peer
def test_torch_tensors(call):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    assert_same(call(*map(torch.from_numpy, call.operands())), call(*call.operands()))


@every_call
def test_masked_arrays_and_foreign_types_are_refused(call):
    operands = call.operands()
    call(*operands)  # a cached plan must not let them through
    for index, x in enumerate(operands):
        refused = {"(?i)mask": np.ma.array(x), "complex64": x.astype("c8"), "object": x.astype(object)}
        for message, bad in refused.items():
            with pytest.raises(TypeError, match=message):
                call(*operands[:index], bad, *operands[index + 1 :])


@every_computation
def test_out_of_any_strides_is_filled_and_returned(call):
    expected = call(*call.operands())
    for view in (*memory.DENSE_VIEWS, *memory.STRIDED_VIEWS, memory.unaligned):
        out = view(memory.blank(expected))
        assert call(*call.operands(), out=out) is out
        assert_close(out, expected, 1e-6)


@every_computation
@pytest.mark.parametrize("shift", [0, 1, 20])
def test_out_may_overlap_any_operand(call, shift):
    expected = call(*call.operands())
    for index in range(len(call.shapes)):
        operands, buffer = call.operands(), np.zeros(2000, np.float32)
        x = operands[index]
        buffer[: x.size] = x.ravel()
        operands[index] = buffer[: x.size].reshape(x.shape)
        out = buffer[shift : shift + expected.size].reshape(expected.shape)
        assert_close(call(*operands, out=out), expected, 1e-6)


@every_computation
def test_a_wrong_out_is_refused_untouched(call):
    shape = call(*call.operands()).shape
    call(*call.operands(), out=ones(*shape))
    for out, error in [
        (ones(1, *shape), nk.ShapeError),
        (ones(*shape[:-1], shape[-1] + 1), nk.ShapeError),
        (np.ones(shape, np.float64), TypeError),
        (np.ones(shape, np.int32), TypeError),
        (ones(*shape).tolist(), TypeError),
        (np.ma.array(ones(*shape)), TypeError),
        (memory.read_only(ones(*shape)), (ValueError, TypeError)),
    ]:
        with pytest.raises(error, match="out"):
            call(*call.operands(), out=out)
        assert np.all(np.asarray(out) == 1)


@every_computation
def test_results_are_the_callers_own(call):
    operands = call.operands()
    first, second = call(*operands), call(*operands)
    assert first.flags.writeable
    assert not any(np.shares_memory(first, other) for other in (second, *operands))


@pytest.mark.parametrize("name", [name for name in COMPUTING if name != "sum_to_shape"])
def test_empty_batch(name):
    call = COMPUTING[name]
    x, *others = call.operands()
    assert_same(call(x[:0], *others), call(x, *others)[:0])


@pytest.mark.parametrize("call", POINTWISE.values(), ids=POINTWISE)
@pytest.mark.parametrize(("convert", "dtype"), [(data.floats, "f4"), (np.float32, "f4"), (float, "f8")])
def test_scalars_give_zero_d_arrays(call, convert, dtype):
    values = [-1.5, 2.0][: len(call.shapes)]
    expected = call(*(np.array([value], dtype) for value in values)).reshape(())
    assert_same(call(*map(convert, values)), expected)
    assert_same(call(*map(convert, values), out=memory.blank(expected)), expected)


def assert_explains(shape, /, function, *operands, **options):
    plan = nk.explain(function, *operands, **options)
    assert plan.out_shape == shape
    assert isinstance(plan.kernel, str)
    assert plan.kernel and plan.kernel in str(plan)


@every_call
def test_explain(call):
    assert_explains(call(*call.operands()).shape, call.function, *call.operands(), **call.options)


def test_explain_of_the_remaining_functions():
    image = ones(1, 3, 4, 5)
    assert_explains((1, 3, 4, 5), nk.to_blocked, image)
    assert_explains((1, 4, 5, 3), nk.from_blocked, nk.to_blocked(image), layout="NHWC")
    assert_explains((2, 3), nk.stack, [ones(3), ones(3)])
    assert_explains((6,), nk.concatenate, [ones(3), ones(3)])
    assert_explains((4,), nk.shape, image)
    assert_explains((2, 3), nk.gaussian, (2, 3))
    assert isinstance(nk.explain(nk.split, ones(4), 2).kernel, str)
    assert isinstance(nk.explain(nk.matmul_grad, ones(2, 3), ones(3, 4), ones(2, 4)).kernel, str)


def test_explain_runs_nothing():
    out = ones(3)
    assert_explains((3,), nk.add, ones(3), ones(3), out=out)
    assert_same(out, ones(3))


LARGE = {
    "direct": Call(nk.conv2d, [(2, 48, 40, 40), (70, 48, 3, 3)], dict(padding=1, algorithm="direct")),
    "winograd": Call(nk.conv2d, [(2, 48, 40, 40), (70, 48, 3, 3)], dict(padding=1, algorithm="winograd")),
    "auto": Call(nk.conv2d, [(1, 128, 14, 14), (128, 128, 3, 3)], dict(padding=1)),
    "depthwise": Call(nk.conv2d, [(2, 96, 56, 56), (96, 1, 3, 3)], dict(groups=96, activation="silu")),
    "image_filter": Call(nk.conv2d, [(1, 700, 900), (1, 1, 5, 5)]),
    "avg_pool2d": Call(nk.avg_pool2d, [(2, 40, 112, 112)], dict(kernel_size=3, stride=2)),
    "add": Call(nk.add, [(700, 1, 3), (701, 1)], dict(activation="gelu")),
    "tanh": Call(nk.tanh, [(2_000_003,)]),
    "sum": Call(nk.sum, [(3_000_001,)]),
    "sum_outer": Call(nk.sum, [(300_001, 7)], dict(axis=0)),
    "mean_middle": Call(nk.mean, [(3, 5001, 130)], dict(axis=1)),
    "softmax": Call(nk.softmax, [(3001, 499)]),
    "layer_norm": Call(nk.layer_norm, [(3001, 499)]),
    "matmul": Call(nk.matmul, [(301, 700), (700, 403)]),
    "batched": Call(nk.matmul, [(64, 3, 49, 32), (3, 32, 49)]),
    "deep": Call(nk.matmul, [(4, 400_001), (400_001, 5)]),
    "dot": Call(nk.matmul, [(3_000_001,), (3_000_001,)]),
    "matrix_vector": Call(nk.matmul, [(1501, 1999), (1999,)]),
    "gradient": Call(lambda *operands: nk.matmul_grad(*operands)[1], [(64, 49, 96), (96, 80), (64, 49, 80)]),
}


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.parametrize("call", LARGE.values(), ids=LARGE)
def test_the_thread_count_changes_no_bit(call):
    rng = np.random.default_rng(0)
    operands = [data.normal(rng, shape) for shape in call.shapes]
    before, results = numba.get_num_threads(), []
    try:
        for threads in (1, 2, numba.config.NUMBA_NUM_THREADS):
            numba.set_num_threads(threads)
            results.append(call(*operands).view(np.uint32))
    finally:
        numba.set_num_threads(before)
    for result in results[1:]:
        assert_same(result, results[0])
