"""What `ops/weight_values.py` finds out about weights, as compiled code finds it."""

import numpy as np

ONE_SIGN, WHOLE = 1, 2


def weight_kinds(weight: np.ndarray) -> int:
    """The first few of a trained layer show that it is of neither kind."""
    above = below = whole = True
    for value in weight.flat:
        above, below, whole = above and value >= 0, below and value <= 0, whole and np.trunc(value) == value
        if not (above or below or whole):
            break
    return ONE_SIGN * (above or below) + WHOLE * whole
