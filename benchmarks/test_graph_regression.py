"""The regression suite's compiled functions, which also reach the kernels that the table of cases cannot."""

import numba
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.runtime.host import cpu_name

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((1, 96, 56, 56), np.float32)


def rolled(x, library=nk):
    x = library.concatenate([x[:, 3:], x[:, :3]], 1)
    return library.concatenate([x[:, :, 3:], x[:, :, :3]], 2)


# The kernel, the function, and the same in NumPy.
GRAPHS = {
    "gather": (rolled, lambda x: rolled(x, np)),
    "copy": (lambda x: nk.concatenate([x, x], 1), lambda x: np.concatenate([x, x], 1)),
    "reorder": (nk.to_blocked, lambda x: x),
    "softmax.columns": (lambda x: nk.softmax(x, 1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "elementwise.strided": (lambda x: x[..., ::9] + 1, lambda x: x[..., ::9] + 1),
}


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("kernel", GRAPHS)
def test_graph_speed(benchmark, kernel):
    function, reference = GRAPHS[kernel]
    fast = nk.compile(function)
    np.testing.assert_allclose(fast(IMAGE), reference(IMAGE.astype(np.float64)), atol=1e-6)
    assert kernel in [row.kernel for row in fast.profile(IMAGE)]

    benchmark.extra_info.update(kernel=kernel, cpu=cpu_name(), threads=numba.get_num_threads())
    benchmark(fast, IMAGE)
