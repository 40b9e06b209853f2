"""The code of a call: it tries the templates that have been published, and otherwise asks Python."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.np.arrayobj import _empty_nd_impl, load_item

from numba_kernels.in_njit.call import Array, Call, Number, is_operand
from numba_kernels.in_njit.signatures import call_of, new_array_type
from numba_kernels.in_njit.sites import Refused
from numba_kernels.in_njit.weight_kinds import weight_kinds
from numba_kernels.kernels.launch.encoding import word_of
from numba_kernels.kernels.launch.published import Published
from numba_kernels.simd.emit import I64
from shapes import dtypes
from shapes.plan import RESULT

Typed = tuple[Any, ir.Value]
_GIL_WAS_RELEASED = 1
"""CPython's PyGILState_UNLOCKED."""


def _converted(array: np.ndarray, dtype: Any) -> np.ndarray:
    return array.astype(dtype)


class _Lowering:
    def __init__(self, context: Any, builder: ir.IRBuilder, call: Call, given: dict[str, Typed]) -> None:
        self.context, self.builder, self.call = context, builder, call
        self.words: list[Typed] = []
        """The values of the call's leaves."""
        self.addresses: list[ir.Value] = []
        """Of `out` if it is given, and then of the operands."""
        self.copies: list[Typed] = []
        sizes: list[Typed] = []
        scalars: list[Typed] = []
        operand_types = filter(None, call.operand_types)
        for name, own in call.arguments:
            dtype = next(operand_types, own.dtype) if is_operand(call.name, name) else None
            if isinstance(own, Array):
                self.words += self._parts(*given[name])
                start, *measures = self._parts(*self._in_type(given[name], own, dtype or own.dtype))
                self.addresses.append(start[1])
                sizes += measures
                continue
            self.words += (numbers := list(self._numbers(own, *given[name])))
            if dtype:
                self.addresses.append(self._on_stack(numbers[0], dtype))
            # A template checks that an integer fits its operand's type.
            scalars += [] if dtype in dtypes.FLOATS else numbers
        if call.operand_types and call.looks_at_weights:
            kind, weight = given["weight"]
            scalars.append(
                (types.intp, context.compile_internal(builder, weight_kinds, types.intp(kind), [weight]))
            )
        self.numbers = sizes + scalars
        self.slot = cgutils.add_global_variable(builder.module, I64, "numba_kernels.published")
        self.slot.initializer, self.slot.linkage = I64(0), "internal"

    def _parts(self, kind: Any, value: ir.Value) -> list[Typed]:
        array = self.context.make_array(kind)(self.context, self.builder, value)
        measures = (
            cgutils.unpack_tuple(self.builder, own, kind.ndim) for own in (array.shape, array.strides)
        )
        start = self.builder.ptrtoint(array.data, I64)
        return [(types.intp, word) for part in ([start], *measures) for word in part]

    def _in_type(self, array: Typed, own: Array, dtype: str) -> Typed:
        if dtype == own.dtype:
            return array
        element = from_dtype(np.dtype(dtype))
        kind = types.Array(element, own.rank, "F" if array[0].layout == "F" else "C")
        arguments = [array[1], self.context.get_dummy_value()]
        signature = kind(array[0], types.NumberClass(element))
        self.copies.append(
            (kind, self.context.compile_internal(self.builder, _converted, signature, arguments))
        )
        return self.copies[-1]

    def _numbers(self, own: Any, kind: Any, value: ir.Value) -> Iterator[Typed]:
        if isinstance(own, Number):
            yield types.unliteral(kind), self.context.cast(self.builder, value, kind, types.unliteral(kind))
        for i, item in enumerate(own if isinstance(own, tuple) else ()):
            yield from self._numbers(item, kind[i], self.builder.extract_value(value, i))

    def _on_stack(self, number: Typed, dtype: str) -> ir.Value:
        kind = from_dtype(np.dtype(dtype))
        value = self.context.cast(self.builder, number[1], number[0], kind)
        place = cgutils.alloca_once_value(
            self.builder, self.context.get_value_as_data(self.builder, kind, value)
        )
        return self.builder.ptrtoint(place, I64)

    def _table(self, element: ir.Type, values: Sequence[ir.Value], least: int = 1) -> ir.Value:
        table = cgutils.alloca_once(self.builder, element, max(len(values), least))
        for i, value in enumerate(values):
            self.builder.store(value, self.builder.gep(table, [I64(i)]))
        return table

    def _invoke(self, published: ir.Value, name: str, *arguments: ir.Value) -> ir.Value:
        builder = self.builder
        words = builder.inttoptr(published, I64.as_pointer())
        code = builder.load(builder.gep(words, [I64(word_of(Published, name))]))
        kind = ir.FunctionType(I64, [I64, *(argument.type for argument in arguments)])
        return builder.call(builder.inttoptr(code, kind.as_pointer()), [published, *arguments])

    def try_templates(self, kind: Any, result: ir.Value, is_new: bool) -> ir.Value:
        """Whether one has served."""
        context, builder, rank = self.context, self.builder, self.call.result.rank
        done = cgutils.alloca_once_value(builder, cgutils.false_bit)
        published = builder.load_atomic(self.slot, "acquire", 8)
        with builder.if_then(cgutils.is_not_null(builder, published)):
            reals = [context.cast(builder, value, own, types.float64) for own, value in self.numbers]
            shape = self._table(I64, [], max(rank, 1))
            step = self._invoke(published, "find", self._table(ir.DoubleType(), reals), shape)
            with builder.if_then(cgutils.is_not_null(builder, step)):
                addresses = iter(self.addresses)
                if is_new:
                    sizes = [builder.load(builder.gep(shape, [I64(i)])) for i in range(rank)]
                    builder.store(_empty_nd_impl(context, builder, kind, sizes)._getvalue(), result)
                out = self._parts(kind, builder.load(result))[0][1] if is_new else next(addresses)
                buffers = [
                    *[I64(0)] * RESULT,
                    out,
                    *(next(addresses) if own else I64(0) for own in self.call.operand_types),
                ]
                outcome = self._invoke(published, "run", step, self._table(I64, buffers))
                builder.store(cgutils.is_null(builder, outcome), done)
                with builder.if_then(
                    builder.and_(cgutils.is_not_null(builder, outcome), ir.IntType(1)(is_new))
                ):
                    context.nrt.decref(builder, kind, builder.load(result))
        for copy in self.copies:
            context.nrt.decref(builder, *copy)
        return builder.load(done)

    def ask_python(self, kind: Any, result: ir.Value, is_new: bool) -> None:
        context, builder = self.context, self.builder
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        is_serial = builder.icmp_signed("==", builder.load(state), state.type.pointee(_GIL_WAS_RELEASED))
        leading = (types.intp, builder.ptrtoint(self.slot, I64)), (types.boolean, is_serial)
        boxed = [python.from_native_value(*word) for word in (*leading, *self.words, *self.numbers)]
        callee = python.unserialize(python.serialize_object(self.call))
        returned = python.call_function_objargs(callee, boxed)
        for own in (callee, *boxed):
            python.decref(own)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
            python.gil_release(state)
            context.call_conv.return_exc(builder)
        is_refused = builder.icmp_unsigned("==", returned, python.borrow_none())
        with builder.if_then(builder.and_(builder.not_(is_refused), ir.IntType(1)(is_new))):
            builder.store(python.to_native_value(kind, returned).value, result)
        python.decref(returned)
        python.gil_release(state)
        with cgutils.if_unlikely(builder, is_refused):
            context.call_conv.return_user_exc(builder, Refused, ())


def lower(
    function: Callable[..., Any], context: Any, builder: ir.IRBuilder, signature: Any, values: Any
) -> Any:
    names = list(signature.pysig.parameters)
    call = call_of(function, tuple(zip(names, signature.args, strict=True)))
    given = dict(zip(names, zip(signature.args, values, strict=True), strict=True))
    lowering, is_new = _Lowering(context, builder, call, given), "out" not in dict(call.arguments)
    kind = new_array_type(call)
    result = cgutils.alloca_once(builder, context.get_value_type(kind))
    done = lowering.try_templates(kind, result, is_new) if call.operand_types else cgutils.false_bit
    with builder.if_then(builder.not_(done), likely=False):
        lowering.ask_python(kind, result, is_new)
    if not is_new:
        context.nrt.incref(builder, *given["out"])
        return given["out"][1]
    if kind.ndim:
        return builder.load(result)
    scalar = load_item(context, builder, kind, context.make_array(kind)(context, builder, ref=result).data)
    context.nrt.decref(builder, kind, builder.load(result))
    return scalar
