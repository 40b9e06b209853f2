"""Tiny ONNX models."""

import numpy as np
from onnx import TensorProto, helper

import numba_kernels as nk


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by commas, so that an empty one is an absent input."""
    return helper.make_node(op_type, inputs.split(","), outputs.split(","), **attributes)


def type_code(dtype):
    """onnx 1.18 does not know the bfloat16 of ml_dtypes."""
    dtype = np.dtype(dtype)
    return TensorProto.BFLOAT16 if dtype.name == "bfloat16" else helper.np_dtype_to_tensor_dtype(dtype)


def port(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, type_code(dtype), shape)


def tensor(name, array):
    return TensorProto(
        name=name, dims=array.shape, data_type=type_code(array.dtype), raw_data=array.tobytes()
    )


def build(nodes, inputs, outputs="y", *, opset=18, **constants):
    """`inputs` is a list of ports or the shape of a float32 x. Outputs given by name have no type."""
    graph = helper.make_graph(
        nodes,
        "tiny",
        inputs if isinstance(inputs, list) else [port("x", inputs)],
        outputs
        if isinstance(outputs, list)
        else map(helper.make_empty_tensor_value_info, outputs.split(",")),
        [tensor(name, np.asarray(array)) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def load(*arguments, **options):
    return nk.load_onnx(build(*arguments, **options))


def ops(model, *arrays):
    return [step.op for step in model.graph(*arrays).nodes]


def int64(*values):
    return np.array(values, np.int64)


def pattern(*shape):
    """Small integers, whose sums are exact."""
    return (np.arange(np.prod(shape)) * 5 % 7 - 3).reshape(shape).astype(np.float32)


def dense():
    """y = relu(x @ pattern(5, 3) + pattern(3)), for a symbolic batch."""
    nodes = [node("MatMul", "x,w", "p"), node("Add", "b,p", "s"), node("Relu", "s")]
    return build(nodes, ("batch", 5), [port("y", ("batch", 3))], w=pattern(5, 3), b=pattern(3))


def dense_result(x):
    return np.maximum(x @ pattern(5, 3) + pattern(3), 0)
