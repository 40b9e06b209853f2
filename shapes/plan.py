"""Plans: what a call will run, as a value that holds no data."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from shapes.axes import ROLES
from shapes.dtypes import ITEM_BYTES
from shapes.errors import ShapeError, check_size
from shapes.integers import round_up
from shapes.lazy import lazy
from shapes.target import Target
from shapes.view import Shape, View

SCRATCH, RESULT, FIRST_INPUT = 0, 1, 2
"""A call's buffers, in order. Its packed constants follow its inputs."""

PLACES = (*ROLES, "shared")
"""A phase's operands. The last is memory that several phases pass their results through."""

LINE_BYTES = 64
# Zen 3: a parallel launch costs about 2 us, which is 6,000 cycles.
PARALLEL_CYCLES = 14_000
# In a shorter phase, moving a task's data to another core costs more than it saves.
_BALANCED_CYCLES = 100_000
# A worker with less to do spends longer fetching its operands from other cores.
_SHARE_CYCLES = 2_000
_MOST_CYCLES = 2**60


@dataclass(frozen=True)
class Spec:
    """All that changes a piece of machine code: the name of its builder, and that builder's arguments."""

    name: str
    arguments: tuple[Hashable, ...] = ()


def spec(name: str, *arguments: Hashable) -> Spec:
    return Spec(name, arguments)


@dataclass(frozen=True)
class Phase:
    """One body, run over `tasks` independent tasks. `job` is the record of sizes that it reads."""

    family: str
    body: Spec
    job: Hashable
    operands: tuple[View | None, ...]
    tasks: int
    cycles: int
    """A rough cost on one core."""
    worker_bytes: int

    @property
    def most_workers(self) -> int:
        """As many as have enough work to be worth waking."""
        return min(self.tasks, self.cycles // _SHARE_CYCLES) if self.cycles >= PARALLEL_CYCLES else 1

    @property
    def parallel(self) -> bool:
        return self.most_workers > 1

    @property
    def balances(self) -> bool:
        """Whether workers take over each other's tasks."""
        return self.cycles >= _BALANCED_CYCLES


@dataclass(frozen=True)
class Program:
    phases: tuple[Phase, ...] = ()
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Packing:
    """A program that is run once on a constant input. Its scratch is kept, as the packed form."""

    buffer: int
    program: Program

    @lazy
    def name(self) -> str:
        """Stands for the program, and is quicker to hash."""
        return repr(self.program)


@dataclass(frozen=True, repr=False)
class Plan:
    """What a call will do, and why. Its contents may change in any release."""

    op: str
    kernel: str
    result: View
    target: Target
    reasons: tuple[str, ...]
    program: Program = Program()
    packings: tuple[Packing, ...] = ()
    in_place: bool = False
    """Whether the result may be the very same array as an input."""
    over_residual: bool = False
    """Whether it may be the very same array as the residual."""
    flops: int = 0
    """Of the plain formula: two for each product, or else one for each output."""
    siblings: tuple[Spec, ...] = ()
    """Code that the same call is likely to need at other sizes."""

    @property
    def out_shape(self) -> Shape:
        return self.result.shape

    def may_overwrite(self, position: int) -> bool:
        """Whether the result may take the place of an input that has its shape, strides and item size."""
        return self.in_place or (self.over_residual and position == ROLES.index("residual"))

    def __repr__(self) -> str:
        form = " blocked" if self.result.blocked else ""
        head = f"{self.op}: {self.kernel} -> {self.out_shape} {self.result.dtype}{form}, on {self.target}"
        phases = [
            f"{phase.body.name} x {phase.tasks}{' in parallel' if phase.parallel else ''}"
            for phase in self.program.phases
        ]
        tail = [f"phases: {', '.join(phases)}"] if phases else []
        return "\n  ".join([head, *self.reasons, *tail])


@dataclass
class Draft:
    """A plan being written. Planners add phases and reasons, and call one another with it."""

    op: str
    target: Target
    inputs: int = 0
    out: View | None = None
    """The caller's `out=`, if any."""
    only_result: bool = False
    """Only the checks and the result are wanted, so a planner need not choose a kernel."""
    kernel: str = ""
    in_place: bool = False
    over_residual: bool = False
    products: int = 0
    siblings: tuple[Spec, ...] = ()
    _result: View | None = None
    _reasons: list[str] = field(default_factory=list)
    _phases: list[Phase] = field(default_factory=list)
    _packings: list[Packing] = field(default_factory=list)
    _scratch_bytes: int = 0

    def result(self, shape: Shape, dtype: str, *, blocked: bool = False) -> View:
        """Fix the result, and check the caller's `out` against it."""
        dense = View.dense(shape, dtype, blocked=blocked)
        check_size(self.op, "the result", dense.storage().shape, dense.item_bytes)
        out = self.out or dense
        if out.blocked != blocked:
            form, other = ("a Blocked", "an ndarray") if blocked else ("an ndarray", "a Blocked")
            raise TypeError(f"{self.op}: the result is {form}, but out is {other}.")
        if out.shape != shape:
            raise ShapeError(f"{self.op}: out has shape {out.shape}, but the result has shape {shape}.")
        if out.dtype != dtype:
            raise TypeError(f"{self.op}: out has type {out.dtype}, but the result has type {dtype}.")
        self._result = replace(out, buffer=RESULT)
        if not out.size:
            self.choose("empty", "the result has no elements, so nothing runs")
        return self._result

    @property
    def needs_kernel(self) -> bool:
        """To be asked once the result is fixed and all is checked."""
        return bool(self._result and self._result.size) and not self.only_result

    def choose(self, kernel: str, reason: str) -> None:
        self.kernel = kernel
        self._reasons.insert(0, reason)

    def note(self, reason: str) -> None:
        self._reasons.append(reason)

    def temporary(self, shape: Shape, dtype: str, *, blocked: bool = False) -> View:
        view = replace(View.dense(shape, dtype, blocked=blocked), offset_bytes=self._scratch_bytes)
        check_size(self.op, "a temporary", view.storage().shape, ITEM_BYTES[dtype])
        self._scratch_bytes += round_up(view.extent_bytes()[1], LINE_BYTES)
        return view

    def run(
        self,
        family: str,
        body: Spec,
        job: Hashable,
        *,
        tasks: int,
        cycles: float,
        worker_bytes: int = 0,
        **operands: View | None,
    ) -> None:
        """Add a phase. `cycles` is a rough cost, which decides whether threads are worth waking."""
        check_size(self.op, "a worker's scratch", (worker_bytes,), 1)
        if tasks:
            views = tuple(operands.get(role) for role in PLACES)
            worker_bytes = round_up(worker_bytes, LINE_BYTES)
            self._phases.append(
                Phase(family, body, job, views, tasks, min(int(cycles), _MOST_CYCLES), worker_bytes)
            )

    def pack(self, source: View, packer: Callable[["Draft", View], tuple[View, ...]]) -> tuple[View, ...]:
        """Run `packer`, which fills temporaries: in every call, or just once if `source` is constant."""
        if not source.constant:
            return packer(self, source)
        once = Draft(self.op, self.target)
        views = packer(once, replace(source, buffer=FIRST_INPUT, constant=False))
        buffer = FIRST_INPUT + self.inputs + len(self._packings)
        self._packings.append(Packing(source.buffer, once.program()))
        return tuple(replace(view, buffer=buffer) for view in views)

    def program(self) -> Program:
        """The copies that prepare a convolution or product run on its kernel, so that only one compiles."""
        families = [phase.family for phase in self._phases if phase.family != "elementwise"]
        phases = [replace(phase, family=families[0]) for phase in self._phases] if families else self._phases
        return Program(tuple(phases), self._scratch_bytes)

    def finish(self) -> Plan:
        assert self._result is not None and (self.kernel or self.only_result)
        reasons, packings = tuple(self._reasons), tuple(self._packings)
        return Plan(
            self.op,
            self.kernel,
            self._result,
            self.target,
            reasons,
            self.program(),
            packings,
            self.in_place,
            self.over_residual,
            2 * self.products or self._result.size,
            self.siblings,
        )


def make_plan(
    op: str,
    planner: Callable[..., None],
    target: Target,
    *inputs: View | None,
    out: View | None = None,
    only_result: bool = False,
    **options: object,
) -> Plan:
    """Plan one call: `planner(draft, *inputs, **options)`, with each input in a buffer of its own."""
    draft = Draft(op, target, len(inputs), out, only_result)
    placed = [view and replace(view, buffer=FIRST_INPUT + i) for i, view in enumerate(inputs)]
    planner(draft, *placed, **options)
    return draft.finish()
