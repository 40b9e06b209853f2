"""`python -m numba_kernels` checks the installation. Its commands profile a model, and fill the cache."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from numba_kernels import self_check, warm_up
from numba_kernels.graph.compiled import Precision


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, not {text!r}")
    return name, _positive(size)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m numba_kernels",
        description="With no command: run a small convolution, add and matmul network, check each step "
        "against float64 NumPy, and time it beside float32 NumPy. The exit status is 1 if a result is wrong.",
    )
    commands = parser.add_subparsers(dest="command")
    summary = "run an ONNX model, and print the time of each node"
    _add_model_arguments(commands.add_parser("profile", help=summary, description=summary), optional=False)
    summary = "fill the JIT cache ahead of time: for an ONNX model, or else with the common float32 kernels"
    _add_model_arguments(commands.add_parser("warm", help=summary, description=summary), optional=True)
    return parser


def _add_model_arguments(command: argparse.ArgumentParser, optional: bool) -> None:
    command.add_argument("model", type=Path, metavar="MODEL.onnx", nargs="?" if optional else None)
    command.add_argument(
        "inputs",
        nargs="*",
        metavar="[NAME=]FILE.npy",
        help="in the model's order or by name; the rest are random",
    )
    command.add_argument("--precision", choices=get_args(Precision), default="float32")
    command.add_argument(
        "--algorithm",
        choices=("auto", "direct"),
        default="auto",
        help="of convolutions; direct rules out Winograd",
    )
    command.add_argument("--threads", type=_positive, help="default: all that Numba has")
    command.add_argument(
        "--size",
        type=_named_size,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="of a symbolic axis of the random inputs; may be repeated; default: 1",
    )


def _run_command(given: argparse.Namespace) -> None:
    if not given.model:
        return print(warm_up.fill_cache(with_common_kernels=True))
    from numba_kernels.onnx.sweep import prepare_every_size
    from numba_kernels.onnx.trial import first_run

    model, feed = first_run(
        given.model, given.inputs, given.precision, given.algorithm, given.threads, dict(given.size)
    )
    for port in model.inputs:
        print(f"{port.name}: {feed[port.name].dtype}{feed[port.name].shape}")
    if given.command == "profile":
        return print(model.profile(**feed))
    prepare_every_size(model, feed)
    print(warm_up.fill_cache(with_common_kernels=False))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.command is None:
        return self_check.run()
    try:
        _run_command(given)
    except ModuleNotFoundError as error:
        parser.exit(1, f'error: {error}. Install the "onnx" extra.\n')
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        parser.exit(1, f"error: {error}\n")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
