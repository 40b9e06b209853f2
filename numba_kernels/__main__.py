"""`python -m numba_kernels` checks the installation, and `python -m numba_kernels profile` times a model."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from numba_kernels import self_check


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
    summary = "run an ONNX model, and print the time of each node"
    profile = parser.add_subparsers(dest="command").add_parser("profile", help=summary, description=summary)
    profile.add_argument("model", type=Path, metavar="MODEL.onnx")
    profile.add_argument(
        "inputs",
        nargs="*",
        metavar="[NAME=]FILE.npy",
        help="in the model's order or by name; the rest are random",
    )
    profile.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    profile.add_argument("--threads", type=_positive, help="default: all that Numba has")
    profile.add_argument(
        "--size",
        type=_named_size,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="of a symbolic axis of the random inputs; may be repeated; default: 1",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.command is None:
        return self_check.run()
    try:
        from numba_kernels.onnx.profile_command import profile_model

        print(profile_model(given.model, given.inputs, given.precision, given.threads, dict(given.size)))
    except ModuleNotFoundError as error:
        parser.exit(1, f'error: {error}. Install the "onnx" extra.\n')
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        parser.exit(1, f"error: {error}\n")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
