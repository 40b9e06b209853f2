"""A constant operand, and its packed forms."""

import numpy as np

from numba_kernels.kernels.step import run_packing
from shapes.plan import Program

_MOST_FORMS = 4


class Weights:
    """Owns a copy of the plain array, which is what pickles, and packs it when a format is first needed."""

    def __init__(self, array: np.ndarray, *, weak: bool = False) -> None:
        self.array = np.array(array, order="C")
        self.array.flags.writeable = False
        self.weak = weak
        """It was typed as a list, so it takes the type of whatever it meets."""
        self.shape, self.dtype = self.array.shape, self.array.dtype
        self.key = "constant", self.shape, self.dtype, weak
        self.casts: dict[np.dtype, Weights] = {}
        self._packed: dict[str, np.ndarray] = {}

    def packed(self, name: str, program: Program) -> np.ndarray:
        """`name` stands for the program, and is quicker to hash."""
        form = self._packed.get(name)
        if form is None:
            form = run_packing(program, self.array)
            recent = list(self._packed.items())[1 - _MOST_FORMS :]
            self._packed = dict([*recent, (name, form)])
        return form
