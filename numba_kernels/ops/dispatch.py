"""The table of operators, and the way of a call: take the arrays in, look up their step, and run it."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from numba_kernels.ops import intake
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.family import Family, Form, families
from numba_kernels.ops.out import clean_out, may_overlap_itself, unwrapped
from numba_kernels.ops.prepared import Prepared, prepared_alone, remember, steps
from numba_kernels.ops.targets import current_target
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.user_activation import traced_activation
from numba_kernels.ops.weights import Weights
from shapes.plan import Plan, make_plan
from shapes.symbolic.size import fixed
from shapes.target import Target
from shapes.view import View

Options = dict[str, Any] | None

OPERATORS: dict[str, "Operator"] = {}
_MOST_FAMILIES = 512
_PLAIN_PLANS = 2
"""A family's first shapes get no template, since a program with few shapes would never use one."""


class Deferred(ABC):
    """An operand that takes over the calls that it is passed to, so that they run nothing."""

    takes_sizes = True
    """A symbolic size leaves its operators to such an operand."""

    @abstractmethod
    def take_over(
        self, operator: "Operator", operands: tuple[Any, ...], out: Any, options: Options
    ) -> Any: ...

    def take_over_move(self, op: str, operands: list[Any], out: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError


def _stacked_if_deferred(operand: Any) -> Any:
    """NumPy would make one array of a list of them."""
    first = operand
    while type(first) in (list, tuple) and first:
        first = first[0]
    return (
        np.stack(list(map(_stacked_if_deferred, operand)))
        if first is not operand and isinstance(first, Deferred)
        else operand
    )


def _form_of(operand: intake.Operand | None) -> Form | None:
    if operand is None:
        return None
    shape = operand.shape if isinstance(operand, Weights) else None
    return Form(len(operand.shape), intake.dtype_of(operand), isinstance(operand, Blocked), shape)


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
        if options and callable(options.get("activation")):
            options = {**options, "activation": traced_activation(self.name, options["activation"])}
        key: list[Any] = [self, None]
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
        if options:
            try:
                # Pickling tells 1 from 1.0 and True, and [] from (), which equality does not.
                key[1] = pickle.dumps(options)
            except (pickle.PicklingError, TypeError, AttributeError):
                key[1] = object()
        signature = tuple(key)
        prepared = steps.get(signature) or self.prepare(signature, operands, out, options, clean)
        if prepared is None:
            return self._take_in_and_call(operands, out, options)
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

    def prepare(
        self, signature: tuple[Any, ...], operands: tuple[Any, ...], out: Any, options: Options, clean: bool
    ) -> Prepared | None:
        """For new sizes. None if the operands must be taken in first."""
        key: list[Any] = [self, signature[1]]
        numbers: tuple[int, ...] = ()
        for operand in (out, *operands):
            kind = type(operand)
            if kind is ndarray:
                key += operand.ndim, operand.dtype
                numbers += operand.shape + operand.strides
            elif kind is Blocked:
                key += "blocked", operand.ndim, operand._data.dtype
                numbers += operand._shape
            else:
                key.append(operand and operand.key)
        family = families.get(tuple(key))
        if not (found := family and family.choices and family.choices.filled(numbers)):
            if not clean:
                return None
            if family is None:
                # This also refuses bad options, before they are kept.
                prepared = self._plan_alone(operands, out, options)
                if type(signature[1]) is object:
                    return prepared
                family = self._family(operands, out, signature[1])
                remember(families, tuple(key), family, _MOST_FAMILIES).note(numbers)
                return remember(steps, signature, prepared)
            family.note(numbers)
            if family.misses <= _PLAIN_PLANS or not (template := family.template(numbers)):
                return remember(steps, signature, self._plan_alone(operands, out, options))
            found = family.add(template).filled(numbers)
        assert family and found
        prepared = Prepared(*found)
        if found[1].is_exact:
            return remember(steps, signature, prepared)
        if family.keeps_coming(numbers, prod(prepared.shape)):
            return remember(steps, signature, self._plan_alone(operands, out, options))
        return prepared

    def _plan_alone(self, operands: tuple[Any, ...], out: Any, options: Options) -> Prepared:
        inputs = [intake.view_of(self.name, operand) for operand in operands]
        return prepared_alone(self.plan(operands, out, options), inputs)

    def _family(self, operands: tuple[Any, ...], out: Any, pickled: bytes | None) -> Family:
        own = partial(
            self.plan_views, options=pickle.loads(pickled) if pickled else None, target=current_target()
        )
        return Family(self.name, [_form_of(operand) for operand in (out, *operands)], own)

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
        if any(type(operand) in (list, tuple) for operand in operands):
            operands = tuple(map(_stacked_if_deferred, operands))
        for operand in operands:
            if isinstance(operand, Deferred):
                return operand.take_over(self, operands, out, options)
        if isinstance(out, Deferred):
            return out.take_over(self, operands, out, options)
        operands, destination = self.take_in(self.name, *map(fixed, operands)), clean_out(self.name, out)
        if isinstance(destination, ndarray) and (
            not intake.has_whole_strides(destination)
            or may_overlap_itself(destination.shape, destination.strides, destination.itemsize)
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
