"""Winograd's transforms of one patch: of its inputs to the points, and of their products to its outputs."""

import operator
from collections.abc import Callable

from numba_kernels.kernels.borders import folded
from numba_kernels.kernels.conv.box import from_planes, patch_offsets
from numba_kernels.kernels.conv.winograd_transforms import transform_input, transform_output
from numba_kernels.kernels.tile.epilogue import clear_spare_lanes, finish, finish_simply, is_simple
from numba_kernels.kernels.tile.sums import Sums
from numba_kernels.simd.bridge import codegen
from numba_kernels.simd.flow import Variable, either, repeat
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer, pick, stack
from numba_kernels.simd.vector import Vector, at_most, constant, fma
from shapes.target import BLOCK
from shapes.tile.epilogue import EpilogueTypes

_TYPES = EpilogueTypes(sums="float32", bias="float32", residual="float32", out="float32")


def _transform_patch(
    size: int, lanes: int, job: Pointer, source: Callable[[int, Vector], Pointer], destination: Pointer
) -> None:
    """Down each column into the stack, then along each row out to the points."""
    halfway = stack("float32", size * size * BLOCK)
    for j in repeat(size):
        column = [source(i, j) for i in range(size)]
        for first in range(0, BLOCK, lanes):
            for k, value in enumerate(transform_input([(pixel + first).load(lanes) for pixel in column])):
                (halfway + j * BLOCK + (k * size * BLOCK + first)).store(value)
    point_stride = job.input_point
    for i in repeat(size):
        row, points = halfway + i * (size * BLOCK), destination + i * size * point_stride
        for first in range(0, BLOCK, lanes):
            for k, value in enumerate(
                transform_input([(row + (j * BLOCK + first)).load(lanes) for j in range(size)])
            ):
                (points + point_stride * k + first).store(value)


def input_transformer(size: int, lanes: int) -> Callable[..., None]:
    @codegen
    def transform_inputs(
        job: Pointer, plane: Pointer, row: Vector, column: Vector, destination: Pointer
    ) -> None:
        slides = from_planes(job.slides, job)
        down, along = slides[1], slides[2]
        height, width = down.window, along.window
        top, left, row_stride, column_stride = (
            row - height.before,
            column - width.before,
            down.x_input,
            along.x_input,
        )
        corner = plane + top * row_stride + left * column_stride
        inside = (top >= 0) & (left >= 0) & (top + size <= height.size) & (left + size <= width.size)
        with either(inside) as (interior, padded_border):
            with interior:
                _transform_patch(
                    size, lanes, job, lambda i, j: corner + j * column_stride + row_stride * i, destination
                )
            with padded_border:
                zeros = stack("float32", BLOCK)
                zeros.store(constant(0, "float32", BLOCK))
                rows, columns = height.size.bits_as("uint64"), width.size.bits_as("uint64")
                own_rows = [folded(height, top + i) for i in range(size)]

                def pixel_or_zeros(i: int, j: Vector) -> Pointer:
                    y, x = own_rows[i], folded(width, left + j)
                    within = (y.bits_as("uint64") < rows) & (x.bits_as("uint64") < columns)
                    return pick(within, plane + x * column_stride + y * row_stride, zeros)

                _transform_patch(size, lanes, job, pixel_or_zeros, destination)

    return transform_inputs


def output_transformer(side: int, size: int, lanes: int) -> Callable[..., float]:
    @codegen
    def transform_outputs(
        job: Pointer,
        strip: Pointer,
        box: Pointer,
        products: Pointer,
        plane: Vector,
        row: Vector,
        column: Vector,
    ) -> Vector:
        """Finish and store one block of a patch. Returns 0, or NaN if a sum was not finite."""
        point_stride = job.product_point
        halfway = stack("float32", side * size * BLOCK)
        for j in repeat(size):
            points = products + j * point_stride
            for first in range(0, BLOCK, lanes):
                values = [(points + point_stride * (i * size) + first).load(lanes) for i in range(size)]
                for k, value in enumerate(transform_output(values, side)):
                    (halfway + j * BLOCK + (k * size * BLOCK + first)).store(value)
        offsets = patch_offsets(job, box, plane, row, column)
        spans = from_planes(box.spans, job)
        width = at_most(spans[2].start + spans[2].count - column, side)
        simple = is_simple(strip, BLOCK) & (strip.epilogue.bias.moves >= strip.epilogue.bias.present)
        poison = Variable(constant(0, "float32", BLOCK))
        for i in repeat(at_most(spans[1].start + spans[1].count - row, side)):
            outputs = transform_output(
                [(halfway + i * (size * BLOCK) + j * BLOCK).load(BLOCK) for j in range(size)], side
            )
            poison.value = fma(sum(outputs[1:], outputs[0]), 0.0, poison.value)

            offset = offsets(i, 0)
            vectors = [[output] for output in outputs]
            with either(simple & width.equals(side)) as (simply, generally):
                with simply:
                    finish_simply(Sums(vectors, side), strip, _TYPES, offset, strip.bias.cast("float32"))
                with generally:
                    finish(Sums(vectors, width), strip, _TYPES, offset)
                    clear_spare_lanes(strip, "float32", width, offset)
        return fold(poison.value, operator.add)

    return transform_outputs
