"""Runs a whole graph as one step: the phases of its nodes' plans, moved onto shared buffers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numba_kernels.graph.arena import lay_out
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.schedule import Call, Schedule
from numba_kernels.kernels.launch.step import Step
from numba_kernels.kernels.registry import code_for
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.intake import numpy_type
from numba_kernels.runtime.memory import aligned_empty
from shapes.plan import FIRST_INPUT, SCRATCH, Phase, Program
from shapes.view import View

Place = tuple[int, int]
"""A buffer of the step, and an offset in bytes."""


class Executable:
    """The step's buffers are the arena, the results, the inputs, and then constants, plain or packed.

    A call borrows an arena and allocates its results, so calls share nothing that is written.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.schedule = graph, Schedule(graph)
        buffers, calls, results = self.schedule.buffers, self.schedule.calls, self.schedule.results
        outside = [view.buffer for view in results] + [i for i, b in enumerate(buffers) if b.is_input]
        self._places: dict[int, Place] = {buffer: (1 + slot, 0) for slot, buffer in enumerate(outside)}
        self._first_constant = 1 + len(outside)
        self.constants: list[np.ndarray] = []
        lifetimes = {}
        for i, buffer in enumerate(buffers):
            if buffer.constant:
                self._places[i] = self._hold(buffer.constant.array)
            elif i not in self._places:
                lifetimes[i] = buffer.first, buffer.last, buffer.view.extent_bytes()[1]
        for i, call in enumerate(calls):
            lifetimes[len(buffers) + i] = i, i, call.plan.program.scratch_bytes
        offsets, self.arena_bytes = lay_out(lifetimes)
        self._places.update({buffer: (SCRATCH, offset) for buffer, offset in offsets.items()})
        self.phases = [self._phases(call, self._places[len(buffers) + i]) for i, call in enumerate(calls)]
        program = Program(tuple(phase for own in self.phases for phase in own), self.arena_bytes)
        self.step = Step(program, joins_phases=True)

    def _hold(self, array: np.ndarray) -> Place:
        self.constants.append(array)
        return self._first_constant + len(self.constants) - 1, 0

    def _place(self, view: View | None) -> Place:
        if view is None:
            return SCRATCH, 0
        buffer, offset = self._places[view.buffer]
        return buffer, offset + view.offset_bytes

    def _phases(self, call: Call, scratch: Place) -> list[Phase]:
        places = [scratch, self._place(call.out), *map(self._place, call.inputs)]
        for packing in call.plan.packings:
            source = call.inputs[packing.buffer - FIRST_INPUT]
            weights = source and self.schedule.buffers[source.buffer].constant
            assert weights
            places.append(self._hold(weights.packed(packing.name, packing.program)))

        def relocated(view: View) -> View:
            buffer, offset = places[view.buffer]
            return view.placed(buffer, offset + view.offset_bytes)

        return [
            replace(phase, operands=phase.operands.mapped(relocated)) for phase in call.plan.program.phases
        ]

    def compile_siblings(self) -> None:
        for call in self.schedule.calls:
            for sibling in call.plan.siblings:
                code_for(sibling)

    def buffers_for(self, inputs: Sequence[np.ndarray | Blocked]) -> list[np.ndarray]:
        """All but the arena. The inputs must have the graph's shapes and types, and be contiguous."""
        results = [
            aligned_empty(view.storage().shape, numpy_type(view.dtype)) for view in self.schedule.results
        ]
        return [*results, *(x._data if isinstance(x, Blocked) else x for x in inputs), *self.constants]

    def __call__(self, inputs: Sequence[np.ndarray | Blocked]) -> list[Any]:
        arrays = self.buffers_for(inputs)
        self.step.run(arrays)
        results = zip(arrays, self.schedule.results, strict=False)
        return [Blocked._wrap(array, view.shape[1]) if view.blocked else array for array, view in results]
