"""Streams in which no shape comes twice, and how each contender serves them, importing only its library."""

from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feed = dict[str, np.ndarray]
Serve = Callable[[Any], Any]
Stream = Iterator[Any]
"""It yields each request, and is sent the answer."""

_RNG = np.random.default_rng(0)
_VALUES = _RNG.standard_normal(2**20, np.float32)
_ROW, _MATRIX, _FILTERS = (_RNG.standard_normal(s, np.float32) for s in (3, (64, 64), (16, 16, 3, 3)))


def _filled(shape: tuple[int, ...]) -> np.ndarray:
    return _VALUES[: prod(shape)].reshape(shape)


def _shuffled(items: Any) -> list[Any]:
    items = list(items)
    return [items[i] for i in np.random.default_rng(0).permutation(len(items))]


class Eager(NamedTuple):
    shape: Callable[[int], tuple[int, ...]]
    operands: tuple[np.ndarray, ...]
    calls: dict[str, Callable[..., Any]]
    """For each contender, a function of its module, x and the other operands."""
    sizes: range = range(100, 4000)

    def stream(self) -> Stream:
        return (_filled(self.shape(n)) for n in _shuffled(self.sizes))


def _numpy_softmax(np: Any, x: Any) -> Any:
    powers = x - x.max(-1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(-1, keepdims=True)
    return powers


def _everywhere(call: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(("nk", "numpy", "torch"), call)


EAGER = {
    "add": Eager(lambda n: (n, 3), (_ROW,), _everywhere(lambda module, x, row: module.add(x, row))),
    "matmul": Eager(lambda n: (n, 64), (_MATRIX,), _everywhere(lambda module, x, b: module.matmul(x, b))),
    "softmax": Eager(
        lambda n: (n, 64),
        (),
        _everywhere(lambda module, x: module.softmax(x, -1)) | {"numpy": _numpy_softmax},
    ),
    "conv": Eager(
        lambda n: (1, 16, 8, n),
        (_FILTERS,),
        dict.fromkeys(("nk", "torch"), lambda module, x, weight: module.conv2d(x, weight, padding=1)),
        range(100, 2000),
    ),
}


def eager_server(name: str, contender: str, threads: int) -> tuple[Serve, Callable[[Any], Any]]:
    """The second makes a request of an array, outside the timer."""
    module = __import__("numba_kernels" if contender == "nk" else contender)
    own: Callable[[Any], Any] = module.from_numpy if contender == "torch" else np.asarray
    if contender == "torch":
        module.set_num_threads(threads)
        module.set_grad_enabled(False)
    call, operands = EAGER[name].calls[contender], list(map(own, EAGER[name].operands))
    return lambda x: call(module, x, *operands), own


def model_server(path: Path, contender: str, threads: int) -> Serve:
    if contender == "nk":
        import numba_kernels as nk

        model = nk.load_onnx(path)
        return lambda feed: model.run(None, feed)
    if contender == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    # A decoder's results are its next inputs, so they cannot stay in the request's own memory.
    return lambda feed: request.infer(
        feed, share_inputs=True, share_outputs="position_ids" not in feed
    ).to_tuple()


Ports = dict[str, tuple[Any, ...]]
"""The declared shape of each of a model's inputs."""


def sentences(ports: Ports) -> Stream:
    for batch, length in _shuffled((batch, length) for batch in (1, 2, 3) for length in range(6, 65)):
        ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
        every = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        yield {name: every[name] for name in ports}


def text_lines(ports: Ports) -> Stream:
    (name,) = ports
    return ({name: np.tanh(_filled((1, 3, 48, width)))} for width in _shuffled(range(100, 221)))


def generation(ports: Ports) -> Stream:
    """Greedy, from a prompt of five tokens and an empty cache."""
    ids, seen = np.array([[464, 2068, 319, 262, 286]]), 0
    cache = {n: np.zeros((1, s[1], 0, s[3]), np.float32) for n, s in ports.items() if n.startswith("past")}
    for _ in range(240):
        positions = np.arange(seen, seen := seen + ids.size)[None]
        mask = np.ones((1, seen), np.int64)
        logits, *present = yield {
            "input_ids": ids,
            "attention_mask": mask,
            "position_ids": positions,
            **cache,
        }
        ids, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))


def stream_for(ports: Ports) -> tuple[Stream, int]:
    """And its length."""
    if "position_ids" in ports:
        return generation(ports), 240
    return (sentences(ports), 177) if "input_ids" in ports else (text_lines(ports), 121)
