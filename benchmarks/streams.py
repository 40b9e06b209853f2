"""Time streams in which no shape comes twice, beside whichever peers are installed."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import stream_work
from benchmarks.networks import PEERS, TOLERANCE, host_cpu, in_own_process
from benchmarks.process import Process, on_threads
from benchmarks.stream_work import EAGER, Ports, Serve, Stream

WARM_UP_SHARE = 1 / 4


class Session:
    """One contender on one stream."""

    def __init__(
        self, stream: Stream, serve: Serve, own: Callable[[Any], Any] = lambda request: request
    ) -> None:
        self._stream, self._serve, self._own, self._answer = stream, serve, own, None

    def turn(self, count: int) -> tuple[float, np.ndarray]:
        """The seconds that the next requests take, stalls included, and a sample of the last answer."""
        seconds = 0.0
        for _ in range(count):
            request = self._own(self._stream.send(self._answer))  # type: ignore[attr-defined]
            start = perf_counter()
            self._answer = self._serve(request)
            seconds += perf_counter() - start
        return seconds, np.array(self._answer[0].tolist())


def compare(work: str | Path, options: argparse.Namespace) -> None:
    ports = in_own_process(_ports, work) if isinstance(work, Path) else {}
    names = [n for n in (("nk", *PEERS) if ports else EAGER[str(work)].calls) if n == "nk" or find_spec(n)]
    with ExitStack() as stack:
        processes = {
            n: stack.enter_context(closing(Process(on_threads(options.threads, is_ours=n == "nk"))))
            for n in names
        }
        (length,) = {
            process.turn(_open, work, ports, name, options.threads) for name, process in processes.items()
        }
        count = (length - (warm_up := int(length * WARM_UP_SHARE))) // options.rounds
        _, *rounds = [
            {name: process.turn(_turn, requests) for name, process in processes.items()}
            for requests in (warm_up, *[count] * options.rounds)
        ]
    print(f"\n{Path(work).name:28}{'us a call':>11}{'speed':>10}{'in all':>9}{'error':>8}")
    totals = {name: sum(turns[name][0] for turns in rounds) for name in names}
    for name in names:
        error = max(np.abs(t["nk"][1] - t[name][1]).max() / np.abs(t[name][1]).max() for t in rounds)
        speed = median(turns[name][0] / turns["nk"][0] for turns in rounds)
        against = f"{speed:9.2f}x{totals[name] / totals['nk']:8.2f}x{error:8.0e}" * (name != "nk")
        print(f"  {name:26}{totals[name] / count / options.rounds * 1e6:11.1f}{against}", flush=True)
        if not error < TOLERANCE:
            raise SystemExit("The results differ.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.streams", description=__doc__)
    parser.add_argument(
        "work",
        nargs="*",
        type=lambda text: text if text in EAGER else Path(text),
        default=list(EAGER),
        help=f"any of {', '.join(EAGER)} (the default), or the ONNX file of a text encoder, a decoder with a "
        "cache, or a recogniser of text lines",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender (default: 9)")
    options = parser.parse_args()
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    for work in options.work:
        compare(work, options)


# The rest runs in other processes.
_sessions: list[Session] = []


def _ports(path: Path) -> Ports:
    import numba_kernels as nk

    return {name: shape or () for name, shape, _ in nk.load_onnx(path).inputs}


def _open(work: str | Path, ports: Ports, contender: str, threads: int) -> int:
    if isinstance(work, Path):
        stream, length = stream_work.stream_for(ports)
        _sessions.append(Session(stream, stream_work.model_server(work, contender, threads)))
        return length
    _sessions.append(Session(EAGER[work].stream(), *stream_work.eager_server(work, contender, threads)))
    return len(EAGER[work].sizes)


def _turn(count: int) -> tuple[float, np.ndarray]:
    return _sessions[0].turn(count)


if __name__ == "__main__":
    main()
