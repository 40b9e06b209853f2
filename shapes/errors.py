"""The error for shapes, and the limits past which a call is refused."""

from math import prod

MAX_RANK = 64
MAX_BYTES = 2**40
MAX_WINDOW_OPTION = 2**31 - 1


class ShapeError(ValueError):
    """The shapes or sizes of a call do not fit together."""

    __module__ = "shapes"


def check_size(op: str, what: str, shape: tuple[int, ...], item_bytes: int) -> None:
    """Refuse an array that is past the limits, before anything allocates it."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{op}: {what} would have {len(shape)} axes; the limit is {MAX_RANK}.")
    nominal_bytes = prod(size for size in shape if size) * item_bytes
    # An empty array takes no memory, but NumPy still multiplies out its other axes.
    if nominal_bytes > (2**62 if 0 in shape else MAX_BYTES):
        raise ShapeError(f"{op}: {what} of shape {shape} would be past the limit of 2**40 bytes (1 TiB).")
