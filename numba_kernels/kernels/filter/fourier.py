"""A large kernel by Fourier transforms along the rolling axis, with neighbouring columns in the lanes.

Half of a block's rows are the real parts, and half the imaginary ones. Spectra stay in bit-reversed order,
which a product does not mind.
"""

from collections.abc import Iterator
from math import inf

from numba_kernels.kernels.filter.block import Block, Finisher, planes, row_length, store_up_to, wrapped
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat, when, while_true
from numba_kernels.simd.lanes import first_lanes, fold
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, at_most, constant, fma, maximum, where
from shapes.filter.job import Fourier, Step, StepKind
from shapes.filter.windows import FOURIER_VECTORS

_WIDEST_RANGE = 2.0**36
"""Beside a value this many times larger, the smallest in a block would keep few digits."""
_NOISE = 2.0**-50
"""Of the largest sum that a block could have. A result below it is taken to be zero."""
_SAFE_SUM = 2.0**960
_as_fourier = cast_to(Fourier)


def _transform(options: Pointer, values: Pointer, lanes: int, *, inverse: bool) -> None:
    """In place, on a vector of real parts and one of imaginary parts for each of `length` rows."""
    length, twiddles = options.length, options.twiddles.cast("float64")
    half = Variable(1 if inverse else length // 2)
    for _ in while_true(lambda: (half.value > 0) & (half.value < length)):
        groups = length // (half.value * 2)
        for k in repeat(half.value):
            cosine, sine = twiddles[k * groups * 2], twiddles[k * groups * 2 + 1]
            for group in repeat(groups):
                low = values + (group * half.value * 2 + k) * (2 * lanes)
                high = low + half.value * (2 * lanes)
                a, ai, b, bi = ((own + part).load(lanes) for own in (low, high) for part in (0, lanes))
                if inverse:
                    b, bi = fma(b, cosine, bi * sine), fma(bi, cosine, b * -sine)
                a, ai, b, bi = a + b, ai + bi, a - b, ai - bi
                if not inverse:
                    b, bi = fma(b, cosine, bi * -sine), fma(bi, cosine, b * sine)
                for place, value in ((low, a), (low + lanes, ai), (high, b), (high + lanes, bi)):
                    place.store(value)
        half.value = half.value * 2 if inverse else half.value // 2


def _columns_of(taps: Pointer) -> Iterator[tuple[Vector, Vector, Vector]]:
    """A run-time loop, which gives each column's number, offset and first weight."""
    for number in repeat(taps.combs.table_length()):
        comb = taps.combs[number]
        count, offset, stride, weight, weight_stride = (
            comb.count,
            comb.offset,
            comb.stride,
            comb.weight,
            comb.weight_stride,
        )
        for i in repeat(count):
            yield number * count + i, offset + i * stride, weight + i * weight_stride


def build(kind: StepKind) -> Routine:
    lanes = kind.lanes

    def zeros() -> Vector:
        return constant(0, "float64", lanes)

    def in_stage(block: Pointer, offset: Vector) -> Pointer:
        return block.stage.cast("float64") + offset

    def copy_rows(
        count: Vector, source: Pointer, pitch: Vector | int, place: Pointer, place_pitch: Vector | int
    ) -> None:
        for i in repeat(count):
            (place + i * place_pitch).store((source + i * pitch).load(lanes))

    @codegen
    def transform_weights(options: Pointer, block: Pointer) -> None:
        """[frequency][part][column], and then the sum of their magnitudes."""
        taps, rows, columns, gain = (
            options.taps,
            options.length * 2,
            options.columns,
            Variable(constant(0, "float64")),
        )
        spectra, values = in_stage(block, taps.weights), in_stage(block, options.scratch)
        for i in repeat(rows * columns // lanes):
            (spectra + i * lanes).store(zeros())
        for column, _, first in _columns_of(taps):
            for i in repeat(taps.height):
                weight = block.weights.cast("float64")[first + i * taps.weight_row]
                spectra[i * 2 * columns + column] = weight / convert(options.length, "float64")
                gain.value += abs(weight)
        spectra[rows * columns] = gain.value
        for turn in repeat(columns // lanes):
            copy_rows(rows, spectra + turn * lanes, columns, values, lanes)
            _transform(options, values, lanes, inverse=False)
            copy_rows(rows, values, lanes, spectra + turn * lanes, columns)

    def gain_of(options: Pointer, block: Pointer) -> Vector:
        return in_stage(block, options.taps.weights)[options.length * 2 * options.columns]

    @codegen
    def transform_inputs(step: Pointer, options: Pointer, block: Pointer) -> None:
        values, pitch, length, count = (
            in_stage(block, options.scratch),
            step.axes.source,
            row_length(step, block),
            block.axes.count,
        )
        first_row, wrap, half, halo = block.first_row, block.wrap, (count + 1) // 2, options.taps.height - 1
        largest, smallest = Variable(zeros()), Variable(zeros() + inf)
        for source, destination in planes(step, block):
            for turn in repeat((length + lanes - 1) // lanes):
                start, is_live = (
                    block.source.cast("float64") + source + turn * lanes,
                    first_lanes(at_most(length - turn * lanes, lanes), lanes),
                )
                for part, skipped, outputs in ((0, 0, half), (lanes, half, count - half)):
                    for i in repeat(outputs + halo):
                        value = where(
                            is_live,
                            (start + wrapped(first_row + (i + skipped) * pitch, wrap)).load(lanes),
                            0.0,
                        )
                        (values + i * (2 * lanes) + part).store(value)
                        largest.value = maximum(largest.value, size := abs(value))
                        smallest.value = where(size > 0.0, at_most(smallest.value, size), smallest.value)
                    for i in repeat(options.length - outputs - halo):
                        (values + (outputs + halo + i) * (2 * lanes) + part).store(zeros())
                _transform(options, values, lanes, inverse=False)
                copy_rows(
                    options.length * 2,
                    values,
                    lanes,
                    block.destination.cast("float64") + destination + turn * lanes,
                    pitch,
                )
        peak = fold(largest.value, maximum)
        block.peak = peak * gain_of(options, block)
        is_trusted = (peak <= fold(smallest.value, at_most) * _WIDEST_RANGE) & (
            maximum(block.peak, peak) < _SAFE_SUM
        )
        block.is_suspect = is_trusted ^ 1

    def multiply(options: Pointer, block: Pointer, start: Pointer, pitch: Vector, vectors: int) -> None:
        """Each frequency's row is correlated with that frequency's row of the weights."""
        values, spectra, columns = (
            in_stage(block, options.scratch),
            in_stage(block, options.taps.weights),
            options.columns,
        )
        for frequency in repeat(options.length):
            totals = [(Variable(zeros()), Variable(zeros())) for _ in range(vectors)]
            row, weights = start + frequency * 2 * pitch, spectra + frequency * 2 * columns
            for column, offset, _ in _columns_of(options.taps):
                w, wi = weights[column], weights[columns + column]
                for v, (real, imaginary) in enumerate(totals):
                    x, xi = ((row + offset + part + v * lanes).load(lanes) for part in (0, pitch))
                    real.value = fma(x, w, fma(xi, wi, real.value))
                    imaginary.value = fma(xi, w, fma(x, -wi, imaginary.value))
            for v, pair in enumerate(totals):
                for part, total in enumerate(pair):
                    (values + ((options.length * v + frequency) * 2 + part) * lanes).store(total.value)

    @codegen
    def finish_outputs(step: Pointer, options: Pointer, block: Pointer) -> None:
        length, count, finisher = row_length(step, block), block.axes.count, Finisher(kind, options.finish)
        half, noise, is_whole, out_pitch = (
            (count + 1) // 2,
            block.peak * _NOISE,
            options.is_whole,
            step.axes.destination,
        )
        for source, destination in planes(step, block):
            for turn in repeat((length + FOURIER_VECTORS * lanes - 1) // (FOURIER_VECTORS * lanes)):
                first = turn * (FOURIER_VECTORS * lanes)
                multiply(
                    options,
                    block,
                    block.source.cast("float64") + source + first,
                    step.axes.source,
                    FOURIER_VECTORS,
                )
                for v in repeat(at_most((length - first + lanes - 1) // lanes, FOURIER_VECTORS)):
                    values, column = (
                        in_stage(block, options.scratch) + v * options.length * (2 * lanes),
                        first + v * lanes,
                    )
                    _transform(options, values, lanes, inverse=True)
                    out = block.destination.cast("float64") + destination + column
                    for i in repeat(count):
                        value = (values + where(i < half, i * 2, (i - half) * 2 + 1) * lanes).load(lanes)
                        total = Variable(where(abs(value) <= noise, 0.0, value))
                        with when(is_whole):
                            total.value = total.value.intrinsic("rint")
                        finisher.apply([total])
                        store_up_to(out + i * out_pitch, total.value, length - column)

    def fourier(step: Step, block: Block) -> None:
        options = _as_fourier(step.options)
        if block.is_setup:
            if not options.is_inverse:
                transform_weights(options, block)
        elif options.is_inverse:
            finish_outputs(step, options, block)
        else:
            transform_inputs(step, options, block)

    return routine(fourier)
