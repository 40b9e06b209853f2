"""Time loops that share the cores with NumPy, PyTorch or a busy process, with our threads on and off."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from statistics import median
from time import perf_counter

import numpy as np

import numba_kernels as nk
from benchmarks.process import Process
from numba_kernels.runtime.host import cpu_name

Call = Callable[[], object]
RNG = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def add(size: int) -> Call:
    x, out = normal(size), normal(size)
    return lambda: nk.add(x, x, out=out)


def linear(rows: int) -> Call:
    layer, x = nk.Linear(normal(768, 768)), normal(rows, 768)
    return lambda: layer(x)


def graph() -> Call:
    layers = [nk.Conv2d(normal(64, 64, 3, 3) / 24, padding=1, activation="relu") for _ in range(8)]
    x = normal(1, 64, 28, 28)

    @nk.compile
    def network(x: np.ndarray) -> np.ndarray:
        for layer in layers:
            x = layer(x, residual=x)
        return x

    return lambda: network(x)


def products(library: str, side: int, count: int = 1) -> Call:
    a = import_module(library).asarray(normal(side, side))
    return lambda: [a @ a for _ in range(count)]


OURS: dict[str, Callable[[], Call]] = {
    "add 2^16": lambda: add(2**16),
    "add 2^18": lambda: add(2**18),
    "Linear 128": lambda: linear(128),
    "Linear 1024": lambda: linear(1024),
    "graph": graph,
}
THEIRS: dict[str, Callable[[], Call]] = {
    "idle": lambda: lambda: None,
    "busy process": lambda: lambda: None,
    "numpy 256": lambda: products("numpy", 256),
    "numpy 256, 30 times": lambda: products("numpy", 256, 30),
    "numpy 1024": lambda: products("numpy", 1024),
    "torch 256": lambda: products("torch", 256),
    "torch 1024": lambda: products("torch", 1024),
}


@cache
def _loop(ours: str, theirs: str) -> tuple[Call, Call]:
    calls = THEIRS[theirs](), OURS[ours]()
    for call in calls:
        call()
    return calls


def _mean_seconds(ours: str, theirs: str, seconds: float) -> float:
    """Of every turn of the loop from the first on, since a median would hide the stalls."""
    other, own = _loop(ours, theirs)
    start, turns = perf_counter(), 0
    while (elapsed := perf_counter() - start) < seconds:
        other()
        own()
        turns += 1
    return elapsed / turns


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.neighbours", description=__doc__)
    parser.add_argument(
        "--match", default="", metavar="TEXT", help="only neighbours whose name contains this"
    )
    parser.add_argument("--rounds", type=int, default=5, help="paired turns (default: 5)")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a turn (default: 0.5)")
    parser.add_argument("--busy", type=int, default=1, help="how many busy processes (default: 1)")
    options = parser.parse_args()
    print(f"{cpu_name()}: a loop's time with no setting over its time with NUMBA_NUM_THREADS=1")
    print(f"{'':22}" + "".join(f"{name:>13}" for name in OURS))
    for theirs in THEIRS:
        if options.match not in theirs or (theirs.startswith("torch") and not find_spec("torch")):
            continue
        with (
            closing(Process({})) as on,
            closing(Process({"NUMBA_NUM_THREADS": "1"})) as off,
            busy_processes(options.busy * (theirs == "busy process")),
        ):
            print(f"{theirs:22}", end="")
            for ours in OURS:
                turn = _mean_seconds, ours, theirs, options.seconds
                ratio = median(on.turn(*turn) / off.turn(*turn) for _ in range(options.rounds))
                print(f"{ratio:12.2f}x", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
