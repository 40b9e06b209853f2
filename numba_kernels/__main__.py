"""`python -m numba_kernels` checks the installation."""

from numba_kernels.self_check import main

if __name__ == "__main__":
    raise SystemExit(main())
