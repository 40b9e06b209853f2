"""The place where generated code is being written, and the CPU that it is written for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from llvmlite import ir
from numba.core import cgutils

from numba_kernels.runtime.host import Machine, host_machine

I32, I64 = ir.IntType(32), ir.IntType(64)
ADDRESS = ir.IntType(8).as_pointer()

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
_machine: ContextVar[Machine | None] = ContextVar("machine", default=None)


def builder() -> ir.IRBuilder:
    return _builder.get()


def machine() -> Machine:
    return _machine.get() or host_machine()


@contextmanager
def writing_to(target: ir.IRBuilder) -> Iterator[None]:
    token = _builder.set(target)
    try:
        yield
    finally:
        _builder.reset(token)


@contextmanager
def writing_for(other: Machine) -> Iterator[None]:
    """Pick instructions for another CPU, so that its assembly can be checked where it cannot run."""
    token = _machine.set(other)
    try:
        yield
    finally:
        _machine.reset(token)


def suffix(of: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(of, ir.VectorType):
        return f"v{of.count}{of.element.intrinsic_name}"
    return of.intrinsic_name


def call(name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, name), arguments)
