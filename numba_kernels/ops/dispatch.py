"""The table of operators, and the way of a call: take the arrays in, look up their step, and run it."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.out import clean_out, may_overlap_itself, unwrapped
from numba_kernels.ops.prepared import Prepared, remember, steps
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.weights import Weights
from shapes.plan import Plan, make_plan
from shapes.target import Target
from shapes.view import View

Options = dict[str, Any] | None

OPERATORS: dict[str, "Operator"] = {}


class Deferred(ABC):
    """An operand that takes over the calls that it is passed to, so that they run nothing."""

    @abstractmethod
    def take_over(
        self, operator: "Operator", operands: tuple[Any, ...], out: Any, options: Options
    ) -> Any: ...

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError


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
            inputs = [intake.view_of(self.name, operand) for operand in operands]
            prepared = remember(signature, Prepared(self.plan(operands, out, options), inputs))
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
            **{**self.fixed, **(options or {})},
        )

    def _take_in_and_call(self, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        if isinstance(out, tuple):
            out = unwrapped(self.name, out)
        for operand in operands:
            if isinstance(operand, Deferred):
                return operand.take_over(self, operands, out, options)
        operands, destination = self.take_in(self.name, *operands), clean_out(self.name, out)
        if isinstance(destination, ndarray) and (
            not intake.has_whole_strides(destination) or may_overlap_itself(destination)
        ):
            self.plan(operands, destination, options)
            self._call_through_copy(operands, destination, options)
            return out
        result = self(operands, destination, options, clean=True)
        return result if out is None else out

    def _call_through_copy(self, operands: tuple[Any, ...], out: Any, options: Options) -> Any:
        result = self(operands, None, options)
        np.copyto(*((out._data, result._data) if isinstance(out, Blocked) else (out, result)))
        return out
