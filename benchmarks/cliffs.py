"""Reductions, softmax, products and arithmetic on shapes and strides that nobody tuned for, beside NumPy."""

import argparse
from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import prod
from random import Random
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.networks import host_cpu, in_own_process
from benchmarks.process import Process, on_threads
from benchmarks.timing import sample, settled

ELEMENTS = 1_000_000
SIZES = 1, 2, 3, 4, 5, 6, 8, 12, 17, 31, 64, 100, 257, 1000
_calls: list[Callable[[], Any]] = []


class Operand(NamedTuple):
    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    """Of its axes in memory, outermost first."""
    steps: tuple[int, ...] = ()
    dtype: str = "float32"

    def made(self) -> np.ndarray:
        order, steps = self.order or range(len(self.shape)), self.steps or [1] * len(self.shape)
        stored = np.random.default_rng(0).random([self.shape[i] * abs(steps[i]) for i in order], self.dtype)
        return stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]

    def __str__(self) -> str:
        array = self.made()
        return f"{self.shape} by {tuple(own // array.itemsize for own in array.strides)} {self.dtype}"


class Case(NamedTuple):
    op: str
    operands: tuple[Operand, ...]
    axis: int = -1


KNOWN = [
    Case("multiply", (Operand((1000, 1000), (1, 0)),) * 2),
    Case("matmul", (Operand((1, 2, 255866), (0, 2, 1)), Operand((1, 255866, 1)))),
    Case("matmul", (Operand((1, 169671)), Operand((169671, 4)))),
    Case("matmul", (Operand((114, 1, 2008), (1, 2, 0)), Operand((114, 2008, 1)))),
    *(Case("matmul", (Operand((20000, n, n), dtype="float64"),) * 2) for n in (5, 6)),
    Case("matmul", (Operand((20000, 6, 6)), Operand((20000, 6, 1)))),
    Case("matmul", (Operand((256, 20000), (1, 0)), Operand((20000, 256)))),
    Case("max", (Operand((3, 154466, 4), (2, 1, 0)),)),
    Case("sum", (Operand((512, 2048), steps=(1, -1)),)),
    *(Case("softmax", (Operand((500_000, n)),)) for n in (1, 2)),
]


def _scrambled(random: Random, shape: list[int]) -> Operand:
    order = random.sample(range(len(shape)), len(shape)) if random.random() < 0.6 else range(len(shape))
    return Operand(tuple(shape), tuple(order), tuple(random.choices((1, -1, 2), (8, 1, 1), k=len(shape))))


def random_case(random: Random) -> Case:
    op = random.choice(("sum", "max", "softmax", "matmul", "matmul"))
    sizes = random.choices(SIZES, k=3 if op == "matmul" else random.randint(1, 3))
    if prod(sizes) > ELEMENTS:
        return random_case(random)
    sizes.insert(random.randrange(len(sizes) + 1), ELEMENTS // prod(sizes))
    if op != "matmul":
        return Case(op, (_scrambled(random, sizes),), random.randrange(len(sizes)))
    batch, rows, depth, columns = sizes
    return Case(op, (_scrambled(random, [batch, rows, depth]), _scrambled(random, [batch, depth, columns])))


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _prepare(case: Case, is_ours: bool) -> tuple[np.ndarray, str]:
    arguments: list[Any] = [own.made() for own in case.operands] + [case.axis] * (len(case.operands) == 1)
    function, kernel = _softmax if case.op == "softmax" else getattr(np, case.op), ""
    if is_ours:
        import numba_kernels as nk

        kernel = nk.explain(function := getattr(nk, case.op), *arguments).kernel
    _calls[:] = [partial(function, *arguments)]
    return _calls[0](), kernel


def _measure() -> float:
    return settled(sample(_calls[0], 0.01))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shown-from", type=float, default=1.5, help="times NumPy's time (default: 1.5)")
    options = parser.parse_args()
    random, ratios = Random(options.seed), []
    print(f"{in_own_process(host_cpu)}, one thread. Our time over NumPy's:")
    with (
        closing(Process(on_threads(1, is_ours=True))) as ours,
        closing(Process(on_threads(1, is_ours=False))) as theirs,
    ):
        for case in (*KNOWN, *(random_case(random) for _ in range(options.count))):
            (result, kernel), (expected, _) = (
                ours.turn(_prepare, case, True),
                theirs.turn(_prepare, case, False),
            )
            np.testing.assert_allclose(result, expected, rtol=2e-3)
            ratios.append(ratio := median(ours.turn(_measure) / theirs.turn(_measure) for _ in range(5)))
            if ratio > options.shown_from or case in KNOWN:
                axis = f", axis {case.axis}" * (len(case.operands) == 1)
                print(
                    f"{ratio:6.2f}  {kernel:24}{case.op} of {' and '.join(map(str, case.operands))}{axis}",
                    flush=True,
                )
    over = f"{sum(own > 2 for own in ratios)} of {len(ratios)} over 2"
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}; {over}")


if __name__ == "__main__":
    main()
