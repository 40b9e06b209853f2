"""The records from which a graph's step is put together, for one set of sizes."""

from dataclasses import dataclass

from numba_kernels.kernels.launch.record import StepRecord
from numba_kernels.kernels.launch.share import Launch, Place


@dataclass(frozen=True)
class NodeRecord:
    """What the templates of a group of equal nodes give."""

    launches: tuple[Launch, ...]
    scratch_bytes: int
    packings: int
    packed: tuple[int, ...]
    """The addresses of the packed constants, of one member of the group after another."""


@dataclass(frozen=True)
class LayoutRecord:
    """What the template of the graph itself gives."""

    arena_bytes: int
    places: tuple[Place, ...]
    """Of each call's result, and then its inputs."""
    result_sizes: tuple[int, ...]
    """The shapes of the results, one after another."""


@dataclass(frozen=True)
class Group:
    choices: int
    memory_at: int
    """The word of the step's memory where its record goes."""


@dataclass(frozen=True)
class Wire:
    """One call: a member of a group, on some of the layout's places."""

    number: int
    group: int
    member: int
    first_place: int
    places: int


@dataclass(frozen=True)
class Wiring:
    step: StepRecord
    """With no launches yet."""
    fill: int
    """The address of that routine."""
    layout: int
    """The address of the layout's choices."""
    groups: tuple[Group, ...]
    wires: tuple[Wire, ...]
    launches_at: int
    """This and the next are the words of the step's memory where those tables go."""
    places_at: int
