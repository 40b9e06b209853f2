"""The types that the filters' signatures share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Mode: TypeAlias = Literal[
    "reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"
]
Modes: TypeAlias = Mode | Sequence[Mode]
Output: TypeAlias = np.ndarray | DTypeLike | None
Integers: TypeAlias = int | Sequence[int]
Sigmas: TypeAlias = float | Sequence[float]
