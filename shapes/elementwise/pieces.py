"""Tables that stage a run of a broadcast or strided operand with vector permutes."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

PIECE_LANES = 8
PIECE_FIELDS = PIECE_LANES + 2


@dataclass(frozen=True)
class Pieces:
    """Each piece loads `window` lanes, permutes them, and stores a whole vector over the next piece's place.

    A row of `table` holds, as int32: the permutation, the source offset and the target offset.
    """

    count: int = 0
    window: int = 0
    table: bytes = b""


@dataclass(frozen=True)
class ShortRun:
    """One that ends after `lanes`. It may read only the source offsets from `low` up to `high`."""

    lanes: int = 0
    low: int = 0
    high: int = 0


def _run_offsets(axes: Sequence[tuple[int, int]]) -> list[int]:
    """The offset of each element of a run, from (size, stride) of its axes."""
    offsets = [0]
    for size, stride in axes:
        offsets = [offset + turn * stride for offset in offsets for turn in range(size)]
    return offsets


@lru_cache(maxsize=64)
def cut_pieces(axes: tuple[tuple[int, int], ...]) -> Pieces:
    """Windows stay between the lowest and highest offset, so no load leaves the operand."""
    offsets = _run_offsets(axes)
    window = min(PIECE_LANES, max(offsets) - min(offsets) + 1)
    last_window = max(offsets) + 1 - window
    table = array("i")
    start = 0
    while start < len(offsets):
        members = offsets[start : start + PIECE_LANES]
        while max(members) - min(members) >= window:
            members = members[:-1]
        source = min(*members, last_window)
        table.extend([offset - source for offset in members] + [0] * (PIECE_LANES - len(members)))
        table.extend((source, start))
        start += len(members)
    return Pieces(len(table) // PIECE_FIELDS, window, table.tobytes())
