"""Joins the results of a filter's chains, with the arithmetic of the result's own type, as SciPy does."""

from numba_kernels.kernels.filter.block import Block, planes, row_length
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.pointer import Pointer
from shapes.dtypes import FLOATS, ITEM_BYTES
from shapes.filter.job import Combine, Step
from shapes.operands import LINE_BYTES


def build(work: str, dtype: str) -> Routine:
    lanes = LINE_BYTES // ITEM_BYTES[work]

    @codegen
    def run_rows(step: Pointer, block: Pointer) -> None:
        options, length = step.options.cast(Combine), row_length(step, block)
        earlier, squares, adds, roots = options.earlier, options.squares, options.adds, options.roots
        for row, _ in planes(step, block):
            start = block.source.cast(work) + row
            for turn in repeat((length + lanes - 1) // lanes):
                place = start + turn * lanes
                total = Variable(convert(place.load(lanes), dtype))
                with when(squares):
                    total.value *= total.value
                with when(adds):
                    total.value += convert((place + earlier).load(lanes), dtype)
                with when(roots):
                    real = convert(total.value, dtype if dtype in FLOATS else "float64")
                    total.value = convert(real.intrinsic("sqrt"), dtype)
                place.store(total.value)

    def combine(step: Step, block: Block) -> None:
        if not block.is_setup:
            run_rows(step, block)

    return routine(combine)
