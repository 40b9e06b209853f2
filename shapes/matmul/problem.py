"""A validated product, and the same reduced to loop axes."""

from dataclasses import dataclass, replace

from shapes.axes import Axis, merged, turns
from shapes.tile.epilogue import Epilogue, EpilogueTypes
from shapes.view import View


@dataclass(frozen=True)
class Product:
    """out = epilogue(a @ b). `a`, `b` and `out` have one rank, at least 2.

    A batch axis on which `out` has size 1 and an operand has more is summed over.
    """

    a: View
    b: View
    out: View
    sums: str
    """Their type."""
    epilogue: Epilogue = Epilogue()

    @property
    def types(self) -> EpilogueTypes:
        return self.epilogue.types(self.sums, self.out.dtype)

    def bare(self, out: View) -> "Product":
        return Product(self.a, self.b, out, self.sums)

    def transposed(self) -> "Product":
        epilogue = self.epilogue.with_addends(lambda view: view.with_rank(self.out.rank).swapped())
        a, b, out = self.b.swapped(), self.a.swapped(), self.out.swapped()
        return Product(replace(a, constant=False), b, out, self.sums, epilogue)


@dataclass(frozen=True)
class ProductAxis(Axis):
    a: int = 0
    b: int = 0
    bias: int = 0
    residual: int = 0
    out: int = 0


@dataclass(frozen=True)
class Nest:
    """The loops of a product.

    Batch axes along which b does not move count as more rows, so a stack times one matrix is one product.
    """

    batch: tuple[ProductAxis, ...]
    stack: ProductAxis
    rows: ProductAxis
    columns: ProductAxis
    summed: tuple[ProductAxis, ...]
    depth: ProductAxis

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
    a, b, epilogue = a.with_axis(a.rank - 1), b.swapped().with_axis(b.rank - 2), product.epilogue
    ends = {"bias": epilogue.bias, "residual": epilogue.residual, "out": out}
    views = {name: view and view.with_axis(view.rank) for name, view in ends.items()}
    *batch, row_axis, column_axis, depth_axis = ProductAxis.over(
        (*sizes, rows, columns, depth), a=a, b=b, **views
    )
    kept = [axis for axis, size in zip(batch, out.shape, strict=False) if size == axis.size]
    summed = [axis for axis, size in zip(batch, out.shape, strict=False) if size != axis.size]
    if depth:
        *summed, depth_axis = merged([*summed, depth_axis]) or [depth_axis]
    row_axes = [ProductAxis(), ProductAxis(), *merged([*(axis for axis in kept if axis.b == 0), row_axis])]
    outer = merged([*(axis for axis in kept if axis.b), *row_axes[:-2]])
    return Nest(
        batch=tuple(outer),
        stack=row_axes[-2],
        rows=row_axes[-1],
        columns=column_axis,
        summed=tuple(merged(summed)),
        depth=depth_axis,
    )
