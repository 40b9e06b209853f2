"""The rules of the functions that move data without arithmetic."""

from collections.abc import Sequence
from math import prod
from typing import Any

from shapes import options
from shapes.broadcast import check_broadcasts_to
from shapes.errors import ShapeError
from shapes.symbolic.size import fixed
from shapes.view import Shape

_MOST_PIECES = 2**20


def _with_free_size(op: str, name: str, value: Any) -> Shape:
    sizes = options.integers(op, name, value)
    if sizes.count(-1) > 1 or any(size < -1 for size in sizes):
        raise ShapeError(f"{op}: {name} {sizes} may have one -1, and no other negative size.")
    return sizes


def reshape(shape: Shape, wanted: Any) -> Shape:
    sizes = _with_free_size("reshape", "shape", wanted)
    known = prod(size for size in sizes if size != -1)
    result = tuple(prod(shape) // known if size == -1 and known else size for size in sizes)
    if -1 in result or prod(result) != prod(shape):
        raise ShapeError(f"reshape: the {prod(shape)} elements of shape {shape} do not fill shape {sizes}.")
    return result


def expand(shape: Shape, wanted: Any) -> Shape:
    sizes = options.integers("expand", "shape", wanted)
    new = len(sizes) - len(shape)
    result = tuple(shape[i - new] if size == -1 and i >= new >= 0 else size for i, size in enumerate(sizes))
    if new >= 0 and any(size < 0 for size in result):
        raise ShapeError(f"expand: in {sizes}, only an axis that x {shape} already has may be -1.")
    check_broadcasts_to("expand", "x", shape, result)
    return result


def squeeze(shape: Shape, axis: Any) -> Shape:
    if axis is None or (isinstance(axis, list) and not axis):
        return tuple(size for size in shape if size != 1)
    axes = options.axis_indices("squeeze", axis, shape)
    for index in axes:
        if shape[index] != 1:
            raise ShapeError(f"squeeze: axis {index} of shape {shape} has size {shape[index]}, not 1.")
    return tuple(size for index, size in enumerate(shape) if index not in axes)


def transpose_axes(shape: Shape, axes: Any) -> Shape:
    if axes is None:
        return tuple(reversed(range(len(shape))))
    order = options.axis_indices("transpose", axes, shape)
    if len(order) != len(shape):
        raise ShapeError(f"transpose: axes {axes} must name each of the {len(shape)} axes of shape {shape}.")
    return order


def _first(op: str, shapes: Sequence[Shape]) -> Shape:
    if not shapes:
        raise ShapeError(f"{op}: needs at least one array.")
    return shapes[0]


def stack(shapes: Sequence[Shape], axis: Any) -> tuple[Shape, int]:
    """The result's shape, and the new axis."""
    first = _first("stack", shapes)
    for number, shape in enumerate(shapes):
        if shape != first:
            raise ShapeError(f"stack: array {number} has shape {shape}, but array 0 has shape {first}.")
    index = options.axis_index("stack", axis, first, new_axes=1)
    return (*first[:index], len(shapes), *first[index:]), index


def concatenate(shapes: Sequence[Shape], axis: Any) -> tuple[Shape, int]:
    """The result's shape, and the axis. With an axis of None the arrays are flattened."""
    first = _first("concatenate", shapes)
    if axis is None:
        return (sum(map(prod, shapes)),), 0
    if () in shapes:
        raise ShapeError("concatenate: a 0-D array has no axis to join along; use stack.")
    index = options.axis_index("concatenate", axis, first)
    for number, shape in enumerate(shapes):
        if (
            len(shape) != len(first)
            or shape[:index] + shape[index + 1 :] != first[:index] + first[index + 1 :]
        ):
            raise ShapeError(
                f"concatenate: array {number} has shape {shape} and array 0 has shape {first}, "
                f"but they may differ only along axis {index}."
            )
    return (*first[:index], sum(shape[index] for shape in shapes), *first[index + 1 :]), index


def split_sizes(shape: Shape, count: Any, axis: Any, sizes: Any) -> tuple[Shape, int]:
    """The length of each piece, and the axis."""
    if options.is_sequence(count):
        raise TypeError("split: count must be one integer. For pieces of given lengths, pass sizes=[...].")
    if (count is None) == (sizes is None):
        raise TypeError("split: pass either count or sizes=, and not both.")
    if not shape:
        raise ShapeError("split: a 0-D array has no axis to split.")
    index = options.axis_index("split", axis, shape)
    where = f"the {shape[index]} elements along axis {index} of shape {shape}"
    if sizes is None:
        count = fixed(options.integer("split", "count", count))
        if count < 1 or shape[index] % count:
            raise ShapeError(f"split: {count} does not divide {where}. For unequal pieces, pass sizes=.")
        if count > max(shape[index], _MOST_PIECES):
            raise ShapeError(f"split: {count} empty pieces are past the limit of {_MOST_PIECES}.")
        return (shape[index] // count,) * count, index
    given = _with_free_size("split", "sizes", sizes)
    rest = shape[index] - sum(size for size in given if size != -1)
    if rest < 0 or (rest and -1 not in given):
        raise ShapeError(f"split: sizes {given} do not add up to {where}.")
    return tuple(rest if size == -1 else size for size in given), index
