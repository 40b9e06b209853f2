"""The calls of a graph that differ only in their buffers. They share their plans, and so their templates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numba_kernels.graph.planning import plan_of, symbolic_plan
from numba_kernels.graph.schedule import Call
from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.step import launch_of
from numba_kernels.kernels.launch.templates import Choices, Template, joined
from numba_kernels.kernels.launch.wiring import NodeRecord
from numba_kernels.ops.family import MOST_TEMPLATES
from numba_kernels.ops.weights import Weights
from shapes.elementwise.map import emit_copy
from shapes.integers import round_up
from shapes.operands import LINE_BYTES
from shapes.plan import FIRST_INPUT, RESULT, SCRATCH, Draft, Fault, Plan, Program
from shapes.symbolic.frozen import translated
from shapes.symbolic.operations import Range
from shapes.symbolic.scope import Scope
from shapes.symbolic.size import varies
from shapes.view import View


def _through_scratch(plan: Plan) -> Program:
    """For a result that has been given the place of an input, by a plan for other sizes that allowed that."""
    start, draft = round_up(plan.program.scratch_bytes, LINE_BYTES), Draft(plan.op, plan.target)

    def moved(view: View) -> View:
        return view.placed(SCRATCH, start + view.offset_bytes) if view.buffer == RESULT else view

    emit_copy(draft, moved(plan.result).storage(), plan.result.storage())
    phases = (replace(phase, operands=phase.operands.mapped(moved)) for phase in plan.program.phases)
    return Program((*phases, *draft.program().phases), start + plan.result.extent_bytes()[1])


class Group:
    def __init__(self, call: Call, scope: Scope) -> None:
        self._operator, self._overwrites, self._target = call.operator, call.overwrites, call.target
        self._request, self._sizes = call.request.data, list(map(scope.own, call.request.sizes))
        self.members: list[Sequence[Weights | None]] = []
        """The constant inputs of each."""
        self.choices: Choices[None] | None = None
        self.fault: Fault | None = None
        self.is_parallel = False
        self.most_launches = self.most_places = 0
        self._packed: dict[tuple[Weights, str], np.ndarray] = {}

    def _plan(self, scope: Scope, ranges: Sequence[Range]) -> Plan:
        def new_input(number: int) -> Any:
            scope.inputs[number].narrow(*ranges[number])
            return scope.inputs[number]

        sizes = translated(self._sizes, new_input, scope)
        if not any(map(varies, sizes)):
            return plan_of(self._operator, self._request, tuple(sizes), self._target)
        return symbolic_plan(self._operator, self._request, sizes, self._target)

    def _packed_address(self, weights: Weights | None, name: str, program: Program) -> int:
        """A step may outlive its template, so the group keeps every form that it has used."""
        assert weights
        if (weights, name) not in self._packed:
            self._packed[weights, name] = weights.packed(name, program)
        return self._packed[weights, name].ctypes.data

    def add_template(self, numbers: Sequence[Any], ranges: Sequence[Range]) -> None:
        """For the graph's numbers, which are known to lie in these ranges."""
        scope = Scope()
        for number in numbers:
            scope.number(number)
        plan = self._plan(scope, ranges)
        is_safe = self._overwrites is None or plan.may_overwrite(self._overwrites) or not plan.program.phases
        program = plan.program if is_safe else _through_scratch(plan)
        launches = tuple(launch_of(0, phase) for phase in program.phases)
        packed = tuple(
            self._packed_address(member[packing.buffer - FIRST_INPUT], packing.name, packing.program)
            for member in self.members
            for packing in plan.packings
        )
        self.fault = next((phase.fault for phase in program.phases if phase.fault), self.fault)
        self.is_parallel |= any(phase.parallel for phase in program.phases)
        self.most_launches = max(self.most_launches, len(launches))
        self.most_places = max(self.most_places, sum(len(launch.places) for launch in launches))
        record = NodeRecord(launches, round_up(program.scratch_bytes, LINE_BYTES), len(plan.packings), packed)
        self.choices = joined(self.choices, Template(scope, Encoded(record), None), MOST_TEMPLATES)
