"""Broadcast patterns that nobody tuned for."""

from collections.abc import Iterator
from math import prod
from random import Random

from benchmarks.problems import Binary, Shape

OUTPUTS = 1_000_000
AXIS_SIZES = (2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 49, 64, 100, 144, 257, 1000)


def random_broadcasts(count: int, seed: int) -> list[Binary]:
    """Distinct adds of rank 2 to 6, each with an axis broadcast and within 10% of a million outputs."""
    patterns: list[Binary] = []
    candidates = _candidates(Random(seed))
    while len(patterns) < count:
        if (pattern := next(candidates)) not in patterns:
            patterns.append(pattern)
    return patterns


def _candidates(random: Random) -> Iterator[Binary]:
    while True:
        sizes = _result_sizes(random, rank=random.randint(2, 6))
        owners = random.choices(("x", "y", "xy"), k=len(sizes))
        if set(owners) != {"xy"}:
            yield Binary("add", _operand("x", sizes, owners), _operand("y", sizes, owners))


def _result_sizes(random: Random, rank: int) -> list[int]:
    while True:
        sizes = random.choices(AXIS_SIZES, k=rank - 1)
        remaining = round(OUTPUTS / prod(sizes))
        sizes.insert(random.randrange(rank), remaining)
        if remaining > 1 and abs(prod(sizes) - OUTPUTS) <= OUTPUTS / 10:
            return sizes


def _operand(name: str, sizes: list[int], owners: list[str]) -> Shape:
    shape = tuple(size if name in owner else 1 for size, owner in zip(sizes, owners, strict=True))
    # Without its leading 1s, so that ranks differ too.
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape
