"""Maps positions outside an axis to those inside, by the modes of `shapes/borders.py`."""

from dataclasses import dataclass

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import codegen, on_stack
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, where
from shapes.borders import CONSTANT, MIRROR, NEAREST, WRAP


@codegen
def folded(window: Pointer, position: Vector) -> Vector:
    """For padding that is no longer than its axis. A position among zeros stays outside."""
    size, border = window.size, window.border

    def beyond(edge: Vector | int, period: Vector) -> Vector:
        mapped = where(border.equals(MIRROR), 2 * edge - position, position + period)
        return where(border.equals(CONSTANT), position, where(border.equals(NEAREST), edge, mapped))

    return where(position < 0, beyond(0, size), where(position >= size, beyond(size - 1, -size), position))


@dataclass
class Stretch:
    """`count` positions that map to `source`, `source + slope` and so on."""

    source: int
    slope: int
    count: int
    is_inside: bool


new_stretch = on_stack(Stretch)


@helper
def find_stretch(stretch: Pointer, border: int, size: int, position: int, most: int) -> None:
    """The longest that starts at a position, however far outside. A constant maps as `NEAREST` does."""
    source, slope, count = position, 1, size - position
    stretch.is_inside = 0 <= position < size
    if not stretch.is_inside and (border <= NEAREST or size == 1):
        source, slope, count = 0 if position < 0 else size - 1, 0, -position if position < 0 else most
    elif not stretch.is_inside:
        period = size if border == WRAP else 2 * size - 2 * (border == MIRROR)
        source = position % period
        count = size - source
        if count <= 0:
            source, slope, count = period - source - (border != MIRROR), -1, period - source
    stretch.source, stretch.slope, stretch.count = source, slope, min(count, most)
