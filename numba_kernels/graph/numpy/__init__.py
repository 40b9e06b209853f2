"""NumPy's functions on traced values. Each gives what NumPy's gives, or a TypeError that names it."""

from numba_kernels.graph.numpy import (  # noqa: F401  They fill the table of forms.
    choice,
    creation,
    indexing,
    movement,
    products,
    reductions,
    ufuncs,
)
