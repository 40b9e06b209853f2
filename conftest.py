pytest_plugins = ["numba_kernels.gate"]
