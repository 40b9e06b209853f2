"""Gathers the sweeps of a filter and their weights, and makes one call of them."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from math import frexp, inf, isfinite, prod
from numbers import Integral
from typing import Any, ParamSpec

import numpy as np

from numba_kernels.ndimage.arguments import read_array, read_output
from numba_kernels.ops import (
    intake,
    unexported,  # noqa: F401  It has our operator.
)
from numba_kernels.ops.dispatch import OPERATORS, Deferred
from numba_kernels.ops.explain import EXPLAINERS
from shapes.borders import CONSTANT
from shapes.filter.sweeps import Operation, Reach, Sweep, is_worth_separating
from shapes.plan import Plan

_Arguments = ParamSpec("_Arguments")
_FILTER = OPERATORS["filter"]


def _factors(kernel: np.ndarray, tolerance: float) -> list[np.ndarray] | None:
    """A vector for each axis, if the kernel is their outer product. Those of whole numbers are whole."""
    peak: Any = np.unravel_index(np.argmax(abs(kernel)), kernel.shape)
    if not 0 < abs(kernel[peak]) < 2**52:
        return None
    lines = [kernel[(*peak[:axis], slice(None), *peak[axis + 1 :])] for axis in range(kernel.ndim)]
    is_whole = all((line % 1 == 0).all() for line in lines)
    lines = [line / (np.gcd.reduce(line.astype(np.int64)) if is_whole else kernel[peak]) for line in lines]
    lines[-1] *= kernel[peak] / prod(line[i] for line, i in zip(lines, peak, strict=True))
    error = abs(reduce(np.multiply.outer, lines) - kernel)
    return lines if (error <= tolerance * (not is_whole) * abs(kernel)).all() else None


class Request:
    def __init__(self, op: str, x: Any, output: Any, cval: Any) -> None:
        self.op, self.x = op, read_array(op, "input", x)
        self.rank = len(self.x.shape)
        self._dtype, self._out = read_output(op, output, self.x)
        self._type_name = intake.type_name(op, "output", self._dtype)
        if isinstance(cval, Deferred | str) or np.iscomplexobj(cval):
            raise TypeError(f"{op}: cval must be a real number that is known beforehand, not {cval!r}.")
        self._outside = int(cval) if isinstance(cval, Integral) and abs(int(cval)) < 2**64 else float(cval)
        self._chains: list[list[Sweep]] = [[]]
        self._weights: list[Any] = []
        self._gains, self._whole = [1.0], True
        self.joining = "sum"

    @property
    def adds_as_it_sums(self) -> bool:
        """Whether the sum of several chains' results is that of one chain, which no cast comes between."""
        return self._dtype.kind == "f" or (
            self._dtype.kind in "iu" and self.x.dtype.kind in "biu" and self._outside % 1 == 0
        )

    def start_chain(self, number: int) -> None:
        if number:
            self._chains.append([])
            self._gains.append(1.0)

    def _held(self, weights: Any) -> int:
        start = sum(own.size for own in self._weights)
        self._weights.append(weights.astype(np.float64).reshape(-1))
        return start

    def _weigh(self, weights: Any) -> None:
        """Only the sums of integers depend on the weights' values."""
        if self.x.dtype.kind not in "biu":
            self._whole = False
        elif isinstance(weights, Deferred):
            self._gains[-1], self._whole = inf, self._whole and weights.dtype.kind in "biu"  # type: ignore[attr-defined]
        else:
            gain = float(abs(own := weights.astype(np.float64)).sum())
            self._gains[-1] *= max(gain, 1.0) if isfinite(gain) else inf
            self._whole = self._whole and bool((np.trunc(own) == own).all())

    def slide(self, operation: Operation, reach: Reach) -> None:
        """A sum is divided by its taps."""
        self._chains[-1].append(Sweep(operation, (reach,), divisor=reach.taps if operation == "sum" else 1))
        self._gains[-1] = max(self._gains[-1], reach.taps)

    def compare(self, operation: Operation, reaches: Sequence[Reach], footprint: np.ndarray) -> None:
        own = tuple(reach for reach in reaches if reach.taps > 1)
        self._chains[-1].append(Sweep(operation, own, self._held(footprint), skips_zeros=True))

    def weigh_along(self, reach: Reach, weights: Any) -> None:
        self._weigh(weights)
        self._chains[-1].append(Sweep("sum", (reach,), self._held(weights)))

    def weigh(self, reaches: Sequence[Reach], kernel: Any) -> None:
        """A zero is no part of the window. An outer product becomes a sweep for each axis."""
        self._weigh(kernel)
        own = tuple(reach for reach in reaches if reach.taps > 1)
        shape, chain = tuple(reach.taps for reach in own), self._chains[-1]
        is_padded_once = self._outside == 0 or all(reach.border != CONSTANT for reach in own)
        factors = None
        if is_padded_once and not isinstance(kernel, Deferred) and is_worth_separating(shape):
            tolerance = 2.0**-21 if self._type_name == "float32" else 2.0**-50
            with np.errstate(all="ignore"):
                factors = _factors(kernel.astype(np.float64).reshape(shape), tolerance)
        if not factors:
            return chain.append(Sweep("sum", own, self._held(kernel), skips_zeros=True))
        if (kernel == kernel.flat[0]).all():
            # A box needs no weights but its scale, which a sweep of one tap applies.
            chain += [Sweep("sum", (reach,), is_factor=True) for reach in own]
            return chain.append(Sweep("sum", (), self._held(kernel.flat[:1])))
        for reach, factor in zip(own, factors, strict=True):
            chain.append(Sweep("sum", (reach,), self._held(factor), True, is_factor=reach != own[-1]))

    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        weights = [np.concatenate(self._weights)] if len(self._weights) > 1 else self._weights
        # A power of two, so that weights which are about alike share their plan.
        gain = max(self._gains)
        gain = 2.0 ** frexp(gain)[1] if gain < 2**1000 else inf
        return (self.x, *weights), dict(
            chains=tuple(map(tuple, self._chains)),
            dtype=self._type_name,
            outside=self._outside,
            joining=self.joining,
            gain=gain,
            whole_weights=self._whole,
        )

    def plan(self) -> Plan:
        operands, options = self._call()
        return _FILTER.plan(_FILTER.take_in(self.op, *operands), None, options)

    def run(self) -> Any:
        operands, options = self._call()
        # A traced value has no byte order.
        if self._dtype.isnative or any(isinstance(operand, Deferred) for operand in operands):
            return _FILTER(operands, self._out, options)
        out = np.empty(self.x.shape, self._dtype) if self._out is None else self._out
        out[...] = _FILTER(operands, None, options)
        return out


def filters(describe: Callable[_Arguments, Request]) -> Callable[_Arguments, np.ndarray]:
    """Makes a filter of a function that describes one, which `explain` calls too."""

    @wraps(describe)
    def function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> np.ndarray:
        return describe(*args, **kwargs).run()

    function.__annotations__ = {**describe.__annotations__, "return": np.ndarray}
    EXPLAINERS[function] = lambda *args, **kwargs: describe(*args, **kwargs).plan()
    return function
