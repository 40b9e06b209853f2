"""The pickled form of layers, blocked arrays and models: plain arrays and options, under a version number."""

from typing import Any

FORMAT = 2


def stamped(**state: Any) -> dict[str, Any]:
    return {"format": FORMAT, **state}


def opened(what: str, state: dict[str, Any]) -> dict[str, Any]:
    contents = dict(state)
    if (version := contents.pop("format")) > FORMAT:
        raise ValueError(
            f"this {what} was stored in format {version}, but this release of numba-kernels reads up to "
            f"format {FORMAT}. Upgrade numba-kernels."
        )
    return contents
