"""Makes a call that no template served, and gives compiled code a template for the next one like it."""

import ctypes
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from math import prod
from threading import get_ident
from types import SimpleNamespace
from typing import Any

import numpy as np

from numba_kernels.in_njit.call import Array, Call, Number, is_operand, rebuilt
from numba_kernels.in_njit.weight_kinds import ONE_SIGN, WHOLE
from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.published import Published
from numba_kernels.kernels.registry import code_for
from numba_kernels.ops.family import Family, Form
from numba_kernels.ops.targets import current_target
from numba_kernels.runtime.system import address_in
from numba_kernels.runtime.threads import serially
from shapes import ShapeError, dtypes
from shapes.plan import Plan, spec
from shapes.symbolic.size import fixed
from shapes.view import View

_MOST_TEMPLATES = 512
"""Any thread may be reading one, so none is ever freed. Sizes that need more go through Python."""
_messages: dict[int, str] = {}
"""Of each thread's latest error."""


class Refused(ShapeError):
    """Compiled code raises only constant exceptions, so this one fetches its thread's message."""

    def __init__(self, *message: object) -> None:
        super().__init__(*(message or [_messages[get_ident()]]))


class _NeedsPython(Exception):
    pass


def _record_of(choices: int) -> np.ndarray:
    find, run = (code_for(spec("launch.published", name)) for name in ("find", "run"))
    fill, entry = (code_for(spec(name)) for name in ("launch.fill", "launch.entry"))
    allocate, free = (address_in(ctypes.pythonapi, name) for name in ("PyMem_RawMalloc", "PyMem_RawFree"))
    return Encoded(Published(find, run, choices, fill, entry, allocate, free)).placed()


class _Site:
    """All the calls that have one description."""

    def __init__(self, call: Call) -> None:
        self._call = call
        ranks = (getattr(own, "rank", 0) for name, own in call.arguments if is_operand(call.name, name))
        forms = [Form(next(ranks), dtype) if dtype else None for dtype in call.operand_types]
        out = dict(call.arguments).get("out")
        self._family = Family(call.name, [out and Form(out.rank, out.dtype), *forms], self._plan)
        self._published: list[tuple[np.ndarray, object]] = []

    def _plan(self, views: Sequence[View | None], out: View | None, *numbers: Any) -> Plan:
        call, scalars = self._call, iter(numbers)
        names = (name for name, _ in call.arguments if is_operand(call.name, name))
        values: dict[str, Any] = dict(zip(names, filter(None, views), strict=True))
        for name, own in call.arguments:
            if name not in values and name != "out":
                values[name] = rebuilt(own, lambda leaf: _as_option(leaf, next(scalars)))
            elif isinstance(own, Number) and values[name].dtype not in dtypes.FLOATS:
                low, high = dtypes.integer_range(values[name].dtype)
                if not low <= next(scalars) <= high:
                    raise _NeedsPython
        operator, _, options = call.caught(values)
        if call.looks_at_weights:
            kinds = fixed(next(scalars))
            if kinds & WHOLE and values["x"].dtype not in dtypes.FLOATS:
                raise _NeedsPython
            options["counts_or_averages"] = (
                bool(kinds & (WHOLE | ONE_SIGN)) and options["algorithm"] == "auto"
            )
        return operator.plan_views(views, out, options, current_target())

    def publish(self, numbers: Sequence[Any], slot: int) -> None:
        """The slot is a word of the caller's code."""
        family = self._family
        is_full = len(self._published) >= _MOST_TEMPLATES
        if not (is_full or (family.choices and family.choices.filled(numbers))):
            family.note(numbers)
            try:
                template = family.template(numbers)
            except _NeedsPython:
                template = None
            if template:
                choices = family.add(template, _MOST_TEMPLATES)
                self._published.append((_record_of(choices.address), choices))
        if self._published:
            ctypes.c_int64.from_address(slot).value = self._published[-1][0].ctypes.data


_sites: dict[Call, _Site] = {}


def _as_option(leaf: Number, number: Any) -> Any:
    return bool(number) if leaf.dtype == "bool" else number


def _array_at(own: Array, words: Iterator[Any]) -> np.ndarray:
    start = next(words)
    shape, strides = (tuple(next(words) for _ in range(own.rank)) for _ in range(2))
    if not prod(shape):
        return np.empty(shape, own.dtype)
    layout = {"data": (start, False), "shape": shape, "strides": strides, "typestr": np.dtype(own.dtype).str}
    return np.asarray(SimpleNamespace(__array_interface__={**layout, "version": 3}))


def _made(call: Call, slot: int, given: Sequence[Any]) -> np.ndarray:
    words = iter(given)
    values = {
        name: rebuilt(
            own, lambda leaf: _array_at(leaf, words) if type(leaf) is Array else leaf.of(next(words))
        )
        for name, own in call.arguments
    }
    result = call.function(**values)
    if "out" not in values and result.dtype != call.result.dtype:
        raise TypeError(
            f"{call.name}: these weights need a result of {result.dtype} to be exact, but the compiled code "
            f"expects {call.result.dtype}. Convert the weight to {result.dtype}."
        )
    if call.operand_types:
        site = _sites.get(call) or _sites.setdefault(call, _Site(call))
        site.publish(tuple(words), slot)
    return result


def run_in_python(call: Call, slot: int, is_serial: bool, words: Sequence[Any]) -> np.ndarray | None:
    """The words are the values of the call's leaves, and then the numbers that a template takes.

    None means that the caller must raise `Refused`.
    """
    try:
        with serially() if is_serial else nullcontext():
            return _made(call, slot, words)
    except (ValueError, TypeError, OverflowError) as error:
        _messages[get_ident()] = str(error)
        if sys._getframe(1).f_back is None:
            warnings.warn(f"Numba drops errors in its worker threads. {error}", RuntimeWarning, stacklevel=1)
        return None
