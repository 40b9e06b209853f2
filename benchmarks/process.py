"""A process that is suspended except during its turn."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch


def on_threads(threads: int, *, is_ours: bool) -> dict[str, str]:
    """The environment that gives a contender that many threads."""
    environment = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    # In our process BLAS only computes the reference, and must leave no thread spinning.
    return {**environment, "OPENBLAS_NUM_THREADS": "1" if is_ours else str(threads)}


class Process:
    """Thread pools spin after a call, and would take cores from the next contender if left running."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        with patch.dict(os.environ, environment):
            self._pid = self._pool.submit(os.getpid).result()

    def turn(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._signal(signal.SIGCONT)
        try:
            result = self._pool.submit(function, *arguments).result()
        finally:
            self._signal(signal.SIGSTOP)
        # Its threads spin on until the signal is taken, which can be a scheduler tick later.
        os.waitpid(self._pid, os.WUNTRACED)
        return result

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        self._pool.shutdown(cancel_futures=True)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):  # the pool reports a crash
            os.kill(self._pid, number)
