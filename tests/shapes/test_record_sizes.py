"""The planners size scratch for records that only the kernels define."""

from numba_kernels.kernels.convolution import Region
from numba_kernels.kernels.strip import Row
from numba_kernels.simd.pointer import layout
from shapes.conv.job import REGION_BYTES
from shapes.tiling import ROW_BYTES


def test_the_planners_know_the_sizes():
    assert (layout(Row)[1], layout(Region)[1]) == (ROW_BYTES, REGION_BYTES)
