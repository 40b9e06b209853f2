"""Compiles a Python function with Numba into an object file that exports one C function, and loads it.

Every other symbol is made internal, so variants compiled by different processes cannot capture one
another's helpers.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global

from numba_kernels.runtime import cache as disk
from numba_kernels.runtime.host import Machine
from numba_kernels.runtime.progress import Progress

# No fastmath: it would remove NaN tests. Fused multiply-adds are asked for by name.
OPTIONS = {"error_model": "numpy", "boundscheck": False}
_SERIAL = {**OPTIONS, "_nrt": False, "no_rewrites": True}


compile_listeners: list[Callable[[str], None]] = []
"""Each is called with a variant's name just before it is compiled, and shows any progress itself."""
_progress = Progress()


@dataclass(frozen=True)
class Routine:
    """A function of pointers and integers that neither allocates nor raises, and returns an integer."""

    function: Callable[..., Any]
    arguments: tuple[types.Type, ...]
    options: dict[str, Any] = field(default_factory=_SERIAL.copy)


class _Collector(codegen.JITCodeLibrary):
    """Gathers a function and its callees, and leaves optimisation and code generation to us."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _translated(routine: Routine, name: str) -> Any:
    """Numba's result, as LLVM IR that nothing has optimised yet."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **routine.options})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Collector(target.codegen(), name)
    own = routine.function
    function = FunctionType(own.__code__, _QUICK_BUILTINS | own.__globals__, closure=own.__closure__)
    return compiler.compile_extra(
        typing, target, function, routine.arguments, None, flags, {}, library=library
    )


def teach_numba(key: Any, result_type: Callable[..., Any], lower: Callable[..., Any], *leading: type) -> None:
    """How to type and to lower a call of `key` whose first arguments are of the `leading` types."""

    def generic(template: Any, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
        if keywords or not all(map(isinstance, arguments, leading)):
            return None
        arguments = tuple(map(types.unliteral, arguments))
        return result_type(arguments)(*arguments)

    template = type("Template", (AbstractTemplate,), {"key": staticmethod(key), "generic": generic})
    infer_global(key, types.Function(template))
    lower_builtin(key, *leading, types.VarArg(types.Any))(lower)


def _extreme_of_counts(comparison: str) -> Callable[..., Any]:
    def extreme(*counts: int) -> Any:
        """Only compiled code calls it."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        assert set(signature.args) == {types.intp}, "in a routine, min and max take only integers"
        return reduce(lambda a, b: builder.select(builder.icmp_signed(comparison, a, b), a, b), values)

    teach_numba(extreme, lambda arguments: types.intp, lower)
    return extreme


_QUICK_BUILTINS = {"min": _extreme_of_counts("<"), "max": _extreme_of_counts(">")}
"""Numba's own are compiled to machine code apart, at 50 ms for each form in which they are called."""


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let routines call a plain function. `register_jitable` would waste time assembling it alone."""

    @cache
    def translated(arguments: tuple[types.Type, ...]) -> Any:
        return _translated(Routine(function, arguments, {**_SERIAL, "forceinline": True}), function.__name__)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        compiled = translated(signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, values)

    teach_numba(function, lambda arguments: translated(arguments).signature.return_type, lower)
    return function


def _c_wrapper(library: _Collector, compiled: Any, symbol: str) -> ir.Module:
    context, described = compiled.target_context, compiled.fndesc
    module = library.create_ir_module(symbol)
    inner = context.declare_function(module, described)
    integer = context.get_value_type(types.intp)
    signature = ir.FunctionType(integer, [context.get_value_type(t) for t in described.argtypes])
    wrapper = ir.Function(module, signature, symbol)
    wrapper.attributes.add("nounwind")
    builder = ir.IRBuilder(wrapper.append_basic_block())
    _, result = context.call_conv.call_function(
        builder, inner, described.restype, described.argtypes, wrapper.args
    )
    builder.ret(result if result.type == integer else integer(0))
    return module


def _optimised(routine: Routine, symbol: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    compiled = _translated(routine, symbol)
    library = compiled.library
    library.add_ir_module(_c_wrapper(library, compiled, symbol))
    library.finalize()
    module = library._final_module
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol and not value.name.startswith("llvm."):
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The vectors and the unrolling are written out. LLVM's own would only add code and compile time.
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


@cache
def _host_generator() -> llvm.TargetMachine:
    return cpu_target.target_context.codegen()._tm


@cache
def _linker() -> llvm.ExecutionEngine:
    # The engine takes ownership of its machine, so it cannot share Numba's.
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Compiling makes so many objects that the cycle collector would take an eighth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own code. Ours has no form that Python could run."""
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


@global_compiler_lock
def address_of(variant: str, define: Callable[[], Routine]) -> int:
    """The address of a variant's code, which stays valid. `define` is called only if it is not on disk."""
    symbol = disk.symbol_for(variant)
    if address := _linker().get_function_address(symbol):
        return address
    code = disk.load(symbol)
    if code is None:
        for listener in compile_listeners:
            listener(variant)
        with _progress.compiling(is_silent=bool(compile_listeners)), _collection_paused(), _jit_enabled():
            code = _host_generator().emit_object(_optimised(define(), symbol, _host_generator()))
        disk.save(symbol, code)
    _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return _linker().get_function_address(symbol)


@global_compiler_lock
def parallel_address_of(variant: str, find: Callable[[], Any]) -> int:
    """The same for an `@njit(parallel=True)` function of integers. The thread pool must have started."""

    def define() -> Routine:
        kernel = find()
        return Routine(
            kernel.py_func, (types.intp,) * kernel.py_func.__code__.co_argcount, kernel.targetoptions
        )

    # Such a function calls into Numba's runtime, whose symbols this registers.
    rtsys.initialize(cpu_target.target_context)
    return address_of(variant, define)


@global_compiler_lock
def assembly(routine: Routine, machine: Machine) -> str:
    """The code of a routine for any CPU of the host's architecture, to be read and not run."""
    target = llvm.Target.from_triple(machine.triple)
    generator = target.create_target_machine(machine.cpu, machine.features, opt=3)
    return generator.emit_assembly(_optimised(routine, "routine", generator))
