"""Shows that kernels are compiling, once that has gone on for a while."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic

_SHOWN_AFTER_SECONDS = 1.5
"""With the kernel that then starts, the wait passes two seconds."""
_PAUSE_SECONDS = 3
"""After so long with nothing to compile, a new wait begins."""


class Progress:
    """The line is there only while a kernel compiles, so it is gone before the program prints again."""

    def __init__(self) -> None:
        self._count, self._seconds, self._last = 0, 0.0, monotonic()

    @contextmanager
    def compiling(self, *, is_silent: bool) -> Iterator[None]:
        if (start := monotonic()) - self._last > _PAUSE_SECONDS:
            self._count, self._seconds = 0, 0.0
        self._count += 1
        is_due = self._seconds > _SHOWN_AFTER_SECONDS and not is_silent and sys.stderr
        with self._line() if is_due else nullcontext():
            yield
        self._last = monotonic()
        self._seconds += self._last - start

    def _line(self) -> AbstractContextManager[object]:
        from tqdm import tqdm

        text = f"numba-kernels: compiling kernel {self._count}, {self._seconds:.0f} s so far, for the cache"
        # None silences it off a terminal, which a notebook's stream is not.
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        return tqdm(bar_format=text, leave=False, disable=False if in_notebook else None)
