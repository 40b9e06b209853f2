"""Takes tuples, lists and dicts of arrays apart, and puts them together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Nest(NamedTuple):
    """The containers around some leaves. None stands for a leaf."""

    kind: type
    keys: tuple[Any, ...] | None
    parts: tuple["Nest | None", ...]


def flattened(
    held: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] = lambda held: False
) -> Nest | None:
    """Its leaves are appended to `leaves`."""
    kind = type(held)
    if kind in (dict, OrderedDict):
        return Nest(kind, tuple(held), tuple(flattened(part, leaves) for part in held.values()))
    if issubclass(kind, tuple | list) and not is_leaf(held):
        plain = kind if hasattr(kind, "_make") else tuple if issubclass(kind, tuple) else list
        return Nest(plain, None, tuple(flattened(part, leaves) for part in held))
    leaves.append(held)
    return None


def rebuilt(nest: Nest | None, leaves: Iterator[Any]) -> Any:
    if nest is None:
        return next(leaves)
    parts = [next(leaves) if part is None else rebuilt(part, leaves) for part in nest.parts]
    if nest.keys is not None:
        return nest.kind(zip(nest.keys, parts, strict=True))
    return getattr(nest.kind, "_make", nest.kind)(parts)


def mapped(change: Callable[[Any], Any], held: Any) -> Any:
    nest = flattened(held, leaves := [])  # type: ignore[var-annotated]
    return rebuilt(nest, map(change, leaves))
