"""Lets a kernel that reads constant weights unpacked have them cleared of subnormals, as packed ones are."""

from dataclasses import replace

from shapes.plan import FIRST_INPUT, Packing, Plan, Program
from shapes.view import View


def reading_cleared(plan: Plan, inputs: int, factors: tuple[int, ...]) -> Plan:
    """The constant inputs at `factors` each get a packing of no phases, which keeps its layout."""
    read = {
        view.buffer
        for phase in plan.program.phases
        for view in phase.operands
        if view and view.buffer - FIRST_INPUT in factors
    }
    if not read:
        return plan
    moved = {buffer: FIRST_INPUT + inputs + len(plan.packings) + i for i, buffer in enumerate(sorted(read))}

    def redirected(view: View) -> View:
        return replace(view, buffer=moved.get(view.buffer, view.buffer))

    phases = (replace(phase, operands=phase.operands.mapped(redirected)) for phase in plan.program.phases)
    packings = *plan.packings, *(Packing(buffer, Program()) for buffer in moved)
    return replace(plan, program=replace(plan.program, phases=tuple(phases)), packings=packings)
