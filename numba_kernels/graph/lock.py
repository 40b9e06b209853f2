"""A lock that a forked child finds free."""

import os
import threading
from weakref import WeakKeyDictionary


class ProcessLock:
    """`with lock.here():` is re-entrant. The thread that held it at a fork does not exist in the child."""

    def here(self) -> "threading.RLock":
        return _locks.setdefault(self, threading.RLock())


_locks: "WeakKeyDictionary[ProcessLock, threading.RLock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)
