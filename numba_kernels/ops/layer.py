"""What layers share: their constants, their read-only attributes, and their pickled form."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar

import numpy as np

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import ActivationOption
from numba_kernels.ops.stored import opened, stamped
from numba_kernels.ops.weights import Weights
from shapes.view import Shape

T = TypeVar("T")


class Shown(Generic[T]):
    """A read-only attribute of a layer: the option of its name, or else what `read` gives.

    The `__init__` of a subclass may still take the name for an attribute of its own.
    """

    def __init__(self, read: Callable[["Layer"], T] | None = None) -> None:
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: "Layer | None", owner: type | None = None) -> T:
        if layer is None:
            return self  # type: ignore[return-value]
        if self._name in vars(layer):
            return vars(layer)[self._name]
        return self._read(layer) if self._read else layer._options[self._name]

    def __set__(self, layer: "Layer", value: Any) -> None:
        if not layer._in_subclass_init:
            self._refuse_unless_own(layer)
        vars(layer)[self._name] = value

    def __delete__(self, layer: "Layer") -> None:
        self._refuse_unless_own(layer)
        del vars(layer)[self._name]

    def _refuse_unless_own(self, layer: "Layer") -> None:
        if self._name not in vars(layer):
            raise AttributeError(
                f"{type(layer).__name__}.{self._name} is read-only, since a layer packs its weights once. "
                f"Build a new layer with the {self._name} that you want."
            )


def _noting_init(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def noted(layer: "Layer", /, *args: Any, **kwargs: Any) -> None:
        before, vars(layer)["_in_subclass_init"] = layer._in_subclass_init, True
        try:
            init(layer, *args, **kwargs)
        finally:
            vars(layer)["_in_subclass_init"] = before

    return noted


class Layer:
    _options: dict[str, Any]
    _weight: Weights
    _bias: Weights | None
    _in_subclass_init = False

    # A view of a read-only array cannot be made writeable, as the array itself can.
    weight: Shown[np.ndarray] = Shown(lambda layer: layer._weight.array.view())
    bias: Shown[np.ndarray | None] = Shown(lambda layer: layer._bias.array.view() if layer._bias else None)
    activation: Shown[ActivationOption] = Shown()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ != "numba_kernels" and "__init__" in vars(cls):
            cls.__init__ = _noting_init(cls.__init__)  # type: ignore[method-assign]

    def _hold(self, weight: Any, bias: Any) -> tuple[Shape, Shape | None]:
        name = type(self).__name__
        self._weight = Weights(intake.as_array(name, "weight", weight), weak=intake.is_weak_weight(weight))
        self._bias = None if bias is None else Weights(intake.as_array(name, "bias", bias))
        return self._weight.shape, self._bias.shape if self._bias else None

    def _weight_shape(self) -> Shape:
        return self._weight.shape

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}(weight={self._weight_shape()}, bias={self._bias is not None}{options})"

    def __getstate__(self) -> dict[str, Any]:
        bias = self._bias.array if self._bias else None
        return stamped(weight=self._weight.array, weak=self._weight.weak, bias=bias, options=self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = opened(type(self).__name__, state)
        self._hold(contents["weight"], contents["bias"])
        if contents["weak"]:
            self._weight = Weights(self._weight.array, weak=True)
        self._options = contents["options"]
