"""When a call may use Numba's thread pool. Whenever it may not, it runs serially and gives the same bits."""

import multiprocessing
import os
import threading
from pathlib import Path

import numba
from numba.core.compiler_lock import global_compiler_lock

_FORKED_WITHOUT_EXEC = 0x40

pool_lock = threading.Lock()
"""Held during a parallel call: the workqueue layer aborts on concurrent launches."""


def _born_by_fork() -> bool:
    """Linux can tell, even though this module was not there to see the fork."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


# OpenMP kills or hangs a forked child that launches, if its parent ever did, through any library.
_serial = numba.config.NUMBA_NUM_THREADS == 1 or _born_by_fork()
_started = False


def _start_pool() -> None:
    """Starting it sets its thread's OpenMP count, which is PyTorch's too, and fixes the start method."""
    global _started
    with global_compiler_lock:
        method = multiprocessing.get_start_method(allow_none=True)
        starter = threading.Thread(target=numba.get_num_threads)
        starter.start()
        starter.join()
        multiprocessing.set_start_method(method, force=True)
        _started = True


def available_workers() -> int:
    if _serial:
        return 1
    if not _started:
        _start_pool()
    return numba.get_num_threads()


def _after_fork_in_child() -> None:
    global _serial
    _serial = True
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compilation would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork_in_child,
    )
