"""Time whole networks beside whichever peers are installed, and report each one's peak memory."""

import argparse
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import runtimes
from benchmarks.process import Process, on_threads
from benchmarks.runtimes import Feed, Forms
from benchmarks.timing import sample, settled

TOKENS = 128
TOLERANCE = 2e-4
Loaders = dict[str, Callable[[Path, Feed, int], Forms]]
PEERS: Loaders = {"onnxruntime": runtimes.onnxruntime_model, "openvino": runtimes.openvino_model}


def main() -> None:
    options = parse_options()
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    for path in options.models:
        feed = in_own_process(random_feed, path, options.batch)
        compare(path.name, path, feed, {"nk": runtimes.our_model, **PEERS}, options)
    if path := options.resnet:
        feed = in_own_process(random_feed, path, options.batch)
        compare("compiled ResNet-50", path, feed, {"nk": runtimes.our_resnet, **PEERS}, options)
    if options.attention:
        feed = {"x": np.random.default_rng(0).standard_normal((64, 49, 96), np.float32)}
        loaders: Loaders = {"nk": runtimes.our_attention, "torch": runtimes.torch_attention}
        compare("compiled attention", Path(), feed, loaders, options)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.networks", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files")
    parser.add_argument("--attention", action="store_true", help="a compiled Swin block, against PyTorch")
    parser.add_argument("--resnet", type=Path, help="the notebook's ResNet-50; the peers run this export")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1, help="where a model leaves it open (default: 1)")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender (default: 9)")
    parser.add_argument("--seconds", type=float, default=0.3, help="length of a turn (default: 0.3)")
    return parser.parse_args()


def in_own_process(function: Callable[..., object], *arguments: object) -> Any:
    """A child's peak memory starts from its parent's, so this process imports no contender."""
    with closing(Process(on_threads(1, is_ours=True))) as process:
        return process.turn(function, *arguments)


def compare(title: str, path: Path, feed: Feed, loaders: Loaders, options: argparse.Namespace) -> None:
    names = [name for name in loaders if name == "nk" or find_spec(name)]
    with ExitStack() as stack:
        processes = {
            n: stack.enter_context(closing(Process(on_threads(options.threads, is_ours=n == "nk"))))
            for n in names
        }
        results = {n: p.turn(_load, loaders[n], path, feed, options.threads) for n, p in processes.items()}
        rounds = [
            {name: process.turn(_measure, options.seconds) for name, process in processes.items()}
            for _ in range(options.rounds)
        ]
        peaks = {name: process.turn(peak_bytes) for name, process in processes.items()}
    print(f"\n{title:28}{'ms':>9}{'peak MiB':>10}{'speed':>8}{'by round':>10}{'error':>8}")
    best = {name: min(times[name] for times in rounds) for name in names}
    for name in names:
        error = np.abs(results["nk"] - results[name]).max() / np.abs(results[name]).max()
        by_round = median(times[name] / times["nk"] for times in rounds)
        against = f"{best[name] / best['nk']:7.2f}x{by_round:9.2f}x{error:8.0e}" * (name != "nk")
        print(f"  {name:26}{best[name] * 1e3:9.2f}{peaks[name] / 2**20:10.0f}{against}", flush=True)
        if not error < TOLERANCE:
            raise SystemExit("The results differ.")


# The rest runs in other processes.
_forms: Forms = []


def host_cpu() -> str:
    from numba_kernels.runtime.host import cpu_name

    return cpu_name()


def random_feed(path: Path, batch: int) -> Feed:
    import numba_kernels as nk

    rng, feed = np.random.default_rng(0), {}
    for name, shape, dtype in nk.load_onnx(path).inputs:
        sizes = [s if isinstance(s, int) else TOKENS if axis else batch for axis, s in enumerate(shape or ())]
        feed[name] = np.ones(sizes, dtype) if dtype == np.int64 else rng.standard_normal(sizes).astype(dtype)
    return feed


def _load(loader: Callable[[Path, Feed, int], Forms], path: Path, feed: Feed, threads: int) -> np.ndarray:
    _forms[:] = loader(path, feed, threads)
    first, *_ = [np.array(form()) for form in _forms]
    return first


def _measure(seconds: float) -> float:
    return min(settled(sample(form, seconds)) for form in _forms)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    main()
