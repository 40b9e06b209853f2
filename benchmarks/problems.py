"""What a benchmark computes, as plain values that every contender reads."""

from dataclasses import MISSING, dataclass, fields
from functools import partial
from math import prod
from types import ModuleType
from typing import Literal

import numpy as np

Shape = tuple[int, ...]
Padding = tuple[tuple[int, int], tuple[int, int]]


def _spell(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_spell, value)) or "0d"
    return str(value)


@dataclass(frozen=True, kw_only=True)
class Problem:
    dtype: str = "float32"

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        """Operations of the plain formula; one an element where there is no agreed count."""
        return prod(self.operand_shapes["x"])

    def __str__(self) -> str:
        # Defaults are left out, so that a new option renames no case.
        words = [] if hasattr(self, "op") else [type(self).__name__.lower()]
        for field in sorted(fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            if field.default is MISSING:
                words.append(_spell(value))
            elif value != field.default:
                words.append(field.name if value is True else f"{field.name}={_spell(value)}")
        return " ".join(words)


@dataclass(frozen=True)
class Conv(Problem):
    """`x` is given as NCHW, whatever `layout` it is held in. `one_off` calls the function, not a layer."""

    x: Shape
    weight: Shape
    stride: int = 1
    padding: int | Padding = 0
    dilation: int = 1
    groups: int = 1
    bias: bool = False
    residual: Shape | None = None
    activation: str | None = None
    layout: Literal["blocked", "NCHW", "NHWC"] = "blocked"
    one_off: bool = False
    algorithm: str = "auto"
    tile_2x2: bool = False

    @property
    def edges(self) -> Padding:
        if isinstance(self.padding, int):
            return (self.padding, self.padding), (self.padding, self.padding)
        return self.padding

    @property
    def out_shape(self) -> Shape:
        pixels = (
            (size + sum(edge) - self.dilation * (taps - 1) - 1) // self.stride + 1
            for size, edge, taps in zip(self.x[2:], self.edges, self.weight[2:], strict=True)
        )
        return self.x[0], self.weight[0], *pixels

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        shapes = {"x": self.x, "weight": self.weight}
        if self.bias:
            shapes["bias"] = self.weight[:1]
        if self.residual is not None:
            shapes["residual"] = self.residual
        return shapes

    @property
    def flops(self) -> int:
        return 2 * prod(self.out_shape) * prod(self.weight[1:])


@dataclass(frozen=True)
class Conv1d(Problem):
    x: Shape
    weight: Shape

    @property
    def as_2d(self) -> Conv:
        return Conv((*self.x, 1), (*self.weight, 1))

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x, "weight": self.weight}

    @property
    def flops(self) -> int:
        return self.as_2d.flops


@dataclass(frozen=True)
class Window(Problem):
    """A convolution of any number of axes, perhaps transposed. `one_off` is as for `Conv`."""

    op: str
    x: Shape
    weight: Shape
    stride: int = 1
    padding: int = 0
    one_off: bool = False

    @property
    def is_transposed(self) -> bool:
        return "transpose" in self.op

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x, "weight": self.weight}

    @property
    def flops(self) -> int:
        """As if it were padded to keep its size."""
        windows = prod(self.x) // self.x[1] // (1 if self.is_transposed else self.stride ** (len(self.x) - 2))
        return 2 * windows * prod(self.weight)


@dataclass(frozen=True)
class Filter(Problem):
    """A function of `ndimage`, along the first `axes`. A Gaussian's `size` is its sigma."""

    op: str
    size: int
    x: Shape
    axes: int = 2

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x}

    @property
    def weights(self) -> np.ndarray:
        """A blur that has no structure to exploit."""
        weights = np.random.default_rng(1).random((self.size,) * self.axes, np.float32)
        return weights / weights.sum()

    def call(self, ndimage: ModuleType, x: np.ndarray) -> partial[np.ndarray]:
        argument = self.weights if self.op == "correlate" else self.size
        return partial(getattr(ndimage, self.op), x, argument, axes=tuple(range(self.axes)))


@dataclass(frozen=True)
class Unary(Problem):
    """An activation or a softmax; its subclasses are the other functions of one array."""

    op: str
    x: Shape

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x}


@dataclass(frozen=True)
class Pool(Unary):
    size: int
    stride: int = 1
    padding: int = 0
    blocked: bool = True


@dataclass(frozen=True)
class Reduce(Unary):
    axis: int | Shape | None = None
    blocked: bool = False


@dataclass(frozen=True)
class SumToShape(Problem):
    x: Shape
    shape: Shape

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x}


@dataclass(frozen=True)
class Prelu(Problem):
    x: Shape

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x, "alpha": self.x[1:2]}


@dataclass(frozen=True)
class LayerNorm(Problem):
    x: Shape

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x, "weight": self.x[-1:], "bias": self.x[-1:]}


@dataclass(frozen=True)
class Binary(Problem):
    """`layout` is how `x` lies in memory. `allocates` times the call without `out=`."""

    op: str
    x: Shape
    y: Shape
    layout: Literal["contiguous", "strided", "transposed", "blocked"] = "contiguous"
    activation: str | None = None
    allocates: bool = False

    @property
    def out_shape(self) -> Shape:
        return np.broadcast_shapes(self.x, self.y)

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"x": self.x, "y": self.y}

    @property
    def flops(self) -> int:
        return prod(self.out_shape)


@dataclass(frozen=True)
class Matmul(Problem):
    """`constant_b` lets a contender pack `b` beforehand. `unfused` adds the residual in a second call."""

    a: Shape
    b: Shape
    transpose_b: bool = False
    constant_b: bool = False
    bias: bool = False
    residual: Shape | None = None
    activation: str | None = None
    unfused: bool = False

    @property
    def out_shape(self) -> Shape:
        columns = () if len(self.b) == 1 else (self.b[-2 if self.transpose_b else -1],)
        return *np.broadcast_shapes(self.a[:-2], self.b[:-2]), *self.a[-2:-1], *columns

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        shapes = {"a": self.a, "b": self.b}
        if self.bias:
            shapes["bias"] = self.out_shape[-1:]
        if self.residual is not None:
            shapes["residual"] = self.residual
        return shapes

    @property
    def flops(self) -> int:
        return 2 * prod(self.out_shape) * self.a[-1]


@dataclass(frozen=True)
class MatmulGrad(Problem):
    a: Shape
    b: Shape

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"a": self.a, "b": self.b, "grad": Matmul(self.a, self.b).out_shape}

    @property
    def flops(self) -> int:
        return 2 * Matmul(self.a, self.b).flops


@dataclass(frozen=True)
class Attention(Problem):
    q: Shape
    kv: Shape
    causal: bool = False

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return {"q": self.q, "k": self.kv, "v": self.kv}

    @property
    def flops(self) -> int:
        return 4 * prod(self.q) * self.kv[-2]
