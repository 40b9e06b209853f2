"""A validated product, and the same reduced to loop axes."""

from dataclasses import dataclass, replace

from shapes.activation import IDENTITY, Activation
from shapes.axes import Axis, axes_of, merged, turns
from shapes.view import View


@dataclass(frozen=True)
class Product:
    """out = activation(alpha * a @ b + bias + residual). `a`, `b` and `out` have one rank, at least 2.

    A batch axis on which `out` has size 1 and an operand has more is summed over.
    """

    a: View
    b: View
    out: View
    bias: View | None = None
    residual: View | None = None
    alpha: int | float = 1
    activation: Activation = IDENTITY
    sums_exactly: bool = False
    """Integer operands are summed as integers even if the activation makes `out` a float."""

    @property
    def has_epilogue(self) -> bool:
        return bool(self.bias or self.residual or self.alpha != 1 or self.activation)

    def bare(self, out: View) -> "Product":
        return Product(self.a, self.b, out)

    def transposed(self) -> "Product":
        bias, residual = (v and v.with_rank(self.out.rank).swapped() for v in (self.bias, self.residual))
        a, b, out = self.b.swapped(), self.a.swapped(), self.out.swapped()
        return replace(self, a=replace(a, constant=False), b=b, out=out, bias=bias, residual=residual)


@dataclass(frozen=True)
class Nest:
    """The loops of a product. In each axis `x` is the step of a, and `y` that of b.

    Batch axes along which b does not move count as more rows, so a stack times one matrix is one product.
    """

    batch: tuple[Axis, ...]
    stack: Axis
    rows: Axis
    columns: Axis
    summed: tuple[Axis, ...]
    depth: Axis

    @property
    def row_count(self) -> int:
        return self.stack.size * self.rows.size

    @property
    def total_depth(self) -> int:
        return turns(self.summed) * self.depth.size

    @property
    def products(self) -> int:
        return turns(self.batch) * self.row_count * self.columns.size * self.total_depth


def nest_of(product: Product) -> Nest:
    a, b, out = product.a, product.b, product.out
    sizes = tuple(
        b_size if a_size == 1 else a_size for a_size, b_size in zip(a.shape[:-2], b.shape[:-2], strict=True)
    )
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    # Over (batch..., rows, columns, depth).
    x, y = a.with_axis(a.rank - 1), b.swapped().with_axis(b.rank - 2)
    ends = {"bias": product.bias, "residual": product.residual, "out": out}
    results = {role: view and view.with_axis(view.rank) for role, view in ends.items()}
    *batch, row_axis, column_axis, depth_axis = axes_of((*sizes, rows, columns, depth), x=x, y=y, **results)
    kept = [axis for axis, size in zip(batch, out.shape, strict=False) if size == axis.size]
    summed = [axis for axis, size in zip(batch, out.shape, strict=False) if size != axis.size]
    if depth:
        *summed, depth_axis = merged([*summed, depth_axis]) or [depth_axis]
    row_axes = [Axis(), Axis(), *merged([*(axis for axis in kept if axis.y == 0), row_axis])]
    outer = merged([*(axis for axis in kept if axis.y), *row_axes[:-2]])
    return Nest(tuple(outer), row_axes[-2], row_axes[-1], column_axis, tuple(merged(summed)), depth_axis)
