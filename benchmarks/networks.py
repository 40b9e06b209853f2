"""Times whole networks beside a peer: compiled functions, and any ONNX files that are named.

Each turn is a new process, so no contender's threads spin during another's turn.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import sample, settled

TOKENS = 128
Forms = list[Callable[[], Any]]


def _feed(path: Path) -> dict[str, np.ndarray]:
    import numba_kernels as nk

    rng, feed = np.random.default_rng(0), {}
    for name, shape, dtype in nk.load_onnx(path).inputs:
        sizes = [
            size if isinstance(size, int) else TOKENS if axis else 1 for axis, size in enumerate(shape or ())
        ]
        feed[name] = np.ones(sizes, dtype) if dtype == np.int64 else rng.standard_normal(sizes).astype(dtype)
    return feed


def _onnx_forms(path: Path, ours: bool, threads: int) -> Forms:
    import onnxruntime

    import numba_kernels as nk

    feed, options = _feed(path), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = nk.load_onnx(path) if ours else onnxruntime.InferenceSession(path, options)
    return [lambda: model.run(None, feed)[0]]


def _attention_forms(ours: bool, threads: int) -> Forms:
    import numba_kernels as nk
    from benchmarks import attention

    weights = attention.attention_weights()
    x = np.random.default_rng(0).standard_normal((64, attention.TOKENS, 96), np.float32)
    if ours:
        block = nk.compile(attention.attention_block(weights))
        return [lambda: block(x)]
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    tensor = torch.from_numpy(x)
    return [lambda block=block: block(tensor) for block in attention.torch_attention_blocks(weights).values()]


def _notebook_resnet_forms(path: Path) -> Forms:
    import numba_kernels as nk
    from notebooks import resnet

    network, (x,) = nk.compile(resnet.build_resnet50(resnet.load_tensors())), _feed(path).values()
    return [lambda: network(x)]


def _turn(kind: str, path: Path, ours: bool, threads: int, seconds: float) -> tuple[float, np.ndarray]:
    if kind == "attention":
        forms = _attention_forms(ours, threads)
    else:
        forms = (
            _notebook_resnet_forms(path) if kind == "resnet" and ours else _onnx_forms(path, ours, threads)
        )
    results = [np.asarray(form()) for form in forms]
    return min(settled(sample(form, seconds)) for form in forms), results[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files, each against onnxruntime")
    parser.add_argument("--attention", action="store_true", help="a compiled Swin block, against PyTorch")
    parser.add_argument(
        "--resnet", type=Path, help="the notebook's ResNet-50, against onnxruntime on this export"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6)
    given = parser.parse_args()
    os.environ["NUMBA_NUM_THREADS"] = str(given.threads)
    from numba_kernels.runtime.host import cpu_name

    cases = [("onnx", path) for path in given.models]
    cases += [("attention", Path())] * given.attention + [("resnet", given.resnet)] * bool(given.resnet)
    print(f"{cpu_name()}, threads: {given.threads}")
    print(f"{'milliseconds':40}{'nk':>9}{'peer':>9}{'speed':>8}{'error':>9}")
    for kind, path in cases:
        best, results = {True: np.inf, False: np.inf}, {}
        for ours in (True, False) * given.rounds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, results[ours] = process.submit(
                    _turn, kind, path, ours, given.threads, given.seconds
                ).result()
            best[ours] = min(best[ours], seconds)
        error = np.abs(results[True] - results[False]).max() / np.abs(results[False]).max()
        times = f"{best[True] * 1e3:9.2f}{best[False] * 1e3:9.2f}{best[False] / best[True]:7.2f}x"
        print(f"{f'{kind} {path.name}':40}{times}{error:9.0e}", flush=True)
        if not error < 2e-4:
            raise SystemExit("the results differ")


if __name__ == "__main__":
    main()
