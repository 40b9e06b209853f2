"""Whether a process may start threads although it was forked.

A fork copies a thread pool's records but not its threads. OpenMP then hangs or kills a child that launches,
if the parent ever did, through any library.
"""

import os
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40
# Places in /proc/PID/stat, after the name.
_FLAGS, _THREADS = 6, 17
_NUMBAS_POOLS = (b"/omppool.", b"/tbbpool.", b"/workqueue.")
_OPENMP_RUNTIMES = (b"/libgomp", b"/libiomp", b"/libomp")
_saw_fork = False


def _status(process: Path, place: int) -> int:
    return int((process / "stat").read_bytes().rpartition(b")")[2].split()[place])


def _was_forked(process: Path) -> bool:
    return bool(_status(process, _FLAGS) & _FORKED_WITHOUT_EXEC)


def _is_clean_fork_server(parent: Path) -> bool:
    """A fork server runs none of the user's work, so what it holds now it held at the fork."""
    if b"multiprocessing.forkserver" not in (parent / "cmdline").read_bytes() or _was_forked(parent):
        return False
    libraries = (parent / "maps").read_bytes()
    ran_openmp = _status(parent, _THREADS) > 1 and any(name in libraries for name in _OPENMP_RUNTIMES)
    return not ran_openmp and not any(name in libraries for name in _NUMBAS_POOLS)


def may_start_threads() -> bool:
    """Linux can tell of a fork even if this module was not there to see it."""
    forked = _saw_fork
    try:
        forked = forked or _was_forked(Path("/proc/self"))
        return not forked or _is_clean_fork_server(Path(f"/proc/{os.getppid()}"))
    except OSError:
        return not forked


def note_fork() -> None:
    global _saw_fork
    _saw_fork = True
