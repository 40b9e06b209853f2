"""A tile's finished accumulators, on their way through the epilogue."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from numba_kernels.simd.flow import Variable, when
from numba_kernels.simd.pointer import Pointer, stack
from numba_kernels.simd.vector import Vector


class Sums:
    """A tile in registers, of which the first `height` rows count."""

    def __init__(self, vectors: Sequence[Sequence[Vector]], height: Vector | int) -> None:
        self.rows = [[Variable(vector) for vector in row] for row in vectors]
        self.height = height
        self.dtype, self.lanes = vectors[0][0].dtype, vectors[0][0].lanes
        self.columns = len(vectors[0]) * self.lanes

    def live(self) -> Iterator[tuple[int, int, Variable]]:
        """(row, first column, vector), each under a test that the row counts."""
        for r, row in enumerate(self.rows):
            with when(self.height > r) if r and isinstance(self.height, Vector) else nullcontext():
                for v, vector in enumerate(row):
                    yield r, v * self.lanes, vector

    def set(self, vectors: Sequence[Sequence[Vector]]) -> None:
        for variables, values in zip(self.rows, vectors, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.value = value

    def apply(self, formula: Callable[[Vector], Vector]) -> None:
        for row in self.rows:
            for vector in row:
                vector.value = formula(vector.value)

    def spill(self, memory: Pointer | None = None) -> Pointer:
        if memory is None:
            memory = stack(self.dtype, len(self.rows) * self.columns)
        for i, vector in enumerate(vector for row in self.rows for vector in row):
            (memory + i * self.lanes).store(vector.value)
        return memory

    def spill_live(self, memory: Pointer) -> None:
        for r, column, vector in self.live():
            (memory + (r * self.columns + column)).store(vector.value)

    def add_spilled(self, memory: Pointer) -> None:
        for r, column, vector in self.live():
            vector.value += (memory + (r * self.columns + column)).load(self.lanes)

    def reload(self, memory: Pointer) -> None:
        for i, vector in enumerate(vector for row in self.rows for vector in row):
            vector.value = (memory + i * self.lanes).load(self.lanes)
