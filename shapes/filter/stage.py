"""Lays out a worker's scratch, and lists the steps that move data through it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shapes.dtypes import ITEM_BYTES
from shapes.filter.job import ALWAYS, IN_STAGE, UNMAPPED, Copy, Place, Step, StepAxis, StepKind
from shapes.filter.sweeps import Reach
from shapes.integers import odd_multiple, round_up
from shapes.layout.matrix import copier
from shapes.operands import LINE_BYTES
from shapes.plan import Spec, spec
from shapes.view import Shape

Halos = Mapping[int, Reach]
"""For some axes, the window whose inputs must be there."""


@dataclass(frozen=True)
class Buffer:
    memory: int
    offset: int
    strides: Shape
    dtype: str
    span: int = 0
    """The elements that it takes."""

    def past(self, halos: Halos) -> "Buffer":
        """From where the box itself starts, along these axes."""
        skip = sum(reach.before * self.strides[axis] for axis, reach in halos.items())
        return Buffer(self.memory, self.offset + skip, self.strides, self.dtype)


@dataclass
class Stage:
    chunks: Shape
    kind: StepKind
    steps: list[Step] = field(default_factory=list)
    elements: int = 0
    table_words: int = 0

    @property
    def _line(self) -> int:
        return LINE_BYTES // ITEM_BYTES[self.kind.work]

    def room(self, count: int) -> int:
        start, self.elements = self.elements, self.elements + round_up(count, self._line)
        return start

    def table(self, words: int) -> int:
        start, self.table_words = self.table_words, self.table_words + words
        return start

    def buffer(self, halos: Halos, *, slabs: int = 0, lead: int = 0, memory: int = IN_STAGE) -> Buffer:
        """Rows start a cache line after `lead` elements, and may be read a vector past their end."""
        sizes = (chunk + (halos[i].taps - 1 if i in halos else 0) for i, chunk in enumerate(self.chunks))
        _, *middle, lanes, depth = sizes
        strides, span, shift = [depth, 1], (lanes + 1) * depth + 2 * self._line, -lead % self._line
        for size in (*middle[::-1], slabs or self.chunks[0]):
            # Odd numbers of cache lines keep rows out of the same cache sets.
            strides.insert(0, odd_multiple(span, self._line))
            span = strides[0] * size
        return Buffer(memory, self.room(span) + shift, tuple(strides), self.kind.work, span)

    def add(
        self,
        code: Spec,
        options: object,
        source: Buffer,
        destination: Buffer,
        extras: Mapping[int, int],
        *,
        mapped: Halos | None = None,
        rows_axis: int = -1,
        condition: int = ALWAYS,
    ) -> None:
        """It covers the box and the `extras`. Along `mapped` axes it knows where the array ends."""
        axes = []
        for i, strides in enumerate(zip(source.strides, destination.strides, strict=True)):
            before, border = mapped[i][2:] if mapped and i in mapped else (0, UNMAPPED)
            axes.append(StepAxis(extras.get(i, 0), before, border, *strides))
        start, end = (Place(buffer.memory, buffer.offset) for buffer in (source, destination))
        self.steps.append(Step(code, start, end, tuple(axes), options, rows_axis, condition))

    def copy(self, source: Buffer, destination: Buffer, halos: Halos, mapped: Halos | None = None) -> None:
        """A copy onto itself only fills the border."""
        work = self.kind.work
        options = Copy(copier(source.dtype, destination.dtype), copier(work, work), source == destination)
        self.add(spec("filter.copy"), options, source, destination, extras_of(halos), mapped=mapped)


def extras_of(halos: Halos) -> dict[int, int]:
    """The rolling axis has none, since the ring holds its halo."""
    return {axis: reach.taps - 1 for axis, reach in halos.items() if axis}
