"""A graph in an attribute, as a converter gets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba_kernels.onnx.ports import Port
from numba_kernels.onnx.values import Tensor


@dataclass(frozen=True)
class Closure:
    run: Callable[..., list[Tensor]]
    """It takes the inputs' declared types, what is captured, and then each input."""
    captured: list[Tensor]
    outputs: tuple[Port, ...]

    def __call__(self, types: Sequence[Any] = (), *arguments: Tensor) -> list[Tensor]:
        return self.run(types, self.captured, *arguments)
