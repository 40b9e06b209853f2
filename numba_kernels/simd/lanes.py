"""Operations across the lanes of vectors."""

from collections.abc import Callable, Sequence

from numba_kernels.simd.convert import convert
from numba_kernels.simd.emit import call, machine
from numba_kernels.simd.vector import Vector, constant, from_scalars, index, ir_type


def lane_numbers(lanes: int) -> Vector:
    return Vector(ir_type("int32", lanes)(list(range(lanes))), "int32", lanes)


def first_lanes(count: Vector | int, lanes: int) -> Vector:
    """A mask of the lanes below `count`, which must be small."""
    return lane_numbers(lanes) < convert(index(count), "int32")


def join(vectors: Sequence[Vector]) -> Vector:
    """A power of two of equal vectors, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = join(vectors[: len(vectors) // 2]), join(vectors[len(vectors) // 2 :])
    return low.shuffled(range(2 * low.lanes), high)


def fold_to(vector: Vector, combine: Callable[[Vector, Vector], Vector], lanes: int) -> Vector:
    """Combine its halves until that many lanes are left. Both counts are powers of two."""
    while vector.lanes > lanes:
        half = vector.lanes // 2
        vector = combine(vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half)))
    return vector


def fold(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Combine all the lanes, of which there are a power of two, in a fixed order."""
    return fold_to(vector, combine, 1)[0]


def padded(scalars: Sequence[Vector], lanes: int) -> Vector:
    return from_scalars([*scalars, *[constant(0, scalars[0].dtype)] * (lanes - len(scalars))])


def permute(vector: Vector, order: Vector) -> Vector:
    """Lanes picked by run-time int32 numbers."""
    if machine().has("avx2") and (vector.dtype, vector.lanes) == ("uint32", 8):
        return vector.like(call("llvm.x86.avx2.permd", vector.ir.type, [vector.ir, order.ir]))
    return from_scalars([vector[order[lane]] for lane in range(order.lanes)])


def transpose_quads(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose each 4 x 4 square that four vectors hold side by side, which never crosses 128 bits."""

    def pick(a: Vector, b: Vector, order: tuple[int, ...]) -> Vector:
        lanes = [quad + i % 4 + i // 4 * a.lanes for quad in range(0, a.lanes, 4) for i in order]
        return a.shuffled(lanes, b)

    low = [pick(rows[i], rows[i + 1], (0, 4, 1, 5)) for i in (0, 2)]
    high = [pick(rows[i], rows[i + 1], (2, 6, 3, 7)) for i in (0, 2)]
    return [pick(a, b, order) for a, b in (low, high) for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
