"""Spreads the gradient of each pooled output over its window."""

from collections.abc import Iterator
from math import inf, prod
from typing import Literal

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector, at_least, at_most, constant, where
from shapes.conv.pool_grad import PoolGradJob, PoolGradOperands
from shapes.dtypes import ITEM_BYTES
from shapes.target import BLOCK


class _Taps:
    """Those of one output along one axis that are inside the image."""

    def __init__(self, window: Pointer, output: Vector, count_padding: Vector) -> None:
        start, self.dilation = output * window.stride - window.before, window.dilation

        def below(position: Vector | int) -> Vector:
            count = Variable(at_least(position - start, 0))
            with when(self.dilation > 1):
                count.value = (count.value + self.dilation - 1) // self.dilation
            return at_most(count.value, window.kernel)

        skipped = below(0)
        self.first, self.count = start + skipped * self.dilation, below(window.size) - skipped
        self.divisor = where(count_padding.differs(0), below(window.size + window.after), self.count)

    def __iter__(self) -> Iterator[Vector]:
        return (self.first + tap * self.dilation for tap in repeat(self.count))


def build(mode: Literal["max", "sum", "picks"], dtype: str) -> Routine:
    numbers = f"int{8 * ITEM_BYTES[dtype]}"

    def run_window(job: Pointer, taps: list[_Taps], x: Pointer, image: Pointer, pooled: Pointer) -> None:
        """`image` and `pooled` are the gradients of x and of this output."""

        def places() -> Iterator[tuple[Vector, Vector]]:
            """Each tap's number, from 1, and its offset."""
            number = Variable(constant(0, numbers))
            for plane in taps[0]:
                for row in taps[1]:
                    for column in taps[2]:
                        number.value += 1
                        yield (
                            number.value,
                            ((plane * job.windows[1].size + row) * job.windows[2].size + column) * BLOCK,
                        )

        if mode == "sum":
            share = pooled.load(BLOCK) / convert(prod(own.divisor for own in taps), dtype)  # type: ignore[arg-type]
            for _, at in places():
                (image + at).store((image + at).load(BLOCK) + share)
            return
        best, winner = Variable(constant(-inf, dtype, BLOCK)), Variable(constant(1, numbers, BLOCK))
        for number, at in places():
            value = (x + at).load(BLOCK)
            wins = (value > best.value) | value.is_nan()
            best.value, winner.value = where(wins, value, best.value), where(wins, number, winner.value)
        grad = Variable(constant(0, dtype, BLOCK) if mode == "picks" else pooled.load(BLOCK))
        for number, at in places():
            own, won = (image + at).load(BLOCK), winner.value.equals(number)
            if mode == "picks":
                grad.value = where(won, own, grad.value)
            else:
                (image + at).store(own + where(won, grad.value, 0.0))
        if mode == "picks":
            pooled.store(grad.value)

    @codegen
    def run_block(job: Pointer, operands: Pointer, task: Vector) -> None:
        inputs, outputs = (
            prod(map(size, range(3))) * BLOCK
            for size in (lambda i: job.windows[i].size, job.outputs.__getitem__)
        )
        image, pooled = (
            own.cast(dtype) for own in (operands.out, operands.grad)[:: -1 if mode == "picks" else 1]
        )
        image, x, at = image + task * inputs, operands.x.cast(dtype) + task * inputs, Variable(task * outputs)
        if mode != "picks":
            zero_run(image, inputs)
        for plane in repeat(job.outputs[0]):
            across = _Taps(job.windows[0], plane, job.count_padding)
            for row in repeat(job.outputs[1]):
                down = _Taps(job.windows[1], row, job.count_padding)
                for column in repeat(job.outputs[2]):
                    run_window(
                        job,
                        [across, down, _Taps(job.windows[2], column, job.count_padding)],
                        x,
                        image,
                        pooled + at.value,
                    )
                    at.value += BLOCK

    def pool_grad(job: PoolGradJob, operands: PoolGradOperands, tasks: Tasks) -> None:
        for task in range(tasks.start, tasks.stop):
            run_block(job, operands, task)

    return routine(pool_grad)
