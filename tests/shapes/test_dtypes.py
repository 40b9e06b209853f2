"""The type rules, against NumPy's."""

import numpy as np
import pytest

from shapes import dtypes
from tests.support import data

every_type = pytest.mark.parametrize("dtype", data.ALL_TYPES, ids=str)


@every_type
def test_promotion_of_every_pair(dtype):
    # Not np.result_type, which has no answer for bfloat16 with most types.
    expected = {other.name: (np.ones(1, dtype) + np.ones(1, other)).dtype.name for other in data.ALL_TYPES}
    assert {other: dtypes.promote(dtype.name, other) for other in dtypes.ITEM_BYTES} == expected


@every_type
@pytest.mark.parametrize("scalar", [True, 1, 1.0], ids=repr)
def test_python_scalars_are_weak(dtype, scalar):
    # ml_dtypes lets a Python float widen bfloat16; we treat it as NumPy treats float16.
    expected = dtype if dtype == data.BFLOAT16 else np.result_type(dtype, scalar)
    assert dtypes.promote_weak(dtype.name, scalar) == expected.name
