"""Runs a small network, checks each step against float64 NumPy, and times it beside float32 NumPy."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import numba_kernels as nk
from numba_kernels.runtime.compiler import compile_listeners
from numba_kernels.runtime.host import cpu_name

TOLERANCE = 5e-5
"""Of the largest output. This is the bound on Winograd, the least accurate kernel that may be chosen."""

_INPUT_SHAPE = (16, 32, 16, 16)
_TIMING_SECONDS = 0.25
_ROW = "{:<15}{:<24}{:>9}{:>12}{:>12}{:>10}"


@dataclass(frozen=True)
class Stage:
    """One step of the network, written twice. `with_numpy` computes in the type of its argument."""

    name: str
    with_nk: Callable[[np.ndarray], np.ndarray]
    explain: Callable[[np.ndarray], Any]
    with_numpy: Callable[[np.ndarray], np.ndarray]


def _numpy_convolution(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """3 x 3 with ReLU, as a product with the unrolled windows, so that BLAS does NumPy's arithmetic."""
    images, _, height, width = x.shape
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), axis=(2, 3))
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(images, -1, height * width)
    sums = weight.reshape(len(weight), -1) @ columns
    sums += bias[:, None]
    return np.maximum(sums, 0, out=sums).reshape(images, -1, height, width)


def _network(rng: np.random.Generator) -> list[Stage]:
    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * scale

    _, channels, height, width = _INPUT_SHAPE
    features = channels * height * width
    weight, bias = normal(channels, channels, 3, 3, scale=(9 * channels) ** -0.5), normal(channels)
    position = normal(height, width)
    head = normal(64, features, scale=features**-0.5)
    conv, linear = nk.Conv2d(weight, bias, padding=1, activation="relu"), nk.Linear(head)

    def flat(x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), features)

    return [
        Stage(
            "conv2d + relu", conv, partial(nk.explain, conv), lambda x: _numpy_convolution(x, weight, bias)
        ),
        Stage(
            "add",
            lambda x: nk.add(x, position),
            lambda x: nk.explain(nk.add, x, position),
            lambda x: x + position,
        ),
        Stage(
            "matmul",
            lambda x: linear(flat(x)),
            lambda x: nk.explain(linear, flat(x)),
            lambda x: flat(x) @ head.T,
        ),
    ]


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    """One line, which grows by a dot for each variant, and none if all of them are cached."""
    variants: list[str] = []

    def announce(variant: str) -> None:
        print("." if variants else "Compiling kernels, which later runs load from disk .", end="", flush=True)
        variants.append(variant)

    compile_listeners.append(announce)
    try:
        yield
    finally:
        compile_listeners.remove(announce)
        if variants:
            print()


def _error(result: np.ndarray, expected: np.ndarray) -> float:
    if result.shape != expected.shape:
        return np.inf
    return float(np.abs(result - expected).max() / np.abs(expected).max())


def _seconds(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> float:
    """The best of many calls: during the first ones, the other library's idle threads still spin."""
    samples: list[float] = []
    deadline = perf_counter() + _TIMING_SECONDS
    while len(samples) < 3 or perf_counter() < deadline:
        start = perf_counter()
        function(x)
        samples.append(perf_counter() - start)
    return min(samples)


def run() -> int:
    """The exit status: 0 if every step is right, else 1."""
    print(f"CPU: {cpu_name()}", flush=True)

    rng = np.random.default_rng(0)
    stages, x = _network(rng), rng.standard_normal(_INPUT_SHAPE, np.float32)
    rows, wrong = [], []
    with _announcing_compilation():
        for stage in stages:
            expected = stage.with_numpy(x.astype(np.float64))
            rows.append((stage, x, _error(stage.with_nk(x), expected)))
            # Going on from the reference keeps one wrong step from failing those after it.
            x = expected.astype(np.float32)

    print("\n" + _ROW.format("step", "kernel", "error", "best time", "NumPy", "speed-up"))
    for stage, x, error in rows:
        ours, theirs = _seconds(stage.with_nk, x), _seconds(stage.with_numpy, x)
        times = f"{ours * 1e3:.3f} ms", f"{theirs * 1e3:.3f} ms", f"{theirs / ours:.1f}x"
        print(_ROW.format(stage.name, stage.explain(x).kernel, f"{error:.1e}", *times), flush=True)
        # Written this way round, NaN fails too.
        if not error <= TOLERANCE:
            wrong.append(stage.name)

    bound = f"within {TOLERANCE:.0e} of float64 NumPy, relative to the largest output"
    if wrong:
        print(f"\nFAILED: {', '.join(wrong)}: not {bound}.", file=sys.stderr)
        return 1
    print(f"\nOK: every step is {bound}.")
    return 0
