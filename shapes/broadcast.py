"""Broadcasting rules: NumPy's, and Paddle's `axis`."""

from typing import Any

from shapes import options
from shapes.errors import MAX_RANK, ShapeError
from shapes.symbolic.size import fixed, varies
from shapes.view import Shape


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to, by NumPy's rule."""
    op = "broadcast_shapes"
    return broadcast(op, *(read_shape(op, shape) for shape in shapes))


def read_shape(op: str, shape: Any) -> Shape:
    sizes = options.integers(op, "shape", shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{op}: shape {sizes} has a negative size.")
    if len(sizes) > MAX_RANK:
        raise ShapeError(f"{op}: a shape has {len(sizes)} axes; the limit is {MAX_RANK}.")
    return sizes


def broadcast(op: str, *shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        size, *others = [s[axis] for s in shapes if len(s) >= -axis and s[axis] != 1] or [1]
        if any(other != size for other in others):
            first, second, *_ = sorted({size, *others})
            raise ShapeError(
                f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast: "
                f"axis {axis} has sizes {first} and {second}, and neither is 1."
            )
        result.append(next((other for other in others if not varies(other)), size))
    return tuple(result)


def check_broadcasts_to(op: str, name: str, shape: Shape, goal: Shape, goal_name: str = "the result") -> None:
    """For an operand that may repeat to fill `goal`, but not enlarge it."""
    start = f"{op}: {name} of shape {shape} does not broadcast to {goal_name}, of shape {goal}"
    if len(shape) > len(goal):
        raise ShapeError(f"{start}: it has more axes.")
    for axis in range(-len(shape), 0):
        if shape[axis] not in (1, goal[axis]):
            raise ShapeError(f"{start}: axis {axis} has size {shape[axis]}, not 1 or {goal[axis]}.")


def trailing_axes(op: str, x: Shape, y: Shape, axis: Any) -> int:
    """How many axes of size 1 follow the lower-rank shape when it starts at `axis` of the other."""
    if axis is None or (axis := fixed(options.integer(op, "axis", axis))) == -1:
        return 0
    spare = abs(len(x) - len(y))
    if not 0 <= axis <= spare:
        raise ShapeError(
            f"{op}: axis {axis} cannot align shapes {x} and {y}: the shorter may start at "
            f"axis 0 to {spare} of the longer. Leave axis out to align the last axes."
        )
    return spare - axis
