"""The copy of one matrix, from any strides to any strides, which other kernels call."""

from dataclasses import dataclass

from shapes.dtypes import bit_pattern
from shapes.plan import Spec, spec

PAIRS = spec("layout.pairs")
"""Copies bfloat16, and joins rows 2k and 2k + 1 into row k of pairs."""


@dataclass(frozen=True)
class MatrixCopy:
    """The four strides lead to the next row or column. Without `code` there is nothing to copy."""

    code: Spec | None = None
    source_row: int = 0
    source_column: int = 0
    destination_row: int = 0
    destination_column: int = 1
    row_unit: int = 1
    """Each row of the destination is filled with zeros to a multiple of this many columns."""


def interleaver(group: int) -> Spec:
    """The code that copies bytes, and joins each `group` of rows into one."""
    return spec("layout.interleave", group)


def copier(source: str, destination: str) -> Spec:
    """The code that copies between these types."""
    if source == destination:
        source = destination = bit_pattern(source)
    return spec("layout.matrix", source, destination)
