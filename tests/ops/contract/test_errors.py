"""Bad calls get a clear error of the right class before anything is written."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
import shapes
from tests.support.checks import assert_same
from tests.support.data import ones

IMAGE, WEIGHT = ones(1, 4, 6, 6), ones(2, 4, 3, 3)
conv2d = partial(nk.conv2d, IMAGE, WEIGHT)
max_pool2d = partial(nk.max_pool2d, IMAGE, kernel_size=2)
avg_pool2d = partial(nk.avg_pool2d, IMAGE, kernel_size=2)
add = partial(nk.add, ones(2, 3, 3), ones(3))
matmul = partial(nk.matmul, ones(2, 3), ones(3, 4))
total = partial(nk.sum, ones(2, 3))


def describe(value):
    if not isinstance(value, partial):
        return str(value)
    arguments = [*value.args, *value.keywords.items()]
    return value.func.__name__ + str([getattr(x, "shape", type(x).__name__) for x in arguments[:2]])


BAD_SHAPES = [
    *(partial(conv2d, **{name: value}) for name in ("stride", "dilation", "groups") for value in (0, -1)),
    partial(conv2d, padding=-1),
    partial(conv2d, groups=3),
    partial(conv2d, dilation=3),
    partial(conv2d, ones(3)),
    partial(conv2d, residual=ones(1, 2, 4, 5)),
    partial(conv2d, residual=ones(2, 2, 4, 4)),
    partial(nk.conv2d, IMAGE, ones(2, 4, 0, 3)),
    partial(nk.conv2d, IMAGE, ones(2, 4, 7, 3)),
    partial(nk.conv2d, IMAGE, ones(3, 2, 3, 3), groups=2),
    partial(nk.conv2d, IMAGE, ones(4, 3, 3)),
    partial(nk.conv2d, ones(6, 6), WEIGHT),
    partial(nk.conv1d, IMAGE, ones(2, 4, 3)),
    partial(max_pool2d, kernel_size=0),
    partial(max_pool2d, kernel_size=7),
    partial(max_pool2d, stride=0),
    partial(max_pool2d, padding=2),
    partial(avg_pool2d, padding=2),
    partial(nk.to_blocked, ones(3)),
    partial(nk.add, ones(0), ones(2)),
    *(partial(add, axis=axis) for axis in (-2, 0, 3)),
    partial(nk.prelu, IMAGE, ones(6)),
    partial(nk.prelu, ones(), ones(2)),
    *(partial(total, axis=axis) for axis in (2, -3, (0, 0), (1, -1))),
    partial(nk.mean, ones(), 1),
    partial(nk.max, ones(0, 3), 0),
    partial(nk.softmax, ones(2, 3), 2),
    partial(nk.layer_norm, ones(2, 3), ones(2)),
    partial(nk.sum_to_shape, ones(2, 3), (2,)),
    partial(nk.sum_to_shape, ones(3), (2, 3)),
    *(partial(nk.reshape, ones(2, 3), shape) for shape in [(4,), (-1, -1), (0, 3), (4, -1)]),
    *(partial(nk.expand, ones(2, 3), shape) for shape in [(3,), (4, 3), (-1, 2, 3)]),
    partial(nk.squeeze, ones(2, 1), 0),
    partial(nk.transpose, ones(2, 3), (0, 0)),
    partial(nk.stack, [ones(2), ones(3)]),
    partial(nk.concatenate, [ones(2, 3), ones(2, 4)]),
    partial(nk.concatenate, [ones(), ones()]),
    *(partial(nk.split, ones(10), count) for count in (0, 4)),
    *(partial(nk.split, ones(10), sizes=sizes) for sizes in ([3, 3], [-1, -1], [11, -1])),
    partial(nk.gaussian, (2, -1)),
    partial(nk.matmul, ones(), ones(3)),
    partial(nk.matmul, ones(2, 2, 3), ones(3, 3, 4)),
    partial(matmul, transpose_b=True),
    partial(matmul, bias=ones(2)),
    partial(matmul, residual=ones(5, 2, 4)),
    partial(nk.matmul_grad, ones(2, 3), ones(3, 4), ones(4, 2)),
]


@pytest.mark.parametrize("call", BAD_SHAPES, ids=describe)
def test_a_shape_error_names_the_operation(call):
    with pytest.raises(nk.ShapeError, match=call.func.__name__):
        call()
    with pytest.raises(nk.ShapeError):
        nk.explain(call.func, *call.args, **call.keywords)


def test_shape_error_is_one_class_and_a_value_error():
    assert nk.ShapeError is shapes.ShapeError
    assert issubclass(nk.ShapeError, ValueError)


@pytest.mark.parametrize(
    ("call", "error", "parts"),
    [
        (
            partial(nk.conv2d, ones(1, 9, 9, 4), WEIGHT),
            nk.ShapeError,
            ["(1, 9, 9, 4)", "(2, 4, 3, 3)", "NHWC"],
        ),
        (partial(conv2d, padding=(1, 2, 3, 4)), nk.ShapeError, ["(("]),
        (partial(nk.add, ones(2, 3), ones(2, 4)), nk.ShapeError, ["(2, 3)", "(2, 4)", "axis"]),
        (partial(nk.matmul, ones(2, 3), ones(4, 5)), nk.ShapeError, ["(2, 3)", "(4, 5)"]),
        (partial(nk.split, ones(4), [1, 3]), TypeError, ["sizes="]),
        (partial(nk.matmul, [[1]], [[1]], bias=0.5), TypeError, ["bias"]),
        (partial(nk.matmul, [[1]], [[1]], alpha=0.5), TypeError, ["alpha"]),
        (partial(nk.relu, np.zeros(2, "datetime64[s]")), TypeError, ["datetime64"]),
        (partial(conv2d, activation="swoosh"), ValueError, ["swoosh"]),
        (partial(conv2d, algorithm="fft"), ValueError, ["fft"]),
        (partial(conv2d, layout="CHWN"), ValueError, ["CHWN"]),
        (partial(conv2d, padding="full"), ValueError, ["full"]),
    ],
    ids=describe,
)
def test_messages_say_what_is_wrong(call, error, parts):
    with pytest.raises(error) as caught:
        call()
    assert all(part in str(caught.value) for part in parts), caught.value


@pytest.mark.parametrize(
    "call",
    [
        partial(conv2d, stride=2),
        partial(conv2d, dilation=2),
        partial(nk.conv2d, IMAGE, ones(2, 2, 3, 3), groups=2),
        partial(nk.conv2d, IMAGE, ones(2, 4, 3, 5)),
        partial(nk.conv2d, IMAGE.astype("f8"), WEIGHT),
    ],
    ids=describe,
)
def test_winograd_cannot_be_forced_where_it_does_not_apply(call):
    with pytest.raises(ValueError, match=r"(?i)winograd"):
        call(algorithm="winograd")


@pytest.mark.parametrize(
    ("call", "name", "good", "bad"),
    [
        *(
            (call, name, 1, bad)
            for call, names in [
                (conv2d, ("stride", "padding", "dilation", "groups")),
                (max_pool2d, ("kernel_size", "stride", "padding", "dilation")),
                (avg_pool2d, ("kernel_size", "stride")),
                (add, ("axis",)),
                (total, ("axis",)),
                (partial(nk.softmax, ones(2, 3)), ("axis",)),
            ]
            for name in names
            for bad in (1.0, True, "1")
        ),
        (conv2d, "stride", (1, 1), (1, 1.0)),
        (conv2d, "stride", (1, 1), (1, 1, 1)),
        (conv2d, "padding", ((1, 1), (1, 1)), ((1, True), (1, 1))),
        (total, "axis", (0, 1), (0, 1.0)),
        (matmul, "alpha", 1.0, "1"),
        (matmul, "alpha", 1.0, 1 + 0j),
        *((add, "activation", "relu", bad) for bad in (("clip", 1), ("relu", 1), ("leaky_relu", "a"), 3, ())),
    ],
    ids=describe,
)
def test_a_bad_option_is_refused_after_its_valid_twin(call, name, good, bad):
    out = call(**{name: good})
    call(**{name: good}, out=out)
    out[...] = 7
    with pytest.raises((TypeError, ValueError)):
        call(**{name: bad}, out=out)
    assert (out == 7).all()


def test_options_may_be_numpy_integers_and_lists():
    expected = conv2d(stride=2, padding=((1, 0), (0, 2)))
    assert_same(conv2d(stride=np.int64(2), padding=[[1, 0], [0, np.int32(2)]]), expected)


LONG = np.broadcast_to(np.float32(1), (2**32,))


@pytest.mark.parametrize(
    "call",
    [
        *(partial(conv2d, padding=size) for size in (10**9, 2**63, 10**30)),
        partial(conv2d, dilation=10**9),
        partial(conv2d, dilation=10**9, padding=2 * 10**9),
        partial(max_pool2d, kernel_size=10**9),
        partial(nk.add, LONG, LONG[:, None]),
        partial(nk.matmul, LONG[:, None], LONG[None]),
        partial(nk.gaussian, (10**10, 10**10)),
    ],
    ids=describe,
)
def test_absurd_sizes_are_refused(call):
    with pytest.raises(ValueError, match=call.func.__name__):
        call()


def test_layers_check_their_weights_when_made_and_their_input_when_called():
    for make in (
        lambda: nk.Conv2d(ones(3, 3)),
        lambda: nk.Conv2d(WEIGHT, ones(3)),
        lambda: nk.Conv2d(WEIGHT, stride=0),
        lambda: nk.Conv2d(WEIGHT)(ones(1, 5, 6, 6)),
        lambda: nk.Linear(ones(3)),
        lambda: nk.Linear(ones(2, 3), ones(3)),
        lambda: nk.Linear(ones(2, 3))(ones(4, 2)),
    ):
        with pytest.raises(nk.ShapeError):
            make()


def test_out_has_the_form_of_the_result():
    with pytest.raises(TypeError, match="Blocked"):
        nk.relu(nk.to_blocked(IMAGE), out=IMAGE.copy())
    with pytest.raises(TypeError, match="Blocked"):
        nk.relu(IMAGE, out=nk.to_blocked(IMAGE))
