"""What both kernels share: a task's queries, and the softmax that follows the highest score so far."""

import math
from dataclasses import dataclass

from numba_kernels.kernels.cursor import part_size, turn_of
from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import repeat
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_least, at_most, where
from shapes.attention.job import AttentionKind


@dataclass
class Task:
    """It has `heads` times `queries` queries, the latter varying fastest."""

    heads: int
    queries: int
    first_sees: int
    """The count of keys that its first query sees, before any mask. It can be negative, or past the end."""
    last_sees: int
    """The same for its last query, within the keys."""


new_task = on_stack(Task)


@codegen
def locate(task: Pointer, job: Pointer, cursor: Pointer) -> None:
    last = job.tasks.table_length() - 1
    part, keys = turn_of(cursor, last), job.keys.size
    task.heads, task.queries = part_size(job.heads, turn_of(cursor, last - 1)), part_size(job.queries, part)
    task.first_sees = keys - job.causal * (job.queries.size - 1 - part * job.queries.chunk)
    task.last_sees = at_most(at_least(task.first_sees + task.queries - 1, 0), keys)


def scale_in_place(start: Pointer, count: Vector, factor: Vector, lanes: int) -> None:
    """`count` is whole vectors."""
    for turn in repeat(count // lanes):
        (start + turn * lanes).store((start + turn * lanes).load(lanes) * factor)


def masked(kind: AttentionKind, scores: Vector, mask: Vector) -> Vector:
    """A staged mask of bools holds 0 and 1."""
    return scores + mask if kind.mask == "added" else where(mask.differs(0), scores, -math.inf)


def origin_of(peak: Vector) -> Vector:
    """What is taken from the scores. Until a key is seen the peak is -inf, which would give NaN."""
    return where(peak.equals(-math.inf), 0.0, peak)


def normalised(job: Pointer, sums: Vector, total: Vector) -> Vector:
    blind = where(job.zeroes_nans.differs(0), sums, convert(job.blind, sums.dtype))
    return where(total.equals(0), blind, sums * (1.0 / total))
