"""Runs scripts in fresh processes, since the cache, the CPU and the thread pool are fixed at import."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

_PRELUDE = """
import numpy as np
import numba_kernels as nk
from numba_kernels.runtime import compiler

compiled = []
compiler.compile_listeners.append(compiled.append)

def check_add(size=40):
    x = np.arange(size, dtype=np.float32)
    assert np.array_equal(nk.add(x, x), 2 * x)
"""


def run_python(script, timeout=300, **environment):
    """What the script prints. It must exit cleanly."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    done = subprocess.run(
        [sys.executable, "-c", dedent(script)],
        cwd=Path(__file__).parents[2],
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"exit code {done.returncode}\n{done.stderr}"
    return done.stdout.strip()


def run_with_cache(folder, script, **environment):
    """The same, with `np`, `nk`, `check_add` and the list of variants `compiled` at hand."""
    return run_python(_PRELUDE + dedent(script), NUMBA_CACHE_DIR=folder, **environment)


def compilations_for_add(folder):
    return int(run_with_cache(folder, "check_add(); print(len(compiled))"))
