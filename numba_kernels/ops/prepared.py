"""Plans that are bound to code, and the cache in which calls look them up."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from numba_kernels.kernels.launch.encoding import Encoded, word_of
from numba_kernels.kernels.launch.record import Extent, StepRecord
from numba_kernels.kernels.launch.step import Faults, Step, faults_of, step_record
from numba_kernels.ops import intake
from numba_kernels.ops.hopeful import HopefulStep, without_fallback
from numba_kernels.runtime.memory import ALIGNED_FROM_BYTES, new_result
from shapes.plan import FIRST_INPUT, RESULT, Plan, Program
from shapes.symbolic.size import fixed
from shapes.view import View

_MOST_STEPS = 2048


class Outline(NamedTuple):
    """What Python needs to know of a plan's record, and is the same for all the sizes that it serves."""

    dtype: np.dtype
    shape_at: slice
    channels: int | None
    """Of a blocked result."""
    small: bool
    packings: list[tuple[int, str, Program]]
    faults: Faults
    is_exact: bool = True
    """False if a plan for just one set of sizes might be faster."""


def _coincide(view: View, result: View) -> bool:
    if (view.shape, view.item_bytes, view.blocked) != (result.shape, result.item_bytes, result.blocked):
        return False
    return view.broadcast_to(view.shape).strides == result.broadcast_to(view.shape).strides


def encoded(plan: Plan, inputs: Sequence[View | None]) -> tuple[Encoded, Outline]:
    result, stored = plan.result, plan.result.storage()
    extents = [
        Extent(FIRST_INPUT + i, *view.extent_bytes(), plan.may_overwrite(i) and _coincide(view, result))
        for i, view in enumerate(inputs)
        if view and view.size and result.size
    ]
    record = Encoded(step_record(plan.program, Extent(RESULT, *result.extent_bytes()), extents, stored.shape))
    return record, Outline(
        dtype=intake.numpy_type(result.dtype),
        shape_at=record.table_at(word_of(StepRecord, "shape")),
        channels=fixed(result.shape[1]) if result.blocked else None,
        small=not result.blocked and stored.size * result.item_bytes < ALIGNED_FROM_BYTES,
        packings=[(p.buffer - FIRST_INPUT, p.name, p.program) for p in plan.packings],
        faults=faults_of(plan.program),
    )


class Prepared:
    """A plan bound to code, for operands of one set of shapes, strides and types."""

    __slots__ = ("channels", "dtype", "packings", "shape", "small", "step")

    def __init__(self, words: ndarray, outline: Outline) -> None:
        self.dtype, shape_at, self.channels, self.small, self.packings, faults, _ = outline
        self.shape, self.step = tuple(words[shape_at].tolist()), Step(words, faults)

    def allocate(self) -> ndarray:
        return np.empty(self.shape, self.dtype) if self.small else new_result(self.shape, self.dtype)


def prepared_alone(plan: Plan, inputs: Sequence[View | None]) -> Prepared:
    """For a plan of fixed sizes."""
    record, outline = encoded((hopeful := without_fallback(plan)) or plan, inputs)
    prepared = Prepared(words := record.placed(), outline)
    if hopeful:
        prepared.step = HopefulStep(
            words, outline.faults, lambda: Step(encoded(plan, inputs)[0].placed(), faults_of(plan.program))
        )
    return prepared


steps: OrderedDict[Hashable, Prepared] = OrderedDict()


def remember(known: OrderedDict[Any, Any], key: Hashable, value: Any, most: int = _MOST_STEPS) -> Any:
    known[key] = value
    if len(known) > most:
        # Another thread may be evicting too.
        with suppress(KeyError, RuntimeError):
            known.popitem(last=False)
    return value
