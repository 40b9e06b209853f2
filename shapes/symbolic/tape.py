"""A scope as a straight list of instructions, which checks a set of inputs and computes what follows."""

from collections.abc import Iterable
from struct import Struct
from typing import Any

from shapes.symbolic.operations import INPUT, LIMIT
from shapes.symbolic.scope import Scope
from shapes.symbolic.size import Size

INSTRUCTION = Struct("=4i2d")
"""The operation, the registers of up to three operands, and the range that its result must lie in."""
BOUND = Struct("=q2d")
"""The number of an input, and its range."""


def _limits(size: Size) -> tuple[float, float]:
    """A value past the limit is refused, so rounding never goes unseen."""
    return float(max(size.low, 1 - LIMIT)), float(min(size.high, LIMIT - 1))


class Tape:
    """The registers hold the inputs, then the result of each instruction, and then the `constants`.

    It has only what the guards and the `wanted` sizes need.
    """

    def __init__(self, scope: Scope, wanted: Iterable[Size]) -> None:
        live = {size.number for size in wanted} | {size.number for size in scope.sizes if size.is_guarded}
        for size in reversed(scope.sizes):
            if size.number in live:
                live.update(operand.number for operand in size.operands if type(operand) is Size)
        computed = [size for size in scope.sizes if size.number in live and size.operation != INPUT]
        self._registers = {size.number: i for i, size in enumerate((*scope.inputs, *computed))}
        self._constants: dict[float, int] = {}
        # The narrowest come first, so that most wrong inputs fail at once.
        used = [(number, size) for number, size in enumerate(scope.inputs) if size.number in live]
        bounded = sorted(used, key=lambda pair: pair[1].high - pair[1].low)
        self.bounds = b"".join(BOUND.pack(number, *_limits(size)) for number, size in bounded)
        self.instructions = b"".join(
            INSTRUCTION.pack(size.operation, *(*map(self.register, size.operands), 0, 0)[:3], *_limits(size))
            for size in computed
        )
        self.constants = tuple(self._constants)
        self.register_count = len(self._registers) + len(self.constants)

    def register(self, number: Any) -> int:
        if type(number) is Size:
            return self._registers[number.number]
        return len(self._registers) + self._constants.setdefault(float(number), len(self._constants))
