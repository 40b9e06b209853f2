"""Importing this says so if a module of the user's hides our package `shapes`."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

_OWN_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "shapes")
_OWN_MODULES = ("broadcast", "plan", "target", "sharing")


def _found() -> tuple[str | None, list[str]]:
    """The file and the folders of what `import shapes` gives. The user's module is not run."""
    if module := sys.modules.get("shapes"):
        return getattr(module, "__file__", None), list(getattr(module, "__path__", ()))
    spec = find_spec("shapes")
    return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])


def _check() -> None:
    file, folders = _found()
    # An installer may put the two packages in different places, so ours is also known by its modules.
    if _OWN_FOLDER in folders or all(PathFinder.find_spec(name, folders) for name in _OWN_MODULES):
        return
    if path := folders[0] if folders else file:
        raise ImportError(
            f"numba_kernels needs its own package `shapes`, but {path} hides it. Rename or move that "
            f"{'folder' if folders else 'file'}.",
            name="shapes",
            path=path,
        )


_check()
