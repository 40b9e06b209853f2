"""`bind`: one planned call, as an object that a user's own `@njit` function can call."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from numba_kernels.graph.boundary import Argument
from numba_kernels.graph.executor import Executable
from numba_kernels.graph.passes import optimise, passes_for
from numba_kernels.graph.recording import trace_of
from numba_kernels.kernels.launch import from_njit
from numba_kernels.ops import intake
from numba_kernels.ops.attention import attention
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.out import unwrapped
from numba_kernels.ops.reductions import layer_norm, refuse_shape_as_weight

_OPERAND_KEYWORDS = ("x", "y", "a", "b", "weight", "bias", "residual")
_ATTENTION_KEYWORDS = ("q", "k", "v", "mask")
_OPTIONS_GIVEN_AS_LISTS = {"axis", "axes", "shape", "kernel_size"}


class BoundStep:
    """Call it with the arrays that `bind` was given, in order, and then `out`. Make one with `bind`."""

    _numba_type_ = from_njit.STEP_TYPE

    def __init__(self, executable: Executable) -> None:
        linked = executable.linked()
        assert linked
        self._linked = linked
        *_, result = values = (*executable.graph.inputs, *executable.graph.outputs)
        self.out_shape: tuple[int, ...] = result.shape
        self.out_dtype: np.dtype = result.dtype
        self._forms = [(value.shape, value.dtype) for value in values]
        self._table = from_njit.make_table(linked.step, self._forms)
        self._address = self._table.ctypes.data

    def check(self, *arrays: np.ndarray) -> None:
        """Raise the ValueError that a call would. Numba drops those inside `prange`, so check before it."""
        if len(arrays) != len(self._forms):
            raise ValueError(f"step: takes {len(self._forms)} arrays, with out last, not {len(arrays)}.")
        for number, (array, form) in enumerate(zip(arrays, self._forms, strict=True)):
            plain = isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray)
            if not (plain and (array.shape, array.dtype) == form and array.flags.c_contiguous):
                raise ValueError(f"step: array {number} must be C-contiguous {form[1]} of shape {form[0]}.")
        *inputs, out = arrays
        if not out.flags.writeable or any(np.may_share_memory(out, array) for array in inputs):
            raise ValueError("step: out must be writeable, and overlap no input.")

    def __call__(self, *arrays: np.ndarray) -> None:
        self.check(*arrays)
        self._linked.step.run([arrays[-1], *arrays[:-1]])

    def __reduce__(self) -> Any:
        raise TypeError("a step holds addresses, so it cannot be pickled or copied; call bind again instead.")


def _is_operand(function: Callable[..., Any], argument: int | str) -> bool:
    """Whether the array at this position or keyword is passed to the step, rather than fixed as an option."""
    if isinstance(argument, str):
        return argument in (_ATTENTION_KEYWORDS if function is attention else _OPERAND_KEYWORDS)
    if not str(getattr(function, "__module__", "")).startswith("numba_kernels.ops"):
        return True
    return not set(list(signature(function).parameters)[argument : argument + 1]) & _OPTIONS_GIVEN_AS_LISTS


def bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> BoundStep:
    """Plan `function(*args, **kwargs)` now, to be called later from Python or from inside `@njit`.

    The step takes arrays like those given here, in the same order, and then `out`. All are C-contiguous, and
    `out` overlaps none. Python scalars, options and a layer's weights are fixed, and so is an array
    given by a keyword other than x, y, a, b, weight, bias and residual, or for `attention` q, k, v and mask.
    Inside `@njit` it runs serially, with scratch of its own, so it is safe in `prange`.

    >>> step, out = nk.bind(lambda x: 2 * x + 1, np.zeros(3)), np.empty(3)
    >>> step(np.arange(3.0), out)  # or in @njit code
    >>> out
    array([1., 3., 5.])
    """
    if unwrapped("bind", kwargs.pop("out", None)) is not None:
        raise TypeError("bind: out is passed to the step, not to bind.")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    if function is layer_norm:
        # Below, a list becomes an array, which would pass for a weight.
        refuse_shape_as_weight(np.shape(given.get(0, given.get("x", ()))), given.get(1, given.get("weight")))
    arrays = {}
    for name, value in given.items():
        if isinstance(value, Blocked):
            raise TypeError("bind: a Blocked cannot be passed to @njit code; bind plain arrays.")
        if isinstance(value, np.ndarray | list) and _is_operand(function, name):
            arrays[name] = intake.as_array("bind", f"argument {name}", value)

    def call(*stand_ins: Any) -> Any:
        values = given | dict(zip(arrays, stand_ins, strict=True))
        return function(*(values[i] for i in range(len(args))), **{name: values[name] for name in kwargs})

    graph, ending = trace_of(call, [Argument.like(array, array.shape) for array in arrays.values()])
    if graph.updated:
        raise TypeError("bind: a step writes only to its out, but this function writes to an argument.")
    if ending.nest or not graph.outputs or graph.outputs[0].blocked:
        raise TypeError("bind: the function must give one plain array.")
    return BoundStep(Executable(optimise(graph, passes_for("float32"))))
