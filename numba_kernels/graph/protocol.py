"""The tables through which NumPy's functions reach their traced forms. `graph.numpy` fills them."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
FORMS: dict[Any, Callable[..., Any]] = {}
"""By NumPy's function, or by the name of a method or an operation that has none."""


def traces(*originals: Any) -> Callable[[_Function], _Function]:
    def register(form: _Function) -> _Function:
        FORMS.update(dict.fromkeys(originals, form))
        return form

    return register


def refuse(what: str, advice: str = "Move this step out of the compiled function.") -> NoReturn:
    raise TypeError(f"{what} cannot be traced. {advice}")


def call_form(original: Any, name: str, *args: Any, **options: Any) -> Any:
    if original not in FORMS:
        refuse(name)
    try:
        signature(FORMS[original]).bind(*args, **options)
    except TypeError as error:
        refuse(f"{name} with these arguments", f"Its traced form says: {error}.")
    return FORMS[original](*args, **options)
