"""How each contender runs a whole network, at its best settings. Each imports only its own library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.attention_weights import attention_weights

Feed = dict[str, np.ndarray]
Forms = list[Callable[[], Any]]
"""The fastest counts."""


def our_model(path: Path, feed: Feed, threads: int) -> Forms:
    import numba_kernels as nk

    model = nk.load_onnx(path)
    return [lambda: model.run(None, feed)[0]]


def _symbol_sizes(path: Path, feed: Feed) -> dict[str, int]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ports = onnxruntime.InferenceSession(path, options).get_inputs()
    pairs = {pair for port in ports for pair in zip(port.shape, feed[port.name].shape, strict=False)}
    symbols = [symbol for symbol, _ in pairs]
    return {symbol: size for symbol, size in pairs if isinstance(symbol, str) and symbols.count(symbol) == 1}


def onnxruntime_model(path: Path, feed: Feed, threads: int) -> Forms:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The sizes of the file's symbols, which let it fold shapes and plan its memory.
    for symbol, size in _symbol_sizes(path, feed).items():
        options.add_free_dimension_override_by_name(symbol, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [lambda: session.run(None, feed)[0]]


def openvino_model(path: Path, feed: Feed, threads: int) -> Forms:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: openvino.PartialShape(array.shape) for name, array in feed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return [lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]]


def our_resnet(path: Path, feed: Feed, threads: int) -> Forms:
    import numba_kernels as nk
    from notebooks import resnet

    network = nk.compile(resnet.build_resnet50(resnet.load_tensors()))
    return [lambda: network(*feed.values())]


def our_attention(path: Path, feed: Feed, threads: int) -> Forms:
    import numba_kernels as nk
    from benchmarks.attention import attention_block

    block = nk.compile(attention_block(attention_weights()))
    return [lambda: block(feed["x"])]


def torch_attention(path: Path, feed: Feed, threads: int) -> Forms:
    import torch

    from benchmarks.torch_attention import torch_attention_blocks

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, blocks = torch.from_numpy(feed["x"]), torch_attention_blocks(attention_weights())
    return [lambda block=block: block(x) for block in blocks.values()]
