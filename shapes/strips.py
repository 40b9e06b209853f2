"""The job of the kernel that runs the phases of several small plans, on one strip at a time."""

from dataclasses import dataclass

from shapes.operands import Inputs, Operands, Result, Scratch
from shapes.plan import Spec

ABSENT, OUT, OWN, SOURCES = range(-1, 3)
"""The places of `StripsOperands`."""


@dataclass(frozen=True)
class StripsOperands(Operands):
    out: Result
    own: Scratch
    sources: Inputs


@dataclass(frozen=True)
class StripPlace:
    operand: int = ABSENT
    offset_bytes: int = 0
    item_bytes: int = 0
    strip_bytes: int = 0
    """This and the next are how far it moves from one strip, and from one image, to the next."""
    image_bytes: int = 0


@dataclass(frozen=True)
class StripPhase:
    body: Spec
    job: object
    places: tuple[StripPlace, ...]
    tasks: int


@dataclass(frozen=True)
class StripsJob:
    """A task is one of an image's `strips`. The last may have another length, so it has phases of its own."""

    strips: int
    whole: tuple[StripPhase, ...]
    last: tuple[StripPhase, ...]
    first: tuple[StripPhase, ...] = ()
    """Only where it differs from the others."""
