"""Typed pointers, which count elements, and pointers to records, whose fields are read by name."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from llvmlite import ir

from numba_kernels.simd.convert import convert
from numba_kernels.simd.emit import ADDRESS, I32, I64, builder, call, machine, suffix
from numba_kernels.simd.flow import Variable, opaque, when
from numba_kernels.simd.lanes import first_lanes
from numba_kernels.simd.vector import Vector, constant, index, ir_type
from shapes.dtypes import ITEM_BYTES
from shapes.operands import LINE_BYTES
from shapes.view import View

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
        size += _field_bytes(annotation)
    return offsets, size


def _field_bytes(annotation: Any) -> int:
    """An annotated view is an operand. An annotated tuple lies in place, and the note may be its length."""
    if get_origin(annotation) is not Annotated:
        return layout(annotation)[1] if is_record(annotation) else WORD_BYTES
    held, note = get_args(annotation)
    if get_origin(held) is not tuple:
        return _item_bytes(SizedPointer)
    return _item_bytes(_element_of(held)) * (note if isinstance(note, int) else 0)


def _element_of(table: Any) -> Any:
    item = get_args(table)[0]
    return SizedPointer if item is View else _SCALARS.get(item, item)


def _item_bytes(element: Any) -> int:
    if element in (Pointer, SizedPointer):
        return WORD_BYTES * (1 if element is Pointer else 2)
    return ITEM_BYTES[element] if isinstance(element, str) else layout(element)[1]


class Pointer:
    """`element` is the name of a type, a record's dataclass, or a class of pointer.

    Numba code may add to a pointer, index it and use its fields. Generated code may also move vectors.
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
        if self.element is SizedPointer:
            return SizedPointer(item.cast(Pointer)[0], item.cast("int64")[1])
        return item.load() if isinstance(self.element, str) else item

    def __setitem__(self, position: Any, value: Any) -> None:
        item = self + position
        if self.element is Pointer:
            builder().store(value.ir, item._as(ADDRESS))
        elif self.element is SizedPointer:
            item.cast(Pointer)[0], item.cast("int64")[1] = value, value.item_bytes
        elif isinstance(self.element, str):
            item.store(value if isinstance(value, Vector) else constant(value, self.element))
        else:
            words = _item_bytes(self.element) // WORD_BYTES
            item.cast("int64").store(value.cast("int64").load(words))

    def __getattr__(self, name: str) -> Any:
        field, annotation = self._field(name)
        if get_origin(annotation) is not Annotated:
            return field[0].cast(_element_of(annotation)) if get_origin(annotation) is tuple else field[0]
        held, note = get_args(annotation)
        if get_origin(held) is tuple:
            return field.cast(_element_of(held))
        return field[0].cast(note) if is_record(note) or note in ITEM_BYTES else field.cast(SizedPointer)[0]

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

    def as_integer(self) -> Vector:
        return Vector(builder().ptrtoint(self.ir, I64), "int64")

    def table_length(self) -> Vector:
        """A tuple in a job is laid out after its length."""
        return self.cast("int64")[-1]

    def load(self, lanes: int = 0, count: Vector | None = None) -> Vector:
        """With a `count`, the other lanes are zero, and their memory is not touched."""
        loaded = ir_type(self.element, lanes)
        if count is None:
            return Vector(builder().load(self._as(loaded), align=1), self.element, lanes)
        arguments = [self._as(loaded), I32(1), first_lanes(count, lanes).ir, loaded(None)]
        return Vector(call(f"llvm.masked.load.{suffix(loaded)}.p0", loaded, arguments), self.element, lanes)

    def store(self, value: Vector, count: Vector | None = None) -> None:
        """Convert and store. With a `count`, which must be below the lanes, only the first are written."""
        value = convert(value, self.element)
        if count is None:
            builder().store(value.ir, self._as(value.ir.type), align=1)
        elif machine().has("avx512bw"):
            arguments = [value.ir, self._as(value.ir.type), I32(1), first_lanes(count, value.lanes).ir]
            call(f"llvm.masked.store.{suffix(value.ir.type)}.p0", ir.VoidType(), arguments)
        else:
            self._store_by_halves(value, count)

    def _store_by_halves(self, value: Vector, count: Vector) -> None:
        """AVX2's masked store takes about 20 cycles on Zen 3; a few predictable branches take less."""
        while value.lanes > 1:
            half = value.lanes // 2
            rest = Variable(value.shuffled(range(half)))
            with when(count & half):
                (self + (count & -value.lanes)).store(rest.value)
                rest.value = value.shuffled(range(half, 2 * half))
            value = rest.value

    def stream(self, value: Vector) -> None:
        """Store past the caches, to an address aligned like the vector. A `fence` must follow."""
        value = convert(value, self.element)
        store = builder().store(
            value.ir, self._as(value.ir.type), align=min(LINE_BYTES, value.lanes * ITEM_BYTES[self.element])
        )
        store.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))

    def prefetch(self, *, level: int = 1) -> None:
        """A hint for the L1 or L2 cache. Any address will do."""
        call("llvm.prefetch.p0", ir.VoidType(), [self.ir, I32(0), I32(4 - level), I32(1)])


class SizedPointer(Pointer):
    """Counts elements whose size is known only at run time, so that one body serves every type."""

    item_bytes: Vector

    def __init__(self, start: Pointer, item_bytes: Vector) -> None:
        self.__dict__.update(ir=start.ir, element=BYTE, item_bytes=item_bytes)

    def __add__(self, count: Any) -> "SizedPointer":
        return SizedPointer(self.cast(BYTE) + self.item_bytes * count, self.item_bytes)


def fence() -> None:
    if machine().is_arm:
        builder().fence("release")
    else:
        call("llvm.x86.sse.sfence", ir.VoidType(), [])


def pick(mask: Vector, chosen: Pointer, otherwise: Pointer) -> Pointer:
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


def call_address(code: Pointer | Vector, *arguments: Pointer | Vector) -> Vector:
    """Call a routine. Integers and pointers are passed alike on every supported CPU."""
    signature = ir.FunctionType(I64, [argument.ir.type for argument in arguments]).as_pointer()
    cast: Callable[..., Any] = builder().bitcast if isinstance(code, Pointer) else builder().inttoptr
    return Vector(builder().call(cast(code.ir, signature), [argument.ir for argument in arguments]), "int64")
