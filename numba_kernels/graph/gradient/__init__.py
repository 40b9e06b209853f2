"""`grad` and `value_and_grad`: reverse mode over a trace, before any pass, so that both ways are fused."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number
from typing import Any

from numba_kernels.graph.compiled import Compiled
from numba_kernels.graph.gradient import elementwise, filters, movement, products, reductions, windows  # noqa: F401  They fill the table of rules.
from numba_kernels.graph.gradient.backward import is_float, pulled_back, watched
from numba_kernels.graph.nesting import flattened, mapped, rebuilt
from numba_kernels.graph.numpy.operands import lifted
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from shapes import options


def _watched_argument(op: str, position: int, leaf: Any) -> Traced | None:
    if leaf is None:
        return None
    refusal = f"{op}: only floats have a gradient, but argument {position} holds"
    if isinstance(leaf, str | type):
        raise TypeError(f"{refusal} {leaf!r}.")
    try:
        array = lifted(op, leaf)
    except TypeError:
        if hasattr(leaf, "dtype") or isinstance(leaf, Number):
            raise
        advice = "Pass its arrays in a tuple, a NamedTuple, a list or a dict."
        if position == 0:
            advice += f" If it is a method's self, write nk.{op}(method, argnums=1)."
        raise TypeError(f"{refusal} an instance of {type(leaf).__name__}. {advice}") from None
    if not is_float(array):
        raise TypeError(f"{refusal} {array.dtype}.")
    own = watched(array)
    own.blocked = type(leaf) is Traced and leaf.blocked
    return own


def _loss_of(op: str, returned: Any, has_aux: bool) -> Traced:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError(f"{op}: with has_aux, the function must return a pair: the loss, and anything else.")
    if isinstance(loss := returned[0] if has_aux else returned, tuple | list | dict | None):
        raise TypeError(f"{op}: the loss must be a 0-D float, not a {type(loss).__name__}.")
    loss = lifted(op, loss)
    if loss.shape or not is_float(loss):
        raise TypeError(f"{op}: the loss must be a 0-D float, not {loss.dtype} of shape {loss.shape}.")
    return loss


def _value_and_gradients(
    op: str, function: Callable[..., Any], argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    given, positions = list(args), options.integers(op, "argnums", argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"{op}: argnums is {argnums}, but the call has {len(args)} arguments by position.")
    for position in sorted({position % len(args) for position in positions}):
        given[position] = mapped(partial(_watched_argument, op, position), args[position])
    wanted = tuple(given[position] for position in positions)
    nest = flattened(wanted if options.is_sequence(argnums) else wanted[0], leaves := [])  # type: ignore[var-annotated]
    arrays = [leaf for leaf in leaves if leaf is not None]
    sources = [array.value for array in arrays]
    with current_tracer().taping() as tape:
        returned = function(*given, **kwargs)
        result = current_tracer().value_of(op, _loss_of(op, returned, has_aux))
    gradients = pulled_back(tape, sources, result, lifted(op, 1.0, result.dtype))
    for gradient, array in zip(gradients, arrays, strict=True):
        gradient.blocked = array.blocked
    each = iter(gradients)
    return returned, rebuilt(nest, (leaf if leaf is None else next(each) for leaf in leaves))


def _gradients(
    op: str, function: Callable[..., Any], argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    returned, gradients = _value_and_gradients(op, function, argnums, has_aux, *args, **kwargs)
    return (gradients, returned[1]) if has_aux else gradients


def _compiled(op: str, form: Callable[..., Any], fn: Any, argnums: Any, has_aux: Any) -> Compiled[Any]:
    if not callable(fn):
        raise TypeError(f"{op}: fn must be a function, not {type(fn).__name__}.")
    positions = options.integers(op, "argnums", argnums)
    argnums = positions if options.is_sequence(argnums) else positions[0]
    whole: Any = partial(form, op, fn, argnums, options.flag(op, "has_aux", has_aux))
    whole.__name__ = f"{op}({getattr(fn, '__name__', type(fn).__name__)})"
    whole.__doc__ = f"The compiled {whole.__name__}."
    return Compiled(whole, "float32")


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Compiled[Any]:
    """A compiled function that gives the gradient of `fn`, which returns a 0-D float.

    It is by the argument at `argnums`, or by each of several, and has that argument's nesting, shapes and
    types. With `has_aux`, `fn` returns (loss, extra), and this gives (gradient, extra).

    >>> nk.grad(lambda x: (x**2).sum())(np.array([1.0, 2]))
    array([2., 4.])
    """
    return _compiled("grad", _gradients, fn, argnums, has_aux)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Compiled[Any]:
    """As `grad`, but the function gives a pair: all that `fn` returns, and the gradient.

    >>> nk.value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 2]))
    (array(5.), array([2., 4.]))
    """
    return _compiled("value_and_grad", _value_and_gradients, fn, argnums, has_aux)
