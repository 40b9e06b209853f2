"""The regression suite's compiled functions, which also reach the kernels that the table of cases cannot."""

from dataclasses import replace
from functools import partial

import numba
import numpy as np
import pytest
from onnx import helper, numpy_helper

import numba_kernels as nk
from numba_kernels.ops.targets import current_target, using
from numba_kernels.runtime.host import cpu_name

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((1, 96, 56, 56), np.float32)


def rolled(x, library=nk):
    x = library.concatenate([x[:, 3:], x[:, :3]], 1)
    return library.concatenate([x[:, :, 3:], x[:, :, :3]], 2)


# The kernel, the function, and the same in NumPy.
GRAPHS = {
    "gather": (rolled, lambda x: rolled(x, np)),
    "copy": (lambda x: nk.concatenate([x, x], 1), lambda x: np.concatenate([x, x], 1)),
    "reorder": (nk.to_blocked, lambda x: x),
    "softmax.columns": (lambda x: nk.softmax(x, 1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "elementwise.strided": (lambda x: x[..., ::9] + 1, lambda x: x[..., ::9] + 1),
}


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("kernel", GRAPHS)
def test_graph_speed(benchmark, kernel):
    function, reference = GRAPHS[kernel]
    fast = nk.compile(function)
    np.testing.assert_allclose(fast(IMAGE), reference(IMAGE.astype(np.float64)), atol=1e-6)
    assert kernel in [row.kernel for row in fast.profile(IMAGE)]

    benchmark.extra_info.update(kernel=kernel, cpu=cpu_name(), threads=numba.get_num_threads())
    benchmark(fast, IMAGE)


def _model(op_type, *weights, **attributes):
    names = [f"w{i}" for i in range(len(weights))]
    ports = [[helper.make_empty_tensor_value_info(name)] for name in "xy"]
    nodes = [helper.make_node(op_type, ["x", *names], ["y"], **attributes)]
    graph = helper.make_graph(nodes, op_type, *ports, list(map(numpy_helper.from_array, weights, names)))
    return nk.load_onnx(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))


def _linear(precision):
    return nk.compile(nk.Linear(RNG.standard_normal((1024, 224)), precision=precision))


def _of_weight(*shape):
    gradient, weight = (
        nk.grad(lambda w, x: nk.max_pool2d(nk.conv2d(x, w), 2).sum()),
        RNG.standard_normal(shape, np.float32),
    )
    return nk.compile(lambda x: gradient(weight * x[0, 0, 0, 0], x))


ROWS, BYTES = IMAGE.reshape(-1, 224)[:128], IMAGE.view(np.uint8)[..., :56]
# Their values are checked in `tests`.
LAYERS = {
    "matmul.quads": (partial(_linear, "int8"), ROWS),
    "matmul.nibbles": (partial(_linear, "int4"), ROWS[:1]),
    "matmul.nibble_panels": (partial(_linear, "int4"), ROWS),
    "conv.weight_grad": (partial(_of_weight, 64, 96, 1, 1), IMAGE),
    "conv.weight_grad_winograd": (partial(_of_weight, 64, 96, 3, 3), IMAGE),
    "pool.grad": (partial(_of_weight, 16, 96, 1, 1), IMAGE),
    "conv.quads": (partial(_model, "ConvInteger", np.ones((64, 96, 3, 3), np.int8)), BYTES),
    "matmul.recurrent": (
        partial(_model, "LSTM", *np.full((2, 1, 896, 224), 0.01, np.float32)),
        ROWS[:, None],
    ),
}


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("kernel", LAYERS)
def test_layer_speed(benchmark, kernel):
    make, x = LAYERS[kernel]
    with using(replace(current_target(), word_dot=False)):
        layer = make()
        assert kernel in [row.kernel for row in layer.profile(x)]
        benchmark.extra_info.update(kernel=kernel, cpu=cpu_name(), threads=numba.get_num_threads())
        benchmark(layer, x)


# The cores that a block is planned for choose its kernel.
BLOCKS = {"conv.block": 2, "conv.block_layers": 64}


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("kernel", BLOCKS)
def test_block_speed(benchmark, kernel):
    shapes = (144, 24, 1, 1), (144, 1, 3, 3), (24, 144, 1, 1)
    expand, depthwise, project = (RNG.standard_normal(shape, np.float32) for shape in shapes)

    @nk.compile
    def block(x):
        wide = nk.conv2d(x, expand, activation="relu")
        return nk.conv2d(nk.conv2d(wide, depthwise, padding=1, groups=144, activation="relu"), project)

    x = nk.to_blocked(IMAGE[:, :24])
    with using(replace(current_target(), cores=BLOCKS[kernel])):
        assert kernel in [row.kernel for row in block.profile(x)]
        benchmark.extra_info.update(kernel=kernel, cpu=cpu_name(), threads=numba.get_num_threads())
        benchmark(block, x)
