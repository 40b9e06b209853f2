"""Routines that Python calls as builtin functions, which cost a tenth of a ctypes call."""

import ctypes
from collections.abc import Callable
from functools import cache

from numba_kernels.kernels.registry import code_for
from numba_kernels.runtime.system import address_in
from shapes.plan import spec

_METH_VARARGS = 1


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)(
    address_in(ctypes.pythonapi, "PyCFunction_NewEx")
)


@cache
def builtin(module: str) -> Callable[..., int]:
    """The routine gets a null pointer and a tuple of arrays, and must return a Python integer."""
    definition = _MethodDef(b"routine", code_for(spec(module)), _METH_VARARGS, None)
    # The function points into its definition, which is therefore never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return _new_function(ctypes.addressof(definition), None, None)
