"""What we use of Numba, NumPy and CPython that they do not promise. After an upgrade, look here first."""

import ctypes
import time
from inspect import signature

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.np.ufunc import parallel

from numba_kernels.kernels.launch import share
from numba_kernels.runtime.compiler import _Collector
from numba_kernels.runtime.system import SYSTEM


@pytest.mark.parametrize("name", ["_optimize_functions", "_optimize_final_module", "_finalize_final_module"])
def test_the_collector_overrides_real_methods(name):
    ours, theirs = (signature(getattr(owner, name)) for owner in (_Collector, codegen.JITCodeLibrary))
    assert len(ours.parameters) == len(theirs.parameters)


def test_the_code_generator_has_what_we_read():
    generator = cpu_target.target_context.codegen()
    assert isinstance(generator._tm, llvm.TargetMachine)
    assert isinstance(generator._data_layout, str)
    assert [type(part) for part in generator.magic_tuple()] == [str] * 3
    assert isinstance(_Collector(generator, "probe")._final_module, llvm.ModuleRef)


def test_the_compiler_takes_our_flags_and_library():
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, "_nrt": False})
    assert not flags.nrt
    assert {"no_compile", "no_cpython_wrapper", "no_cfunc_wrapper"} <= set(flags.options)
    assert "library" in signature(compiler.compile_extra).parameters


def test_the_thread_count_has_a_c_function():
    expected = numba.get_num_threads()
    address = ctypes.cast(parallel._get_num_threads, ctypes.c_void_p).value
    assert ctypes.CFUNCTYPE(ctypes.c_int)(address)() == expected


def test_the_thread_count_can_be_set_in_c():
    before, address = numba.get_num_threads(), ctypes.cast(parallel._set_num_threads, ctypes.c_void_p).value
    ctypes.CFUNCTYPE(None, ctypes.c_int)(address)(1)
    assert numba.get_num_threads() == 1
    numba.set_num_threads(before)


def test_the_clock_counts_nanoseconds():
    reading, before = ctypes.c_int64(), time.perf_counter_ns()
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(SYSTEM.read_clock)(
        ctypes.byref(reading), 0
    )
    assert before <= reading.value <= time.perf_counter_ns()


def test_tuples_and_arrays_keep_their_pointers_where_the_entry_reads_them():
    array = np.ones(3)
    held = (array,)
    assert ctypes.c_size_t.from_address(id(held) + share.TUPLE_ITEMS_BYTES).value == id(array)
    assert ctypes.c_size_t.from_address(id(array) + share.ARRAY_DATA_BYTES).value == array.ctypes.data
