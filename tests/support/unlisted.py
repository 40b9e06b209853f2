"""Runs planners that have no public function."""

from unittest.mock import patch

from numba_kernels.ops import unexported  # noqa: F401  Its operators join the table.
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.intake import arrays


def entry(name, *operands, out=None, **options):
    return OPERATORS[name](operands, out, options)


def planned(planner, *operands, **options):
    with patch.dict(OPERATORS):
        operator = Operator("unlisted", planner, arrays)
    return operator(operands, None, options)
