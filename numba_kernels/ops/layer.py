"""What layers share: their constants, their call, and their pickled form."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.dispatch import Operator
from numba_kernels.ops.stored import opened, stamped
from numba_kernels.ops.weights import Weights
from shapes.view import Shape


class Layer:
    _operator: ClassVar[Operator]
    _options: dict[str, Any]

    def _hold(self, weight: Any, bias: Any) -> tuple[Shape, Shape | None]:
        name = type(self).__name__
        self._weight = Weights(intake.as_array(name, "weight", weight), weak=intake.is_weak_weight(weight))
        self._bias = None if bias is None else Weights(intake.as_array(name, "bias", bias))
        return self._weight.shape, self._bias.shape if self._bias else None

    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Any = None) -> Any:
        return self._operator((x, self._weight, self._bias, residual), out, self._options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}(weight={self._weight.shape}, bias={self._bias is not None}{options})"

    def __getstate__(self) -> dict[str, Any]:
        bias = self._bias.array if self._bias else None
        return stamped(weight=self._weight.array, weak=self._weight.weak, bias=bias, options=self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = opened(type(self).__name__, state)
        self._hold(contents["weight"], contents["bias"])
        if contents["weak"]:
            self._weight = Weights(self._weight.array, weak=True)
        self._options = contents["options"]
