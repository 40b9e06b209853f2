"""The job of a filter: the steps that take a few slabs from x to the result.

Its axes are the *rolling* one, any others, the one in the lanes, and its *depth*, such as a pixel's colours.
A task walks a box along the rolling axis. A *slab* is the box at one place on that axis, and a *ring* holds
the last few, so none is made twice. The producing steps fill the ring, and the consuming ones empty it.
"""

from dataclasses import dataclass

from shapes.axes import Split
from shapes.filter.sweeps import Operation
from shapes.operands import Input, Operands, Result, Scratch
from shapes.plan import Spec

IN_STAGE, IN_RING, IN_X, IN_OUT = range(4)
UNMAPPED = -1
ALWAYS, IF_TRUSTED, IF_SUSPECT = range(3)
"""When a step runs. A transform suspects data that it would spoil."""
SHARING_ROWS = 4
"""The rows of a stencil's tile, which share what they load."""


@dataclass(frozen=True)
class StepKind:
    operation: Operation
    work: str
    """The type of the stage."""
    cast: str
    """That through which a step may round its results."""
    lanes: int
    vectors: int
    """In each row of a tile."""


@dataclass(frozen=True)
class StepAxis:
    """A step covers `extra` more than the box, from `before` its start. The last two are strides."""

    extra: int
    before: int
    border: int
    source: int
    destination: int


@dataclass(frozen=True)
class Place:
    memory: int
    offset: int = 0


@dataclass(frozen=True)
class Comb:
    """Evenly spaced columns of taps."""

    offset: int
    count: int
    stride: int
    weight: int = 0
    weight_stride: int = 0


@dataclass(frozen=True)
class Taps:
    """Each column has `height` taps, along the step's axis of rows."""

    combs: tuple[Comb, ...] = ()
    height: int = 1
    weight_row: int = 0
    is_weighted: bool = False
    skips_zeros: bool = False
    table: int = 0
    """Where they are listed, in `tables`."""
    weights: int = 0
    """Where their weights are, as the step reads them, in the stage."""


@dataclass(frozen=True)
class Finish:
    """What is done to a step's results, in this order."""

    divisor: float = 1.0
    scale: float = 1.0
    casts: bool = False


@dataclass(frozen=True)
class Step:
    """`code(step, block)` runs it. `options` is a record of that code's own."""

    code: Spec
    source: Place
    destination: Place
    axes: tuple[StepAxis, ...]
    options: object
    rows_axis: int = -1
    """The code loops over this axis and the lanes itself, once for each turn of the others."""
    condition: int = ALWAYS


@dataclass(frozen=True)
class Copy:
    """The codes copy from the source's type, and within the stage's."""

    copier: Spec
    filler: Spec
    only_pads: bool


@dataclass(frozen=True)
class Stencil:
    taps: Taps
    finish: Finish


@dataclass(frozen=True)
class Running:
    window: int
    prefix: int
    """Where it keeps the total of the inputs since the last multiple of the window."""
    finish: Finish = Finish()
    fold: int = 0
    """Along the lanes, it takes each row as rows of this length."""


@dataclass(frozen=True)
class Fourier:
    taps: Taps
    finish: Finish
    length: int
    twiddles: bytes
    columns: int
    """Of taps, in whole vectors."""
    scratch: int
    is_inverse: bool
    is_whole: bool
    """The results are known to be whole numbers."""


@dataclass(frozen=True)
class Combine:
    """Joins a chain's results, in place, to those of the chains before it."""

    earlier: int
    """From these to those."""
    squares: bool
    adds: bool
    roots: bool


@dataclass(frozen=True)
class FilterJob:
    """A task is one part of each of the `splits`. Those of the rolling axis vary fastest."""

    splits: tuple[Split, ...]
    steps: tuple[Step, ...]
    producers: int
    """The first of the steps."""
    slabs: int
    """The most that a step takes at a time."""
    ring_slabs: int
    outside: bytes
    """The value of a constant border, in the stage's type."""


@dataclass(frozen=True)
class FilterOperands(Operands):
    x: Input
    weights: Input
    out: Result
    stage: Scratch
    tables: Scratch
