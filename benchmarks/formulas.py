"""Time NumPy formulas under `nk.compile`, beside whichever other compilers are installed."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.formula_cases import SUITES, Formula
from benchmarks.networks import host_cpu, in_own_process
from benchmarks.process import Process, on_threads
from benchmarks.timing import sample, settled

CONTENDERS = "nk", "numpy", "numexpr", "numba", "jax", "torch"
TOLERANCE = 1e-3


def forms(contender: str, formula: Formula, threads: int) -> list[Callable[[], Any]]:
    """The fastest counts. Each allocates its result."""
    arrays, function = formula.arrays(), formula.function
    library = import_module("numba_kernels" if contender == "nk" else contender)
    if contender == "nk":
        return [partial(library.compile(partial(function, np)), *arrays)]
    if contender == "numpy":
        return [partial(function, np, *arrays)]
    if contender == "numexpr":
        library.set_num_threads(threads)
        return [partial(library.evaluate, formula.numexpr, dict(zip("abcd", arrays, strict=False)))] * bool(
            formula.numexpr
        )
    if contender == "numba":
        loops = getattr(import_module("benchmarks.formula_loops"), function.__name__)
        compiled = (
            library.njit(loops, parallel=own, fastmath=True, error_model="numpy") for own in (True, False)
        )
        return [partial(own, *arrays) for own in compiled]
    if contender == "jax":
        library.config.update("jax_enable_x64", True)
        jitted, held = library.jit(partial(function, library.numpy)), list(map(library.device_put, arrays))
        return [lambda: jitted(*held).block_until_ready()]
    library.set_num_threads(threads)
    library.set_grad_enabled(False)
    return [partial(library.compile(function, dynamic=False), library, *map(library.from_numpy, arrays))]


def compare(name: str, formula: Formula, processes: dict[str, Process], options: argparse.Namespace) -> float:
    """Our speed against the fastest peer."""
    errors = {own: process.turn(_load, own, formula, options.threads) for own, process in processes.items()}
    if wrong := [own for own, error in errors.items() if error is not None and not error < TOLERANCE]:
        raise SystemExit(f"{name}: the results of {wrong} differ from NumPy's.")
    able = [own for own in processes if errors[own] is not None]
    rounds = [
        {own: processes[own].turn(_measure, options.seconds) for own in able} for _ in range(options.rounds)
    ]
    speed = min(median(times[own] / times["nk"] for times in rounds) for own in able[1:])
    cells = (
        f"{median(t[own] for t in rounds) * 1e3:10.3f}" if own in able else " " * 10 for own in processes
    )
    print(f"  {name:20}{''.join(cells)}{speed:9.2f}x", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.formulas", description=__doc__)
    parser.add_argument("--match", default="", help="only formulas whose name contains this")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender (default: 9)")
    parser.add_argument("--seconds", type=float, default=0.08, help="length of a turn (default: 0.08)")
    options = parser.parse_args()
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    with ExitStack() as stack:
        processes = {
            own: stack.enter_context(closing(Process(on_threads(options.threads, is_ours=own == "nk"))))
            for own in CONTENDERS
            if own == "nk" or find_spec(own)
        }
        for title, suite in SUITES.items():
            print(f"\n{title + ', ms':22}{''.join(f'{own:>10}' for own in processes)}{'speed':>10}")
            if speeds := [
                compare(*case, processes, options) for case in suite.items() if options.match in case[0]
            ]:
                print(f"  geometric mean {geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x")


# The rest runs in other processes.
_forms: list[Callable[[], Any]] = []


def _load(contender: str, formula: Formula, threads: int) -> float | None:
    """Its largest error, or None if it cannot take the formula."""
    _forms[:] = forms(contender, formula, threads)
    expected = formula.function(np, *formula.arrays())
    return max(
        (np.abs(np.asarray(form()) - expected).max() / np.abs(expected).max() for form in _forms),
        default=None,
    )


def _measure(seconds: float) -> float:
    return min(settled(sample(form, seconds)) for form in _forms)


if __name__ == "__main__":
    main()
