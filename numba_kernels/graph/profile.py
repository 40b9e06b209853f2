"""Times each node of a graph, in its place in a whole run."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from html import escape
from statistics import median
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np

from numba_kernels.graph.executor import Executable
from numba_kernels.graph.ir import Graph
from numba_kernels.graph.recording import Part, strides_of
from numba_kernels.runtime.host import cpu_name
from numba_kernels.runtime.memory import aligned_bytes

_RUNS = 7
_COLUMNS = ("node", "op", "kernel", "result", "ms", "share", "GFLOP/s")


@dataclass(frozen=True)
class Row:
    op: str
    kernel: str
    result: str
    seconds: float
    flops: int

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """One row for each node. Print it, or show it in a notebook. Its contents may change in any release."""

    rows: tuple[Row, ...]
    cpu: str

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        table: list[Sequence[str]] = [_COLUMNS]
        for number, row in enumerate(self.rows):
            figures = (
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / (self.seconds or 1):.1%}",
                f"{row.gflops:.1f}",
            )
            table.append((str(number), row.op, row.kernel, row.result, *figures))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{align}{width}}" for cell, align, width in zip(line, "><<<>>>", widths, strict=True)
            )
            for line in table
        ]
        return "\n".join([*lines, f"total {self.seconds * 1e3:.3f} ms on {self.cpu}"])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def profile(parts: Sequence[Part]) -> Profile:
    rows: list[Row] = []
    for part in parts:
        rows += _rows(part.graph, part.inputs)
        if host := part.ending.host:
            seconds = min(repeat(partial(host.function, *part.outputs[: host.operands]), number=1, repeat=2))
            rows.append(Row("python", host.name, "", seconds, 0))
    return Profile(tuple(rows), cpu_name())


def _twin(array: Any) -> Any:
    """A copy with the same strides, for the graph to write to."""
    if not strides_of(array):
        return deepcopy(array)
    low, high = np.lib.array_utils.byte_bounds(array)
    twin = np.ndarray(
        array.shape, array.dtype, np.empty(high - low, np.uint8), array.ctypes.data - low, array.strides
    )
    twin[...] = array
    return twin


def _rows(graph: Graph, inputs: Sequence[Any]) -> Iterator[Row]:
    executable = Executable(graph)
    calls, linked = executable.schedule.calls, executable.linked_calls()
    scratch = aligned_bytes(max((own.step.scratch_bytes for own in linked), default=0))
    inputs = [_twin(x) if i in graph.updated else x for i, x in enumerate(inputs)]
    arrays = linked[0].buffers_for(inputs) if linked else []
    samples: list[list[float]] = [[] for _ in linked]
    for _ in range(_RUNS):
        for own, times in zip(linked, samples, strict=True):
            start = perf_counter()
            own.step.entry(scratch, *arrays)
            times.append(perf_counter() - start)
    timed: dict[Any, list[Any]] = {node: [] for node in graph.nodes}
    for call, times in zip(calls, samples, strict=True):
        timed.setdefault(call.node, []).append((call.plan, median(times)))
    for node, plans in timed.items():
        op, result = (node.op, ", ".join(map(repr, node.outputs))) if node else ("results", "")
        kernel = plans[-1][0].kernel if plans else "view"
        yield Row(op, kernel, result, sum(time for _, time in plans), sum(plan.flops for plan, _ in plans))
