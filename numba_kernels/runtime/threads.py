"""When a call may use Numba's thread pool. Whenever it may not, it runs serially and gives the same bits."""

import ctypes
import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc import parallel

from numba_kernels.runtime import forks
from numba_kernels.runtime.cores import usable_cores
from numba_kernels.runtime.memory import aligned_bytes
from shapes.operands import LINE_BYTES

LOCK, PACE, PHASE, FINISHED, SHARES = range(5)
"""The cache lines of the pool's memory: a word that is 0 while nobody launches, the `Pace`, the phase that a
team is at, its count of finished tasks, and then a line for each worker's share."""
_lines = aligned_bytes((SHARES + numba.config.NUMBA_NUM_THREADS) * LINE_BYTES)
_lines[:] = 0


@dataclass(frozen=True)
class Pool:
    """What a step needs to launch. With one worker the rest is unused."""

    most_workers: int = 1
    lines: int = 0
    """The address of its memory, which belongs to whoever holds the LOCK: the workqueue layer aborts on
    concurrent launches."""
    get_threads: int = 0
    """The address of the function behind `numba.get_num_threads`, which takes 2 us from Python."""
    set_threads: int = 0


def most_workers() -> int:
    """Numba's default follows the affinity mask that it saw at import, and no quota."""
    threads = numba.config.NUMBA_NUM_THREADS
    chosen = "NUMBA_NUM_THREADS" in os.environ or threads != numba.config.NUMBA_DEFAULT_NUM_THREADS
    return threads if chosen else min(threads, usable_cores())


def _will_use_tbb() -> bool:
    layer = str(numba.config.THREADING_LAYER).lower()
    if (numba.config.THREADING_LAYER_PRIORITY[0] if layer == "default" else layer) in ("omp", "workqueue"):
        return False
    try:
        parallel._check_tbb_version_compatible()
    except ImportError:
        return False
    return True


def _try_to_start() -> None:
    # The calling thread meets the same error, and raises it.
    with suppress(ValueError):
        numba.get_num_threads()


@global_compiler_lock
def start_pool() -> None:
    """Starting it fixes multiprocessing's start method, so that is put back."""
    method = multiprocessing.get_start_method(allow_none=True)
    try:
        # OpenMP's start sets its thread's count, which is PyTorch's too. TBB's ties forks to its thread.
        if not _will_use_tbb():
            starter = threading.Thread(target=_try_to_start)
            starter.start()
            starter.join()
        numba.get_num_threads()
    finally:
        multiprocessing.set_start_method(method, force=True)


@cache
def pool() -> Pool:
    """Starts the threads, so ask only when there is work for them."""
    workers = most_workers()
    if workers == 1 or numba.config.DISABLE_JIT or not forks.may_start_threads():
        return Pool()
    start_pool()
    functions = parallel._get_num_threads, parallel._set_num_threads
    return Pool(workers, _lines.ctypes.data, *(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions))


@contextmanager
def serially() -> Iterator[None]:
    """For this thread's calls, if it may be inside a parallel loop."""
    if pool().most_workers == 1:
        yield
        return
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(threads)


def _after_fork_in_child() -> None:
    forks.note_fork()
    pool.cache_clear()
    # The parent's steps know the pool, and must find it taken for good.
    _lines[LOCK * LINE_BYTES] = parallel._is_initialized
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compilation would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork_in_child,
    )
