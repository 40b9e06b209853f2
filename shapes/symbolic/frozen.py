"""Values that hold sizes, in a form that can be hashed with no guard, and opened with other numbers."""

from collections.abc import Callable, Hashable, Sequence
from io import BytesIO
from pickle import Pickler, Unpickler
from typing import Any, NamedTuple

from shapes.symbolic.operations import INPUT
from shapes.symbolic.scope import Scope
from shapes.symbolic.size import Size, varies


def _blank(position: int) -> Any:
    """Only its name is pickled. `thawed` puts a function of its own in its place."""
    raise NotImplementedError


class Frozen(NamedTuple):
    data: bytes
    """With a blank for each of the sizes."""
    sizes: list[Size]

    @property
    def key(self) -> Hashable:
        """It holds while the sizes live."""
        return self.data, *map(id, self.sizes)


def frozen(value: Any) -> Frozen:
    sizes: list[Size] = []

    def reduced(size: Size) -> tuple[Any, ...]:
        if not varies(size):
            return type(size.value), (size.value,)
        sizes.append(size)
        return _blank, (len(sizes) - 1,)

    pickler = Pickler(stream := BytesIO())
    # Without its memo, equal values give equal bytes whether or not they share their parts.
    pickler.dispatch_table, pickler.fast = {Size: reduced}, True
    pickler.dump(value)
    return Frozen(stream.getvalue(), sizes)


class _Opener(Unpickler):
    numbers: Sequence[Any]

    def find_class(self, module: str, name: str) -> Any:
        return self.numbers.__getitem__ if module == __name__ else super().find_class(module, name)


def thawed(data: bytes, numbers: Sequence[Any]) -> Any:
    opener = _Opener(BytesIO(data))
    opener.numbers = numbers
    return opener.load()


def translated(sizes: Sequence[Any], new_input: Callable[[int], Any], scope: Scope) -> list[Any]:
    """Sizes of another scope, computed anew in this one from what stands for their inputs."""
    done: dict[int, Any] = {}

    def known(number: Any) -> Any:
        return done[number.number] if type(number) is Size else number

    pending = [size for size in sizes if type(size) is Size]
    while pending:
        size = pending[-1]
        if missing := [o for o in size.operands if type(o) is Size and o.number not in done]:
            pending += missing
        elif size.operation == INPUT:
            done[pending.pop().number] = new_input(*size.operands)
        else:
            done[pending.pop().number] = scope.apply(size.operation, *map(known, size.operands))
    return [scope.own(known(size)) for size in sizes]
