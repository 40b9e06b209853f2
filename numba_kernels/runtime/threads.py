"""When a call may use Numba's thread pool. Whenever it may not, it runs serially and gives the same bits."""

import ctypes
import multiprocessing
import os
import threading
from dataclasses import dataclass
from pathlib import Path

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc import parallel

from numba_kernels.runtime.memory import aligned_bytes
from shapes.plan import LINE_BYTES

_FORKED_WITHOUT_EXEC = 0x40

_busy = ctypes.c_int64(0)
"""Compiled code holds this during a parallel call: the workqueue layer aborts on concurrent launches."""
_claims = aligned_bytes(numba.config.NUMBA_NUM_THREADS * LINE_BYTES)


def _born_by_fork() -> bool:
    """Linux can tell, even though this module was not there to see the fork."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


# OpenMP kills or hangs a forked child that launches, if its parent ever did, through any library.
_serial = numba.config.NUMBA_NUM_THREADS == 1 or numba.config.DISABLE_JIT or _born_by_fork()
_started = False


def start_pool() -> None:
    """Starting it sets its thread's OpenMP count, which is PyTorch's too, and fixes the start method."""
    global _started
    with global_compiler_lock:
        method = multiprocessing.get_start_method(allow_none=True)
        starter = threading.Thread(target=numba.get_num_threads)
        starter.start()
        starter.join()
        multiprocessing.set_start_method(method, force=True)
        _started = True


@dataclass(frozen=True)
class Pool:
    """What a step needs to launch. With one worker the rest is unused."""

    most_workers: int = 1
    busy: int = 0
    """The address of a word that is 0 while nobody launches."""
    count_workers: int = 0
    """The address of the function behind `numba.get_num_threads`, which takes 2 us from Python."""
    claims: int = 0
    """The address of a cache line for each worker, which belong to whoever holds `busy`."""


def pool() -> Pool:
    """Starts the threads, so ask only when there is work for them."""
    if _serial:
        return Pool()
    if not _started:
        start_pool()
    count_workers = ctypes.cast(parallel._get_num_threads, ctypes.c_void_p).value or 0
    return Pool(numba.config.NUMBA_NUM_THREADS, ctypes.addressof(_busy), count_workers, _claims.ctypes.data)


def _after_fork_in_child() -> None:
    global _serial
    _serial, _busy.value = True, 1
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compilation would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork_in_child,
    )
