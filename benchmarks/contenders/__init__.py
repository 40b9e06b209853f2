"""Who is timed. Each module here has `forms(problem, operands, threads) -> dict[str, Form]`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

US = "nk"


@dataclass(frozen=True)
class Contender:
    package: str
    restate: Callable[[Any], Any] = lambda problem: problem  # for baselines that solve a related problem
    also_needs: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.package == "numba_kernels"

    @property
    def is_installed(self) -> bool:
        return all(find_spec(package) for package in (self.package, *self.also_needs))

    def load(self) -> ModuleType:
        return import_module(f"{__name__}.with_{self.package}")


CONTENDERS = {
    US: Contender("numba_kernels"),
    "nk-default-tile": Contender("numba_kernels", lambda conv: replace(conv, tile_2x2=False)),
    "nk-float32": Contender("numba_kernels", lambda problem: replace(problem, dtype="float32")),
    "nk-same-shape": Contender("numba_kernels", lambda add: replace(add, x=add.out_shape, y=add.out_shape)),
    "nk-unfused": Contender("numba_kernels", lambda product: replace(product, unfused=True)),
    "numexpr": Contender("numexpr"),
    "numpy": Contender("numpy"),
    "opencv": Contender("cv2"),
    "onnxruntime": Contender("onnxruntime", also_needs=("onnx",)),
    "scipy": Contender("scipy"),
    "torch": Contender("torch"),
}
