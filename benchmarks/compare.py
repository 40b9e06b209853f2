"""Time numba-kernels beside whichever peers are installed."""

import argparse
import os
import sys
from contextlib import ExitStack, closing
from importlib.metadata import packages_distributions, version

from benchmarks.cases import SUITES, Case
from benchmarks.contenders import CONTENDERS, US
from benchmarks.reference import WrongResultError
from benchmarks.report import Report, Row
from benchmarks.worker import Timing, Worker
from numba_kernels.runtime.host import cpu_name


def main() -> int:
    options = parse_options()
    if "OPENBLAS_CORETYPE" in os.environ:
        print("OPENBLAS_CORETYPE is set, which may slow NumPy: see docs/benchmarking.md", file=sys.stderr)
    outcomes = []
    for name in options.suites or SUITES:
        cases = [case for case in SUITES[name].cases if options.match in str(case.problem)]
        wanted = [entry for entry in (US, *SUITES[name].rivals) if entry in options.only]
        contenders = [entry for entry in wanted if CONTENDERS[entry].is_installed]
        if cases and contenders:
            for threads in options.threads:
                entries = ", ".join(map(describe, wanted))
                print(f"\n{name}, threads: {threads}, {cpu_name()} ({entries})")
                outcomes.append(run_suite(name, cases, contenders, threads, options))
    if not outcomes:
        print("No case and installed contender fit these options.", file=sys.stderr)
    return 0 if outcomes and all(outcomes) else 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="default: 1 2")
    parser.add_argument("--rounds", type=positive, default=3, help="turns for each contender (default: 3)")
    parser.add_argument("--seconds", type=float, help="length of a turn (default: the suite's own)")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases whose name contains this")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="whom to time")
    parser.add_argument("--check-peers", action="store_true", help="check the rivals' results too")
    options = parser.parse_args()
    # Before Python 3.12, `choices` rejects an empty list of positionals.
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite named {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def describe(name: str) -> str:
    contender = CONTENDERS[name]
    if contender.is_ours:
        return name
    if not contender.is_installed:
        return f"{name} not installed"
    return f"{name} {version(packages_distributions()[contender.package][0])}"


def run_suite(
    name: str, cases: list[Case], contenders: list[str], threads: int, options: argparse.Namespace
) -> bool:
    """Print the suite's table, and say whether every result was right."""
    suite = SUITES[name]
    report = Report(suite, cases, contenders)
    print(report.header(), flush=True)
    rows = []
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(contender, threads))) for contender in contenders]
        for case in cases:
            try:
                for worker in workers:
                    worker.prepare(case.problem, checked=worker.name == US or options.check_peers)
            except WrongResultError as error:
                print(f"WRONG RESULT from {worker.name}: {error}", flush=True)
                continue
            rows.append(Row(case, take_turns(workers, options.rounds, options.seconds or suite.turn_seconds)))
            print(report.row(rows[-1]), flush=True)
    if len(rows) < len(cases):
        return False
    print(*report.summary(rows), sep="\n", flush=True)
    return True


def take_turns(workers: list[Worker], rounds: int, seconds: float) -> dict[str, Timing]:
    """Turns alternate, so that a slow spell of the machine falls on all alike.

    A worker answers with its best turn so far, since noise only ever adds time.
    """
    return {worker.name: worker.measure(seconds) for _ in range(rounds) for worker in workers}


if __name__ == "__main__":
    sys.exit(main())
