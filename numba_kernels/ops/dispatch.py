"""The way of a call: take the arrays in, look up the step for their shapes, and run it."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from numba_kernels.kernels.program import Extent
from numba_kernels.kernels.step import Step
from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.out import clean_out, may_overlap_itself, unwrapped
from numba_kernels.ops.weights import Weights
from numba_kernels.runtime.host import host_target
from numba_kernels.runtime.memory import aligned_empty
from shapes.plan import FIRST_INPUT, RESULT, Plan, make_plan
from shapes.target import Target
from shapes.view import View

Options = dict[str, Any] | None
_MOST_STEPS = 2048
# Below this, aligning a result costs more than it saves.
_ALIGNED_FROM_BYTES = 16384

OPERATORS: dict[str, "Operator"] = {}
steps: dict[tuple[Any, ...], "Prepared"] = {}
_forced_target: Target | None = None


def current_target() -> Target:
    return _forced_target or host_target()


@contextmanager
def using(target: Target) -> Iterator[None]:
    """Plan for another machine, in every thread. This is for tests and benchmarks."""
    global _forced_target
    previous, _forced_target = _forced_target, target
    steps.clear()
    try:
        yield
    finally:
        _forced_target = previous
        steps.clear()


class Trait(Flag):
    """What graph passes may assume of an operator."""

    NONE = 0
    ELEMENTWISE = auto()
    """It takes any layout, and gives a blocked result if an operand is blocked."""
    BINARY = auto()
    """It takes an `activation`."""
    ACTIVATION = auto()
    """It can be the `activation` of another."""
    EPILOGUE = auto()
    """Its operands are x, weight, bias and residual, and it takes an `activation`."""
    WINDOW = auto()
    """It slides over an image, and can give either layout."""
    REDUCTION = auto()
    COPY = auto()
    BFLOAT16 = auto()
    """A graph may lower it to bfloat16."""


class Deferred(ABC):
    """An operand that takes over the calls that it is passed to, so that they run nothing."""

    @abstractmethod
    def take_over(
        self, operator: "Operator", operands: tuple[Any, ...], out: Any, options: Options
    ) -> Any: ...

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError


class Prepared:
    """A plan bound to code, for operands of one set of shapes, strides and types."""

    def __init__(self, plan: Plan, inputs: list[View | None]) -> None:
        result = plan.result
        self.dtype, self.shape = intake.numpy_type(result.dtype), result.storage().shape
        self.channels = result.shape[1] if result.blocked else None
        self.small = not result.blocked and prod(self.shape) * result.item_bytes < _ALIGNED_FROM_BYTES
        self.packings = [(p.buffer - FIRST_INPUT, p.name, p.program) for p in plan.packings]

        def coincides(view: View) -> bool:
            same_form = (view.shape, view.item_bytes, view.blocked) == (
                result.shape,
                result.item_bytes,
                result.blocked,
            )
            return (
                same_form and view.broadcast_to(view.shape).strides == result.broadcast_to(view.shape).strides
            )

        extents = [
            Extent(FIRST_INPUT + i, *view.extent_bytes(), plan.may_overwrite(i) and coincides(view))
            for i, view in enumerate(inputs)
            if view and view.size and result.size
        ]
        self.step = Step(plan.program, Extent(RESULT, *result.extent_bytes()), extents)

    def allocate(self) -> ndarray:
        return np.empty(self.shape, self.dtype) if self.small else aligned_empty(self.shape, self.dtype)


@dataclass(frozen=True, eq=False)
class Operator:
    """One entry of the operator table.

    `take_in(name, *operands)` returns clean operands. It must hand clean ones back unchanged, since a call
    that matches an earlier one skips it.
    """

    name: str
    planner: Callable[..., None]
    take_in: Callable[..., tuple[Any, ...]]
    fixed: dict[str, Any] = field(default_factory=dict)
    """Arguments of the planner that the caller has no say in."""
    variant: str = ""
    traits: Trait = Trait.NONE

    def __post_init__(self) -> None:
        OPERATORS[self.name + self.variant] = self

    def __call__(
        self, operands: tuple[Any, ...], out: Any, options: Options = None, clean: bool = False
    ) -> Any:
        try:
            # Pickling tells 1 from 1.0 and True, and [] from (), which equality does not.
            key: list[Any] = [self, pickle.dumps(options) if options else None]
        except (pickle.PicklingError, TypeError, AttributeError):
            key = [self, object()]
        buffers = []
        for operand in (out, *operands):
            kind = type(operand)
            if kind is ndarray:
                key += operand.shape, operand.strides, operand.dtype
            elif kind is Blocked:
                key += "blocked", operand._shape, operand._data.dtype
                operand = operand._data
            elif kind is Weights:
                key.append(operand.key)
                operand = operand.array
            elif operand is None:
                key.append(None)
            else:
                return self._take_in_and_call(operands, out, options)
            buffers.append(operand)
        prepared = steps.get(signature := tuple(key))
        if prepared is None:
            if not clean:
                return self._take_in_and_call(operands, out, options)
            prepared = self._prepare(signature, operands, out, options)
        if out is None:
            buffers[0] = out = prepared.allocate()
            if prepared.channels is not None:
                out = Blocked._wrap(out, prepared.channels)
        elif not buffers[0].flags.writeable:
            raise ValueError(f"{self.name}: out is read-only.")
        for position, name, program in prepared.packings:
            buffers.append(operands[position].packed(name, program))
        if prepared.step.run(buffers):
            return self._call_through_copy(operands, out, options)
        return out

    def plan(self, operands: tuple[Any, ...], out: Any, options: Options) -> Plan:
        """For clean operands."""
        views = [intake.view_of(self.name, operand) for operand in operands]
        return self.plan_views(views, intake.view_of(self.name, out), options, current_target())

    def plan_views(
        self,
        views: Sequence[View | None],
        out: View | None,
        options: Options,
        target: Target,
        only_result: bool = False,
    ) -> Plan:
        return make_plan(
            self.name,
            self.planner,
            target,
            *views,
            out=out,
            only_result=only_result,
            **self.fixed,
            **(options or {}),
        )

    def _take_in_and_call(self, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        if isinstance(out, tuple):
            out = unwrapped(self.name, out)
        for operand in operands:
            if isinstance(operand, Deferred):
                return operand.take_over(self, operands, out, options)
        operands, target = self.take_in(self.name, *operands), clean_out(self.name, out)
        if isinstance(target, ndarray) and (
            not intake.has_whole_strides(target) or may_overlap_itself(target)
        ):
            self.plan(operands, target, options)
            self._call_through_copy(operands, target, options)
            return out
        result = self(operands, target, options, clean=True)
        return result if out is None else out

    def _call_through_copy(self, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        result = self(operands, None, options)
        np.copyto(*((out._data, result._data) if isinstance(out, Blocked) else (out, result)))
        return out

    def _prepare(
        self, signature: tuple[Any, ...], operands: tuple[Any, ...], out: Any, options: Options
    ) -> Prepared:
        inputs = [intake.view_of(self.name, operand) for operand in operands]
        prepared = steps[signature] = Prepared(self.plan(operands, out, options), inputs)
        if len(steps) > _MOST_STEPS:
            # Another thread may be evicting too.
            with suppress(KeyError, RuntimeError, StopIteration):
                del steps[next(iter(steps))]
        return prepared


def arrays(op: str, *operands: Any) -> tuple[Any, ...]:
    """The intake of operators that have no side operand."""
    return tuple(intake.as_operand(op, "x", operand) for operand in operands)
