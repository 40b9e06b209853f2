"""Runs a whole graph as one step, which is linked for each set of sizes from the templates of its nodes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.arena import lay_out
from numba_kernels.graph.groups import Group
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.lock import ProcessLock
from numba_kernels.graph.schedule import Schedule
from numba_kernels.kernels.launch import wiring
from numba_kernels.kernels.launch.encoding import Encoded, word_count, word_of
from numba_kernels.kernels.launch.methods import builtin
from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.share import NOWHERE, Launch, Place
from numba_kernels.kernels.launch.step import Faults, Step, step_record
from numba_kernels.kernels.launch.templates import Choices, Template
from numba_kernels.kernels.registry import code_for
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.intake import numpy_type
from numba_kernels.runtime.memory import ALIGNED_FROM_BYTES, new_result
from shapes.plan import SCRATCH, Program, spec
from shapes.symbolic.scope import Scope
from shapes.symbolic.size import fixed
from shapes.view import Shape, View


@dataclass(frozen=True, slots=True)
class Linked:
    """A graph's step for one set of sizes. Its buffers are the scratch, the results and then the inputs.

    A call borrows its scratch and allocates its results, so calls share nothing that is written.
    """

    step: Step
    results: list[tuple[Shape, np.dtype, int | None]]
    """The stored shape and type of each, and its channels if it is blocked."""
    owners: tuple["Executable", np.ndarray]
    """They keep alive what the step points to: the constants, and the wiring's tables."""

    def buffers_for(self, inputs: Sequence[np.ndarray | Blocked]) -> list[np.ndarray]:
        """All but the scratch. The inputs must have the graph's shapes and types, and strides."""
        results = [
            np.empty(shape, dtype)
            if channels is None and prod(shape) * dtype.itemsize < ALIGNED_FROM_BYTES
            else new_result(shape, dtype)
            for shape, dtype, channels in self.results
        ]
        return [*results, *[x._data if type(x) is Blocked else x for x in inputs]]  # type: ignore[list-item]

    def __call__(self, inputs: Sequence[np.ndarray | Blocked]) -> list[Any]:
        self.step.run(arrays := self.buffers_for(inputs))
        results = zip(arrays, self.results, strict=False)
        return [a if channels is None else Blocked._wrap(a, channels) for a, (_, _, channels) in results]


@dataclass(frozen=True)
class _Wired:
    """The wiring for the templates so far. It holds them, since its words have only their addresses."""

    words: np.ndarray
    memory_words: int
    faults: Faults
    choices: list[Choices[None]]


def _buffer_places(schedule: Schedule) -> tuple[dict[int, tuple[int, int]], int]:
    """For each of the schedule's buffers, one of the step's and an offset; and the bytes of the arena."""
    buffers = schedule.buffers
    outside = [view.buffer for view in schedule.results] + [i for i, b in enumerate(buffers) if b.is_input]
    places, lifetimes = {buffer: (1 + slot, 0) for slot, buffer in enumerate(outside)}, {}
    for i, buffer in enumerate(buffers):
        if buffer.constant:
            places[i] = NOWHERE, buffer.constant.array.ctypes.data
        elif i not in places:
            lifetimes[i] = buffer.first, buffer.last, buffer.view.storage().size * buffer.view.item_bytes
    offsets, arena_bytes = lay_out(lifetimes)
    return places | {buffer: (SCRATCH, offset) for buffer, offset in offsets.items()}, arena_bytes


class Executable:
    """It serves all the inputs of `scope` that pass its guards. Without one, the graph's sizes are fixed."""

    def __init__(self, graph: Graph, scope: Scope | None = None) -> None:
        scope, self._lock = scope or Scope(), ProcessLock()
        self.graph, self.schedule = graph, Schedule(graph)
        buffer_places, self.arena_bytes = _buffer_places(self.schedule)

        def place(view: View | None) -> Place:
            if view is None:
                return Place()
            buffer, offset = buffer_places[view.buffer]
            return Place(buffer, scope.own(offset + view.offset_bytes))

        numbers: dict[Hashable, int] = {}
        self._groups: list[Group] = []
        self._wires: list[wiring.Wire] = []
        places: list[Place] = []
        for number, call in enumerate(self.schedule.calls):
            group = numbers.setdefault((call.operator, call.request.key, call.overwrites), len(numbers))
            if group == len(self._groups):
                self._groups.append(Group(call, scope))
            members = self._groups[group].members
            self._wires.append(wiring.Wire(number, group, len(members), len(places), 1 + len(call.inputs)))
            members.append([self.schedule.buffers[v.buffer].constant if v else None for v in call.inputs])
            places += map(place, (call.out, *call.inputs))
        stored = [view.storage().shape for view in self.schedule.results]
        ends = pairwise(accumulate(map(len, stored), initial=0))
        self._results = [
            (slice(*next(ends)), numpy_type(view.dtype), fixed(view.shape[1]) if view.blocked else None)
            for view in self.schedule.results
        ]
        sizes = tuple(scope.own(size) for shape in stored for size in shape)
        layout = Encoded(wiring.LayoutRecord(scope.own(self.arena_bytes), tuple(places), sizes))
        self._sizes_at = layout.table_at(word_of(wiring.LayoutRecord, "result_sizes"))
        self._layout = Choices([Template(scope, layout, None)])
        self._allowed = [(size.low, size.high) for size in scope.inputs]
        self._ranges = [(size.value, size.value) for size in scope.inputs]
        """The same for the numbers that have been seen to vary. Templates take the others as fixed."""
        self._wired: _Wired | None = None

    def compile_siblings(self) -> None:
        for call in self.schedule.calls:
            for sibling in call.plan.siblings:
                code_for(sibling)

    def _wire(self, wires: Sequence[wiring.Wire]) -> _Wired:
        groups = [self._groups[wire.group] for wire in wires]
        faults = {wire.number: group.fault for wire, group in zip(wires, groups, strict=True) if group.fault}
        step = step_record(Program(), joins_phases=True, parallel=any(group.is_parallel for group in groups))
        choices = [group.choices for group in self._groups if group.choices]
        *starts, launches_at = accumulate(
            (own.memory_words for own in choices), initial=word_count(StepRecord)
        )
        launches = sum(group.most_launches for group in groups)
        places_at = launches_at + 1 + launches * word_count(Launch)
        record = wiring.Wiring(
            step=replace(step, reports=bool(faults)),
            fill=code_for(spec("launch.fill")),
            layout=self._layout.address,
            groups=tuple(map(wiring.Group, (own.address for own in choices), starts)),
            wires=tuple(wires),
            launches_at=launches_at,
            places_at=places_at,
        )
        words = places_at + launches + sum(group.most_places for group in groups) * word_count(Place)
        return _Wired(Encoded(record).placed(), words, faults, choices)

    def _add_templates(self, numbers: Sequence[Any]) -> _Wired:
        for i, number in enumerate(numbers):
            if not self._ranges[i][0] <= number <= self._ranges[i][1]:
                self._ranges[i] = self._allowed[i]
        for group in self._groups:
            if not (group.choices and group.choices.filled(numbers)):
                group.add_template(numbers, self._ranges)
        self._wired = self._wire(self._wires)
        return self._wired

    def _link(self, wired: _Wired, layout: np.ndarray) -> Linked | None:
        memory = np.empty(wired.memory_words, np.int64)
        if not builtin("launch.link")(wired.words, layout, memory):
            return None
        sizes = layout[self._sizes_at].tolist()
        results = [(tuple(sizes[own]), dtype, channels) for own, dtype, channels in self._results]
        return Linked(Step(memory, wired.faults), results, (self, wired.words))

    def linked(self, numbers: Sequence[Any] = ()) -> Linked | None:
        """None if the graph is not for these numbers."""
        if not (found := self._layout.filled(numbers)):
            return None
        if (wired := self._wired) and (linked := self._link(wired, found[0])):
            return linked
        with self._lock.here():
            linked = self._link(self._add_templates(numbers), found[0])
        assert linked, "a template must serve the sizes that it was made for"
        return linked

    def linked_calls(self) -> list[Linked]:
        """A step for each call alone, of a graph of fixed sizes. They can share one set of buffers."""
        whole, found = self.linked(), self._layout.filled(())
        assert whole and found
        return list(filter(None, (self._link(self._wire([wire]), found[0]) for wire in self._wires)))

    def __call__(self, inputs: Sequence[np.ndarray | Blocked]) -> list[Any]:
        """For a graph of fixed sizes."""
        linked = self.linked()
        assert linked
        return linked(inputs)
