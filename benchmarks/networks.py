"""Time whole networks beside whichever peers are installed, and report each one's peak memory."""

import argparse
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks import runtimes
from benchmarks.process import Process, on_threads
from benchmarks.runtimes import Feed, Forms
from benchmarks.timing import sample, settled

TOKENS, TOLERANCE = 128, 2e-4
Loaders = dict[str, Callable[[Path, Feed, int], Forms]]
PEERS: Loaders = {"onnxruntime": runtimes.onnxruntime_model, "openvino": runtimes.openvino_model}


def main() -> None:
    options, speeds = parse_options(), []
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    for path in options.models:
        saved = path.with_suffix(".npz")
        feed = dict(np.load(saved)) if saved.exists() else in_own_process(random_feed, path, options.batch)
        speeds.append(compare(path.name, path, feed, {"nk": runtimes.our_model, **PEERS}, options))
    if path := options.resnet:
        feed = in_own_process(random_feed, path, options.batch)
        compare("compiled ResNet-50", path, feed, {"nk": runtimes.our_resnet, **PEERS}, options)
    if options.attention:
        feed = {"x": np.random.default_rng(0).standard_normal((64, 49, 96), np.float32)}
        loaders: Loaders = {"nk": runtimes.our_attention, "torch": runtimes.torch_attention}
        compare("compiled attention", Path(), feed, loaders, options)
    if len(speeds) > 1:
        print(f"\nagainst the faster peer: geomean {geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.networks", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files; NAME.npz beside one has its inputs")
    parser.add_argument(
        "--tolerance", type=float, default=TOLERANCE, help="of the largest result (default: 2e-4)"
    )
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


def compare(title: str, path: Path, feed: Feed, loaders: Loaders, options: argparse.Namespace) -> float:
    """Our speed against the faster peer. A peer that cannot run the file is named, and left out."""
    processes, results = {}, {}
    with ExitStack() as stack:
        for name in (name for name in loaders if name == "nk" or find_spec(name)):
            process = stack.enter_context(closing(Process(on_threads(options.threads, is_ours=name == "nk"))))
            try:
                results[name] = process.turn(_load, loaders[name], path, feed, options.threads)
                processes[name] = process
            except RuntimeError as error:
                if name == "nk":
                    raise
                print(f"\n{name} cannot run {title}: {' '.join(str(error).split())[-160:]}")
        rounds = [
            {name: process.turn(_measure, options.seconds) for name, process in processes.items()}
            for _ in range(options.rounds)
        ]
        peaks = {name: process.turn(peak_bytes) for name, process in processes.items()}
    print(f"\n{title:28}{'ms':>9}{'peak MiB':>10}{'speed':>8}{'error':>8}")
    speeds, errors = {}, {}
    for name in processes:
        against = ""
        if name != "nk":
            speeds[name] = median(times[name] / times["nk"] for times in rounds)
            errors[name] = _error(results["nk"], results[name])
            against = f"{speeds[name]:7.2f}x{errors[name]:8.0e}"
        time = median(times[name] for times in rounds)
        print(f"  {name:26}{time * 1e3:9.3f}{peaks[name] / 2**20:10.0f}{against}", flush=True)
    if errors and not min(errors.values()) < options.tolerance:
        raise SystemExit("The results differ.")
    return min(speeds.values(), default=1)


def _error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return np.abs(ours - theirs).max() / np.abs(theirs).max() if ours.shape == theirs.shape else np.inf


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
