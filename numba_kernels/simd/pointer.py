"""Typed pointers, which count elements, and pointers to records, whose fields are read by name."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin

from llvmlite import ir

from numba_kernels.simd.convert import convert
from numba_kernels.simd.emit import ADDRESS, I32, I64, builder, call, machine, suffix
from numba_kernels.simd.flow import Variable, opaque, when
from numba_kernels.simd.lanes import first_lanes
from numba_kernels.simd.value import Value, constant, index, ir_type
from shapes.dtypes import ITEM_BYTES
from shapes.plan import LINE_BYTES

BYTE = "uint8"
WORD_BYTES = 8
_SCALARS = {int: "int64", bool: "int64", float: "float64"}


@cache
def is_record(annotation: Any) -> bool:
    """Dataclasses nest in place. A field that may be a Spec holds the address of its code."""
    return is_dataclass(annotation) and annotation.__name__ != "Spec"  # type: ignore[union-attr]


@cache
def layout(record: Any) -> tuple[dict[str, tuple[int, Any]], int]:
    """The offset in bytes and the annotation of each field, and the size. Every field is whole words."""
    offsets, size = {}, 0
    for field in fields(record):
        annotation: Any = field.type
        offsets[field.name] = size, annotation
        size += layout(annotation)[1] if is_record(annotation) else WORD_BYTES
    return offsets, size


def _item_bytes(element: Any) -> int:
    if element is Pointer:
        return WORD_BYTES
    return ITEM_BYTES[element] if isinstance(element, str) else layout(element)[1]


class Pointer:
    """`element` is the name of a type, a record's dataclass, or Pointer itself.

    Numba code may add to a pointer, index it and use its fields. Traced code may also load and store vectors.
    """

    ir: Any
    element: Any

    def __init__(self, address: Any, element: Any = BYTE) -> None:
        self.__dict__.update(ir=address, element=element)

    def __add__(self, count: Any) -> "Pointer":
        if isinstance(count, int) and not count:
            return self
        if self.element in ITEM_BYTES:
            moved = builder().gep(self._as(ir_type(self.element)), [convert(index(count), "int64").ir])
        else:
            moved = builder().gep(self.ir, [(index(count) * _item_bytes(self.element)).ir])
        return Pointer(builder().bitcast(moved, ADDRESS), self.element)

    def __getitem__(self, position: Any) -> Any:
        item = self + position
        if self.element is Pointer:
            return Pointer(builder().load(item._as(ADDRESS)))
        return item.load() if isinstance(self.element, str) else item

    def __setitem__(self, position: Any, value: Any) -> None:
        item = self + position
        if self.element is Pointer:
            builder().store(value.ir, item._as(ADDRESS))
        elif isinstance(self.element, str):
            item.store(value if isinstance(value, Value) else constant(value, self.element))
        else:
            words = _item_bytes(self.element) // WORD_BYTES
            item.cast("int64").store(value.cast("int64").load(words))

    def __getattr__(self, name: str) -> Any:
        field, annotation = self._field(name)
        held = field[0]
        return held.cast(get_args(annotation)[0]) if get_origin(annotation) is tuple else held

    def __setattr__(self, name: str, value: Any) -> None:
        self._field(name)[0][0] = value

    def _field(self, name: str) -> tuple["Pointer", Any]:
        offset, annotation = layout(self.element)[0][name]
        element = annotation if is_record(annotation) else _SCALARS.get(annotation, Pointer)
        return (self.cast(BYTE) + offset).cast(element), annotation

    def _as(self, pointee: Any) -> Any:
        return builder().bitcast(self.ir, pointee.as_pointer())

    def cast(self, element: Any) -> "Pointer":
        return Pointer(self.ir, element)

    def as_integer(self) -> Value:
        return Value(builder().ptrtoint(self.ir, I64), "int64")

    def table_length(self) -> Value:
        """A tuple in a job is laid out after its length."""
        return self.cast("int64")[-1]

    def load(self, lanes: int = 0, count: Value | None = None) -> Value:
        """With a `count`, the other lanes are zero, and their memory is not touched."""
        loaded = ir_type(self.element, lanes)
        if count is None:
            return Value(builder().load(self._as(loaded), align=1), self.element, lanes)
        arguments = [self._as(loaded), I32(1), first_lanes(count, lanes).ir, loaded(None)]
        return Value(call(f"llvm.masked.load.{suffix(loaded)}.p0", loaded, arguments), self.element, lanes)

    def store(self, value: Value, count: Value | None = None) -> None:
        """Convert and store. With a `count`, which must be below the lanes, only the first are written."""
        value = convert(value, self.element)
        if count is None:
            builder().store(value.ir, self._as(value.ir.type), align=1)
        elif machine().has("avx512bw"):
            arguments = [value.ir, self._as(value.ir.type), I32(1), first_lanes(count, value.lanes).ir]
            call(f"llvm.masked.store.{suffix(value.ir.type)}.p0", ir.VoidType(), arguments)
        else:
            self._store_by_halves(value, count)

    def _store_by_halves(self, value: Value, count: Value) -> None:
        """AVX2's masked store takes about 20 cycles on Zen 3; a few predictable branches take less."""
        while value.lanes > 1:
            half = value.lanes // 2
            rest = Variable(value.shuffled(range(half)))
            with when(count & half):
                (self + (count & -value.lanes)).store(rest.value)
                rest.value = value.shuffled(range(half, 2 * half))
            value = rest.value

    def stream(self, value: Value) -> None:
        """Store past the caches, to an address aligned like the vector. A `fence` must follow."""
        value = convert(value, self.element)
        store = builder().store(
            value.ir, self._as(value.ir.type), align=min(LINE_BYTES, value.lanes * ITEM_BYTES[self.element])
        )
        store.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))

    def prefetch(self, *, level: int = 1) -> None:
        """A hint for the L1 or L2 cache. Any address will do."""
        call("llvm.prefetch.p0", ir.VoidType(), [self.ir, I32(0), I32(4 - level), I32(1)])


def fence() -> None:
    if machine().is_arm:
        builder().fence("release")
    else:
        call("llvm.x86.sse.sfence", ir.VoidType(), [])


def pick(mask: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(builder().select(mask.ir, chosen.ir, otherwise.ir), chosen.element)


def walk(start: Pointer, stop: Pointer) -> Iterator[Any]:
    """A run-time loop over the elements from `start` up to `stop`, with no counter."""
    position, end = Variable(start.as_integer()), stop.as_integer()
    body, done = builder().append_basic_block("walk"), builder().append_basic_block("walk.done")
    builder().cbranch(position.value.differs(end).ir, body, done)
    builder().position_at_end(body)
    yield (element := Pointer(builder().inttoptr(position.value.ir, ADDRESS), start.element))
    position.value = opaque((element + 1).as_integer())
    builder().cbranch(position.value.differs(end).ir, body, done)
    builder().position_at_end(done)


def stack(element: Any, count: int = 1) -> Pointer:
    """Memory on the stack of the routine, not cleared."""
    size_bytes = count * _item_bytes(element)
    with builder().goto_entry_block():
        memory = builder().alloca(ir.ArrayType(ir.IntType(8), size_bytes))
    memory.align = LINE_BYTES if isinstance(element, str) else WORD_BYTES
    return Pointer(builder().bitcast(memory, ADDRESS), element)


def call_address(code: Pointer | Value, *arguments: Pointer | Value) -> Value:
    """Call a routine. Integers and pointers are passed alike on every supported CPU."""
    signature = ir.FunctionType(I64, [argument.ir.type for argument in arguments]).as_pointer()
    cast: Callable[..., Any] = builder().bitcast if isinstance(code, Pointer) else builder().inttoptr
    return Value(builder().call(cast(code.ir, signature), [argument.ir for argument in arguments]), "int64")
