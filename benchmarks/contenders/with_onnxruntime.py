"""onnxruntime on a one-operator model, with constant weights and every graph optimisation."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from onnx import NodeProto, helper, numpy_helper

from benchmarks.operands import Operands
from benchmarks.problems import Conv, LayerNorm, Matmul, Pool, Problem, Unary
from benchmarks.timing import sample

OPSET = helper.make_opsetid("", 20)
IR_VERSION = 9
REORDERS = ("ReorderInput", "ReorderOutput")
OPERATORS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "gelu": "Gelu",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "max_pool2d": "MaxPool",
    "avg_pool2d": "AveragePool",
}


@dataclass
class SessionForm:
    """Each turn has a new session: a profile can be read only once, and an idle session's threads spin."""

    start: Callable[[Path | None], tuple[onnxruntime.InferenceSession, onnxruntime.IOBinding]]
    profiled: bool

    def run(self) -> np.ndarray:
        session, binding = self.start(None)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    def samples(self, seconds: float) -> list[float]:
        with TemporaryDirectory() as folder:
            session, binding = self.start(Path(folder, "profile") if self.profiled else None)
            wall_clock = sample(partial(session.run_with_iobinding, binding), seconds)
            return _kernel_times(Path(session.end_profiling()))[1:] if self.profiled else wall_clock


def forms(problem: Problem, operands: Operands, threads: int) -> dict[str, SessionForm]:
    nodes, constants = _graph(problem)
    inputs = {name: array for name, array in operands.items() if name not in constants}
    element = helper.np_dtype_to_tensor_dtype(np.dtype(problem.dtype))
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info(name, element, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info("out", element, None)],
        [numpy_helper.from_array(operands[name], name) for name in constants],
    )
    model = helper.make_model(graph, opset_imports=[OPSET], ir_version=IR_VERSION).SerializeToString()
    start = partial(_start, model, inputs, threads)
    ways = {"profiler": SessionForm(start, profiled=True)}
    if not isinstance(problem, Conv | Pool):
        # With no reorders to leave out, a whole call can cost less than the profiler adds.
        ways["wall clock"] = SessionForm(start, profiled=False)
    return ways


def _graph(problem: Problem) -> tuple[list[NodeProto], list[str]]:
    """The nodes, and the names of the operands that are constants."""
    names = list(problem.operand_shapes)
    node = partial(helper.make_node, inputs=names, outputs=["out"])
    match problem:
        case Conv():
            (top, bottom), (left, right) = problem.edges
            conv = node(
                "Conv",
                strides=[problem.stride] * 2,
                pads=[top, left, bottom, right],
                dilations=[problem.dilation] * 2,
                group=problem.groups,
            )
            return [conv], names[1:]
        case Pool():
            pool = node(
                OPERATORS[problem.op],
                kernel_shape=[problem.size] * 2,
                strides=[problem.stride] * 2,
                pads=[problem.padding] * 4,
                count_include_pad=1 if problem.op == "avg_pool2d" else None,
            )
            return [pool], []
        case Unary():
            return [node(OPERATORS[problem.op])], []
        case LayerNorm():
            return [node("LayerNormalization")], names[1:]
        case Matmul():
            product = node("Gemm", transB=1) if problem.transpose_b else node("MatMul")
            return [product], ["b"] if problem.constant_b else []
    raise NotImplementedError(problem)


def _start(
    model: bytes, inputs: Operands, threads: int, profile: Path | None
) -> tuple[onnxruntime.InferenceSession, onnxruntime.IOBinding]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    # The first run allocates the result, and later ones write into it.
    binding.bind_output("out")
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("out", binding.get_outputs()[0])
    return session, binding


def _kernel_times(profile: Path) -> list[float]:
    """Seconds in each run, without the reorders that a whole network would do only at its ends."""
    runs, microseconds = [], 0
    for event in json.loads(profile.read_text()):
        if event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in REORDERS:
            microseconds += event["dur"]
        elif event["name"] == "model_run":
            runs.append(microseconds * 1e-6)
            microseconds = 0
    return runs
