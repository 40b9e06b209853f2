"""Activations as values: a formula's name, and its parameters."""

from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

from shapes import dtypes, options

SMOOTH = ("sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "hard_sigmoid", "hard_swish", "mish")
_CLIPS = {"relu": (0, inf), "relu6": (0, 6)}


@dataclass(frozen=True)
class Number:
    """A scalar in both forms, since a float cannot hold every 64-bit integer."""

    real: float = 0.0
    whole: int = 0

    @classmethod
    def of(cls, value: int | float, dtype: str) -> "Number":
        """Integer types saturate, which is what a bound needs."""
        if dtype in dtypes.FLOATS:
            return cls(float(value))
        low, high = dtypes.integer_range(dtype)
        return cls(float(value), int(min(max(value, low), high)))


@dataclass(frozen=True)
class Parameters:
    first: Number = Number()
    second: Number = Number()


@dataclass(frozen=True)
class Activation:
    formula: str = "identity"
    first: int | float = 0
    second: int | float = 0

    def __bool__(self) -> bool:
        return self.formula != "identity"

    def result_dtype(self, dtype: str) -> str:
        if self.formula != "clip":
            return dtypes.floating(dtype) if self else dtype
        bounds = (self.first, self.second)
        # As in np.clip, a float bound makes integers floats. An absent bound is an infinity.
        fractional = any(isinstance(bound, float) for bound in bounds if bound not in (-inf, inf))
        if fractional or self.first == inf or self.second == -inf:
            return dtypes.promote_weak(dtype, 0.0)
        if dtype in dtypes.FLOATS:
            return dtype
        dtype = dtypes.promote_weak(dtype, 0)
        low, high = dtypes.integer_range(dtype)
        if self.first > high or self.second < low:
            raise OverflowError(f"clip: no {dtype} lies between the bounds {self.first} and {self.second}.")
        return dtype

    def as_option(self) -> Any:
        """The plain value that a user would pass for it."""
        if self.formula == "clip":
            named = [
                name for name, bounds in _CLIPS.items() if repr(bounds) == repr((self.first, self.second))
            ]
            return named[0] if named else ("clip", self.first, self.second)
        return ("leaky_relu", self.first) if self.formula == "leaky_relu" else self.formula if self else None

    def parameters(self, dtype: str) -> Parameters:
        return Parameters(Number.of(self.first, dtype), Number.of(self.second, dtype))

    @property
    def cycles(self) -> float:
        """Roughly, for one element."""
        return 0.0 if self.formula in ("identity", "clip", "leaky_relu") else 1.5


IDENTITY = Activation()


def _clip(op: str, low: Any, high: Any) -> Activation:
    low = -inf if low is None else options.number(op, "clip's low bound", low)
    high = inf if high is None else options.number(op, "clip's high bound", high)
    if low != low or high != high:
        raise ValueError(f"{op}: a bound of clip is NaN; pass None for no bound.")
    return Activation("clip", low, high)


def read_activation(op: str, activation: Any) -> Activation:
    match activation:
        case None:
            return IDENTITY
        case Activation():
            return activation
        case str() if activation in _CLIPS:
            return Activation("clip", *_CLIPS[activation])
        case str() if activation in SMOOTH:
            return Activation(activation)
        case ["leaky_relu", slope]:
            slope = options.number(op, "leaky_relu's slope", slope)
            if not isfinite(slope):
                raise ValueError(f"{op}: leaky_relu's slope must be finite, not {slope}.")
            return Activation("leaky_relu", slope)
        case ["clip", low, high]:
            return _clip(op, low, high)
    raise ValueError(
        f"{op}: unknown activation {activation!r}. Use None, {', '.join(map(repr, (*_CLIPS, *SMOOTH)))}, "
        "('leaky_relu', slope) or ('clip', low, high)."
    )
