"""The working tree and a revision's, and a process in each that takes turns with the other."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryFile

import pytest

from numba_kernels.gate import runner

_EXIT_SECONDS = 30


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise pytest.UsageError(f"--benchmark-against: `git {' '.join(arguments)}`: {done.stderr.strip()}")
    return done.stdout.removesuffix("\n")


@dataclass(frozen=True)
class Tree:
    name: str
    root: Path
    working_root: Path

    @classmethod
    def working(cls, folder: Path) -> "Tree":
        root = Path(_git(folder, "rev-parse", "--show-toplevel"))
        return cls("the working tree", root, root)

    def at(self, revision: str, folder: Path) -> "Tree":
        """A clone, which leaves the user's repository as it is."""
        commit = _git(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        _git(folder, "clone", "--quiet", "--shared", "--no-checkout", str(self.root), ".")
        _git(folder, "checkout", "--quiet", "--detach", commit)
        return Tree(revision, folder.resolve(), self.root)

    def own(self, path: str) -> str:
        """This tree's counterpart of a path into the working tree, if it has one."""
        file, *test = path.split("::")
        if Path(file).is_relative_to(self.working_root):
            moved = self.root / Path(file).relative_to(self.working_root)
            return "::".join([str(moved), *test]) if moved.exists() else path
        return path


class Contestant:
    """A runner in one tree. It is suspended outside its turns, since thread pools spin after a call."""

    def __init__(self, tree: Tree, config: pytest.Config, tests: list[str]) -> None:
        self.tree, self._tests, self._stop = tree, tests, runner.Stop(-1)
        self._log = TemporaryFile()  # noqa: SIM115  Closed with the process.
        self._connection, theirs = Pipe()
        invoked = config.invocation_params
        paths = [
            own for path in sys.path if Path(own := tree.own(os.path.abspath(path))).is_relative_to(tree.root)
        ]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", runner.__file__, str(theirs.fileno())],
                cwd=tree.own(str(invoked.dir)),
                env={**os.environ, "PYTHONPATH": os.pathsep.join([*paths, str(tree.root), *sys.path])},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
            )
        self._connection.send(([tree.own(str(a)) for a in invoked.args], tests, tree.root, tree.working_root))

    def _receive(self) -> tuple[int, str] | float:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError):
            if self._process.wait() in (
                pytest.ExitCode.OK,
                pytest.ExitCode.TESTS_FAILED,
                pytest.ExitCode.NO_TESTS_COLLECTED,
            ):
                return len(self._tests), ""
            self._log.seek(0)
            output = self._log.read().decode(errors="replace")
            pytest.exit(f"pytest ended early in {self.tree.name}:\n{output}", pytest.ExitCode.INTERNAL_ERROR)
        self._suspend()
        return answer

    def _suspend(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        if self._process.returncode is None:
            # Its threads spin on until the signal is taken, which can be a scheduler tick later.
            os.waitpid(self._process.pid, os.WUNTRACED)

    def _send(self, core: int | None) -> None:
        self._process.send_signal(signal.SIGCONT)
        with suppress(OSError):  # `_receive` reports it.
            self._connection.send(core)

    def reaches(self, test: str) -> bool:
        """Run on to the test's benchmark. False if this tree has none, and a failure if it breaks first."""
        number = self._tests.index(test)
        while self._stop.test < number:
            if self._stop.test >= 0:
                self._send(None)
            self._stop = runner.Stop(*self._receive())  # type: ignore[misc]
        if self._stop.test == number and self._stop.trouble:
            pytest.fail(f"It cannot be timed in {self.tree.name}:\n{self._stop.trouble}", pytrace=False)
        return self._stop.test == number

    def turn(self, core: int) -> float:
        """The seconds that a call takes."""
        self._send(core)
        if isinstance(answer := self._receive(), tuple):
            self._stop = runner.Stop(*answer)
            pytest.fail(f"It failed in {self.tree.name}:\n{self._stop.trouble}", pytrace=False)
        return answer

    def close(self) -> None:
        self._connection.close()
        self._process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._log.close()
