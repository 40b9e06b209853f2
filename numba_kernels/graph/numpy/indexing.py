"""Reading and writing by index."""

from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.aliasing import Order
from numba_kernels.graph.numpy.operands import applied, axis_of, delivered, is_weak, lifted, positions
from numba_kernels.graph.protocol import refuse, traces
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import movement
from shapes import options
from shapes.movement import strided
from shapes.symbolic.size import Size, present


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice) or _is_integer(item)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _bound(bound: Any) -> Any:
    return bound.item() if type(bound) is Traced and bound.dtype.kind in "iu" else bound


def _view(x: Traced, items: list[Any]) -> Traced:
    items = [slice(*map(_bound, (i.start, i.stop, i.step))) if isinstance(i, slice) else i for i in items]
    spans, shape = strided.read_index(x.shape, tuple(items))
    return movement.reshape(x.take_over_move("slice", [x], None, {"to": spans}), shape)  # type: ignore[return-value]


def _items(index: Any) -> list[Any]:
    """Arrays are traced, or else NumPy's."""
    items = index if isinstance(index, tuple) else [index]
    arrays = [own if _is_basic(own) or type(own) is Traced else _as_array(own) for own in items]
    if any(not _is_basic(own) and own.dtype.kind not in "biu" for own in arrays):
        raise IndexError("only integers, slices, ..., None, and arrays of integers or bools are indices.")
    return arrays


def _as_array(item: Any) -> Any:
    if isinstance(item, list) and any(type(own) in (Traced, Size) for own in item):
        return lifted("indexing", item)
    return np.asarray(item, np.intp if isinstance(item, list) and not item else None)


def _with_every_axis(x: Traced, items: list[Any]) -> list[Any]:
    """An ellipsis stays, for no axes, since it still parts the arrays on its two sides."""
    used = sum(own.ndim if _is_mask(own) else own is not None and own is not ... for own in items)
    at = [i for i, own in enumerate(items) if own is ...] or [len(items)]
    if used > x.ndim or len(at) > 1:
        raise IndexError(f"an index has too many parts for shape {x.shape}.")
    return [*items[: at[0]], *[slice(None)] * (x.ndim - used), *items[at[0] :]]


def _is_mask(item: Any) -> bool:
    return not _is_basic(item) and item.dtype == bool


def _check_mask(mask: Any, shape: tuple[int, ...]) -> None:
    if mask.shape != shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit axes of sizes {shape[: mask.ndim]}.")


def _gathered(x: Traced, indices: Any, axis: int) -> Traced:
    indices = lifted("indexing", indices, np.int64)
    if indices.size and not x.shape[axis]:
        raise IndexError("an index is out of range for an axis of size 0.")
    return applied("gather", x, indices, axis=axis, label="indexing")


def _picked(x: Any, items: list[Any]) -> Traced:
    """NumPy's advanced indexing. The picked axes are joined into one, for one gather."""
    basic: list[Any] = []
    picks, spots = dict[int, Any](), list[int]()
    for spot, item in enumerate(_with_every_axis(x, items)):
        if _is_mask(item) and (type(item) is Traced or not item.ndim):
            refuse(
                "Reading by a mask, as x[x > 0] or x[mask] += 1 does,",
                "Its size would depend on the data: use np.where.",
            )
        if _is_mask(item):
            _check_mask(item, x.shape[sum(own is not None for own in basic) :])
        for own in item.nonzero() if _is_mask(item) else [item] * (item is not ...):
            if is_pick := _is_integer(own) or not _is_basic(own):
                picks[len(basic)], spots = own, [*spots, spot]
            basic.append(slice(None) if is_pick else own)
    x, first = _view(x, basic), min(picks) if spots[-1] - spots[0] < len(set(spots)) else 0
    sizes, moved = (
        [x.shape[axis] for axis in picks],
        np.moveaxis(x, list(picks), range(first, first + len(picks))),
    )
    flat, *others = picks.values()
    if others:
        # Each is checked against its own axis, and counted from its start.
        flat, *others = (
            _gathered(positions(n), own, 0) for n, own in zip(sizes, picks.values(), strict=True)
        )
    try:
        for size, own in zip(sizes[1:], others, strict=True):
            flat = flat * size + own
    except ValueError as error:
        raise IndexError(f"the index arrays do not broadcast: {error}") from None
    joined = moved.reshape((*moved.shape[:first], prod(sizes), *moved.shape[first + len(picks) :]))
    result = _gathered(joined, flat, first).as_result()
    result.place.memory.order = Order.UNKNOWN if result.ndim > 1 else Order.C
    return result


def _with_scalars_read(items: list[Any]) -> list[Any]:
    """A traced scalar indexes as an int does, and gives a view. Reading it cuts the graph."""
    return [
        own.item() if type(own) is Traced and own.is_scalar and own.dtype != bool else own for own in items
    ]


@traces("getitem")
def getitem(x: Traced, index: Any) -> Traced:
    items = _items(index)
    arrays = [own for own in items if not _is_basic(own)]
    is_element = len(items) == x.ndim == len(arrays) + sum(map(_is_integer, items))
    if all(type(own) is Traced and own.is_scalar for own in arrays) and not is_element:
        items = _with_scalars_read(items)
    if not all(map(_is_basic, items)):
        return _picked(lifted("indexing", x), items)
    part = _view(x, items)
    return part if part.shape or any(item is ... for item in items) else part.copied("indexing").as_result()


def _for_writing(x: Traced, value: Any, rank: int) -> Traced:
    is_cast_first = type(present(value)) is float and x.dtype.kind in "biu"
    source = lifted("assignment", value, x.dtype if is_weak(value) and not is_cast_first else None)
    while source.ndim > rank and source.shape[0] == 1:
        source = source[0, ...]
    return source


@traces("setitem")
def setitem(x: Traced, index: Any, value: Any) -> None:
    if x.is_scalar or x.blocked:
        raise TypeError("neither a NumPy scalar nor a Blocked can be assigned to.")
    items = _with_scalars_read(_items(index))
    if all(map(_is_basic, items)):
        part = _view(x, items)
        return current_tracer().write("assignment", part, _for_writing(x, value, part.ndim))
    items = [own for own in _with_every_axis(x, items) if own is not ...]
    (at, mask), *others = ((i, own) for i, own in enumerate(items) if not _is_basic(own))
    if others or not _is_mask(mask) or any(map(_is_integer, items)):
        refuse("Assignment by an array of indices", "Assign to slices, or by one mask.")
    part = _view(x, [*items[:at], *[slice(None)] * mask.ndim, *items[at + 1 :]])
    _check_mask(mask, part.shape[at:])
    after = part.ndim - at - mask.ndim
    if (source := _for_writing(x, value, after)).ndim > after:
        refuse("Assignment of an array by a mask", "Use np.where.")
    chosen = np.where(lifted("assignment", mask)[(..., *[None] * after)], source.astype(x.dtype), part)
    current_tracer().write("assignment", part, chosen)  # type: ignore[arg-type]


@traces(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = lifted("take", a)
    a, axis = (a.reshape(-1), 0) if axis is None or not a.ndim else (a, axis_of(axis, a.ndim))
    indices = lifted("take", _as_array(indices) if isinstance(indices, list) else indices)
    if indices.dtype.kind not in "biu":
        raise TypeError(f"np.take: indices must be integers, not {indices.dtype}.")
    if options.choice("np.take", "mode", mode, ("raise", "wrap", "clip")) != "raise":
        indices, size = indices.astype(np.int64), a.shape[axis]
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    return delivered("np.take", _gathered(a, indices, axis).as_result(), out)


@traces(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, indices = lifted("take_along_axis", arr), lifted("take_along_axis", indices)
    arr, axis = (arr.reshape(-1), 0) if axis is None else (arr, axis_of(axis, arr.ndim))
    if indices.ndim != arr.ndim:
        raise ValueError(
            f"np.take_along_axis: indices has {indices.ndim} axes, but the array has {arr.ndim}."
        )
    grids = (positions(size)[(..., *[None] * (arr.ndim - 1 - own))] for own, size in enumerate(arr.shape))
    return arr[tuple(indices if own == axis else grid for own, grid in enumerate(grids))]
