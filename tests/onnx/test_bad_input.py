import numpy as np
import pytest
from onnx import TensorProto

import numba_kernels as nk
from tests.onnx.models import build, dense, int64, load, node, pattern, port
from tests.support.checks import assert_same
from tests.support.data import floats, ones

WHOLE = dense().SerializeToString()


def test_all_that_is_unsupported_is_listed_at_load():
    nodes = [
        node("ImageDecoder", "x", "a", name="first"),
        node("Relu", "a", "b", name="second", domain="com.example"),
        node("Resize", "b,,scales", "c", name="third", mode="quintic"),
        node("Relu", "c", "d", name="fourth", leak=1),
        node("Cast", "d", name="fifth", to=TensorProto.STRING),
    ]
    with pytest.raises(NotImplementedError) as caught:
        load(nodes, [port("x", (2, 2)), port("z", (1,), np.complex64)], scales=ones(2))
    for line in (
        "ImageDecoder.*first",
        "com.example.*second",
        "quintic.*third",
        "leak.*fourth",
        "STRING.*fifth",
    ):
        caught.match(line)
    caught.match("COMPLEX64.*'z'")


def test_training_dropout_is_refused_at_load():
    with pytest.raises(NotImplementedError, match="noise"):
        load([node("Dropout", "x,rate,on", name="noise")], (2,), rate=floats(0.5), on=np.True_)


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (WHOLE[: len(WHOLE) // 2], "truncated"),
        (b"", "truncated"),
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS pointer"),
    ],
    ids=["half", "empty", "html", "pointer"],
)
def test_a_bad_file_is_named(contents, reason, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(ValueError, match=rf"bad\.onnx.*{reason}"):
        nk.load_onnx(tmp_path / "bad.onnx")


def test_no_prefix_of_a_file_loads():
    for length in range(len(WHOLE)):
        with pytest.raises(ValueError, match="truncated"):
            nk.load_onnx(WHOLE[:length])


@pytest.mark.parametrize(
    ("arrays", "by_name", "message"),
    [
        ([], {}, "'ids'.*missing"),
        ([], {"idz": int64(0, 0)}, "'idz'.*unknown"),
        ([int64(0, 0)], {"ids": int64(0, 0)}, "'ids'.*twice"),
        ([int64(0, 0)] * 2, {}, "2 inputs.*'ids'"),
        ([int64(0, 0, 0)], {}, r"'ids'.*\(3,\).*\(2,\)"),
        ([int64(0, 0)[None]], {}, r"'ids'.*\(1, 2\)"),
        ([floats([0.5, 1])], {}, "'ids'.*float32.*int64"),
        ([int64(0, 3)], {}, "lookup.*index 3 .*size 3"),
        ([int64(-4, 0)], {}, "lookup.*index -4 .*size 3"),
    ],
)
def test_a_wrong_input_is_named(arrays, by_name, message):
    model = load([node("Gather", "w,ids", name="lookup")], [port("ids", (2,), np.int64)], w=pattern(3, 4))
    with pytest.raises(ValueError, match=message):
        model(*arrays, **by_name)
    assert_same(model(int64(-3, 2)), pattern(3, 4)[[0, 2]])


def test_a_constant_index_out_of_range_is_named():
    with pytest.raises(ValueError, match=r"lookup.*index 7 "):
        load([node("Gather", "x,i", name="lookup")], (3,), i=int64(7))(ones(3))


SIDE = 4096
LARGE = {
    "ConstantOfShape": ("shape", dict(shape=int64(SIDE, SIDE))),
    "Expand": ("a,shape", dict(a=ones(1), shape=int64(SIDE, SIDE))),
    "Tile": ("a,shape", dict(a=ones(1, 1), shape=int64(SIDE, SIDE))),
    "Pad": ("a,pads", dict(a=ones(1, 1), pads=int64(0, 0, SIDE, SIDE))),
    "Add": ("a,b", dict(a=ones(SIDE, 1), b=ones(1, SIDE))),
    "MatMul": ("a,b", dict(a=ones(SIDE, 1), b=ones(1, SIDE))),
}


@pytest.mark.parametrize("op_type", LARGE)
def test_an_absurd_constant_is_not_folded(op_type):
    inputs, constants = LARGE[op_type]
    model = nk.load_onnx(build([node(op_type, inputs, "large"), node("Mul", "large,x")], (1,), **constants))
    operands = [value for step in model.graph(ones(1)).nodes for value in step.operands]
    assert max(np.prod(value.shape) for value in operands if value.constant) <= SIDE
