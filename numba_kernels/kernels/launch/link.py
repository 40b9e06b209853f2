"""Makes a graph's step: it fills in a template for each group of equal nodes, and joins their launches."""

from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.share import NOWHERE, Launch, Place, tuple_item
from numba_kernels.kernels.launch.templates import ChoicesRecord
from numba_kernels.kernels.launch.wiring import LayoutRecord, NodeRecord, Wiring
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, invoke, pointer_at, routine
from numba_kernels.simd.pointer import Pointer
from shapes.operands import LINE_BYTES
from shapes.plan import RESULT, SCRATCH

_as_words, _as_choices, _as_step = cast_to("int64"), cast_to(ChoicesRecord), cast_to(StepRecord)
_as_wiring, _as_layout, _as_node = cast_to(Wiring), cast_to(LayoutRecord), cast_to(NodeRecord)
_as_launches, _as_places = cast_to(Launch), cast_to(Place)


@helper
def _fill_groups(wiring: Pointer, layout: Pointer, memory: Pointer) -> bool:
    numbers = _as_words(layout) + _as_choices(pointer_at(wiring.layout)).registers_at
    for i in range(len(wiring.groups)):
        choices, own = _as_choices(pointer_at(wiring.groups[i].choices)), memory + wiring.groups[i].memory_at
        for j in range(choices.inputs):
            own[choices.registers_at + j] = numbers[j]
        if invoke(wiring.fill, choices, own) < 0:
            return False
    return True


@helper
def _relocate(place: Pointer, wire: Pointer, node: Pointer, layout: Pointer) -> None:
    """From a buffer of the node's plan to one of the graph. A node's scratch follows the arena."""
    position = place.buffer - RESULT
    if place.buffer == SCRATCH:
        place.offset_bytes += layout.arena_bytes
    elif position >= wire.places:
        place.buffer = NOWHERE
        place.offset_bytes += node.packed[wire.member * node.packings + position - wire.places]
    elif position >= 0:
        outer = layout.places[wire.first_place + position]
        place.buffer = outer.buffer
        place.offset_bytes += outer.offset_bytes


@helper
def _join(wiring: Pointer, layout: Pointer, memory: Pointer) -> None:
    step, launches = _as_step(memory), _as_launches(memory + wiring.launches_at + 1)
    step[0], free = wiring.step, memory + wiring.places_at
    count = scratch_bytes = worker_bytes = workers_bytes = most_workers = 0
    for i in range(len(wiring.wires)):
        wire = wiring.wires[i]
        node = _as_node(memory + wiring.groups[wire.group].memory_at)
        scratch_bytes = max(scratch_bytes, node.scratch_bytes)
        for j in range(len(node.launches)):
            launches[count] = node.launches[j]
            launch, places = launches[count], _as_places(free + 1)
            free[0] = len(launch.places)
            for k in range(free[0]):
                places[k] = launch.places[k]
                _relocate(places[k], wire, node, layout)
            launch.number, launch.places, free = wire.number, places, _as_words(places + free[0])
            workers = min(launch.most_workers, step.pool.most_workers)
            worker_bytes = max(worker_bytes, launch.worker_bytes)
            workers_bytes = max(workers_bytes, launch.worker_bytes * workers)
            most_workers, count = max(most_workers, workers), count + 1
            step.cycles += launch.cycles
    memory[wiring.launches_at], step.launches = count, launches
    step.shared_bytes = layout.arena_bytes + scratch_bytes + LINE_BYTES * step.reports
    step.scratch_bytes = step.shared_bytes + workers_bytes
    step.serial_scratch_bytes = step.shared_bytes + worker_bytes
    if most_workers < 2:
        step.parallel_loop = 0


def build() -> Routine:
    def link(unused: Pointer, arrays: Pointer) -> int:
        """Takes the wiring, the filled layout and the step's memory. Gives 0 if a group has no template."""
        wiring, layout = _as_wiring(tuple_item(arrays, 0)), _as_layout(tuple_item(arrays, 1))
        memory = _as_words(tuple_item(arrays, 2))
        is_complete = _fill_groups(wiring, layout, memory)
        if is_complete:
            _join(wiring, layout, memory)
        return invoke(wiring.step.system.make_int, 1 if is_complete else 0)

    return routine(link)
