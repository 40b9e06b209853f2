"""Operators on 8-bit and 4-bit operands, and the forms in which constant matrices are stored for them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.ops import intake
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.weights import Weights
from shapes.elementwise.activation import activated_dtype
from shapes.elementwise.expression import Block, Expression, Source, Step, X, append_steps
from shapes.quantised.conv import plan_integer_conv
from shapes.quantised.linear import DEEPEST_INT8, plan_int4_linear, plan_int8_linear
from shapes.quantised.product import plan_integer_matmul
from shapes.tile.kind import CODE_WORDS, NIBBLE_BLOCK

_FEWEST_LEVELLED_OUTPUTS = 64
_AT_ONCE = 2**18
"""Weights are quantised so many at a time, so that the temporaries stay in the cache."""
_LEVELS_TRIED = np.array([8, 8.5, 9, 7.5], np.float32)
"""What a block's largest weight may be in steps. Clipping it a little can suit the others better."""


def _take_in(op: str, *operands: Any) -> tuple[Any, ...]:
    return tuple(own if own is None else intake.as_operand(op, "an operand", own) for own in operands)


INTEGER_MATMUL = Operator("matmul", plan_integer_matmul, _take_in, variant=" of bytes", traits=Trait.ENDING)
Operator("integer_conv", plan_integer_conv, _take_in, traits=Trait.ENDING | Trait.WINDOW)
LINEARS = {
    precision: Operator("Linear", planner, _take_in, variant=f" in {precision}", traits=Trait.ENDING)
    for precision, planner in (("int8", plan_int8_linear), ("int4", plan_int4_linear))
}


def affine_then(activation: Expression, alpha: float, first: int, addends: int, dtype: str) -> Block:
    """The usual epilogue as an ending, whose addends are the inputs from `first` on."""
    affine = sum(map(Source, range(first, first + addends)), X if alpha == 1 else X * alpha)
    steps = [affine.typed(dtype)]
    append_steps(steps, activation.typed(activated_dtype(activation, dtype)), [Step(0)])
    return Block(tuple(steps))


def nibble_blocks(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None = None) -> np.ndarray:
    """As `plan_int4_linear` takes them. Each of (outputs, blocks) has 16 bytes of codes."""
    floats = [scales] if zeros is None else [scales, -(scales * zeros)]
    words = np.ascontiguousarray(codes).view("<u4")
    return np.concatenate([words, np.stack(floats, -1).astype(np.float32).view(np.uint32)], -1)


def _in_steps(weights: np.ndarray, scales: Any, low: int, high: int) -> np.ndarray:
    return np.rint(weights / np.where(scales, scales, 1)).clip(low, high)


def _row_scales(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows).max(1) / np.float32(127)


def _bytes(rows: np.ndarray) -> np.ndarray:
    return _in_steps(rows, _row_scales(rows)[:, None], -127, 127).astype(np.int8)


def _nibbles(rows: np.ndarray) -> np.ndarray:
    """The largest weight of a block goes on the side that has a step more."""
    blocks = np.pad(rows, ((0, 0), (0, -rows.shape[1] % NIBBLE_BLOCK))).reshape(len(rows), -1, NIBBLE_BLOCK)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
    units = blocks / np.where(peaks, -peaks, 1)
    misses = (units - _in_steps(units, 1 / own, -8, 7) / own for own in _LEVELS_TRIED)
    levels = _LEVELS_TRIED[np.argmin([np.einsum("ijk,ijk->ij", own, own) for own in misses], 0)]
    scales = -peaks / levels[..., None]
    codes = (_in_steps(blocks, scales, -8, 7) + 8).astype(np.uint8)
    return nibble_blocks(codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0])


def obstacle(weight: np.ndarray, precision: str, features: int) -> str | None:
    if not weight.size:
        return "the weight is empty"
    if not np.isfinite([np.float32(weight.min()), np.float32(weight.max())]).all():
        return "the weight is not all finite"
    too_deep = precision == "int8" and features > DEEPEST_INT8
    return f"over {DEEPEST_INT8} features could overflow the sums" if too_deep else None


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    pieces = np.array_split(rows, min(rows.size // _AT_ONCE + 1, len(rows)))
    return (np.ascontiguousarray(own, np.float32) for own in pieces)


def _levelling(rows: np.ndarray) -> np.ndarray:
    """Each feature's gain and mean; or no rows, if none needs them.

    Some features, as in GPT-2's last layer, have nearly one weight in all outputs, and are fed huge values.
    Their mean is multiplied apart, in float32, and what is left of them is scaled up as x is scaled down.
    """
    means = sum(own.sum(0, np.float64) for own in _chunks(rows)) / len(rows)
    spreads = np.sqrt(sum(np.square(own - means).sum(0) for own in _chunks(rows)) / len(rows))
    is_lopsided, usual = np.abs(means) > spreads, np.median(spreads)
    if len(rows) < _FEWEST_LEVELLED_OUTPUTS or not is_lopsided.any():
        return np.zeros((0, rows.shape[1]), np.float32)
    gains = np.where(is_lopsided, (spreads / (usual or 1)).clip(2**-10, 1), 1)
    return np.array([gains, means * is_lopsided], np.float32)


class Quantised(NamedTuple):
    """A matrix of (outputs, features)."""

    precision: str
    features: int
    parts: Sequence[Weights]
    """Its codes and scales, or its blocks; and then its levelling."""

    @classmethod
    def of(cls, weight: Weights, precision: str, *, is_transposed: bool = False) -> "Quantised":
        def derived(name: object, make: Callable[[np.ndarray], np.ndarray]) -> Weights:
            return weight.derived((name, is_transposed), lambda own: make(own.T if is_transposed else own))

        def levelled(make: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
            gains, means = levelling.array if levelling.array.size else (1, 0)
            return np.concatenate([make((own - means) / gains) for own in _chunks(rows)])

        levelling, makers = (
            derived("levelling", _levelling),
            (_bytes, _row_scales) if precision == "int8" else (_nibbles,),
        )
        parts = (derived(make, partial(levelled, make)) for make in makers)
        return cls(precision, weight.shape[not is_transposed], [*parts, levelling])

    def decoded(self) -> np.ndarray:
        first, *scales, levelling = (own.array for own in self.parts)
        if scales:
            rows = first * scales[0][:, None]
        else:
            codes = first[..., :CODE_WORDS, None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15
            steps = codes.reshape(*first.shape[:2], NIBBLE_BLOCK).astype(np.float32) - 8
            rows = (steps * first[..., CODE_WORDS:].view(np.float32)).reshape(len(first), -1)[
                :, : self.features
            ]
        return rows * levelling[0] + levelling[1] if levelling.size else rows

    def options(self, addends: int, activation: Expression, alpha: float = 1) -> dict[str, Any]:
        """Of its operator, whose operands are x, the parts and then the addends."""
        return {"expression": affine_then(activation, alpha, 1 + len(self.parts), addends, "float32")}
