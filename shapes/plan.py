"""Plans: what a call will run, as a value that holds no data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import floor

from shapes.dtypes import ITEM_BYTES
from shapes.errors import ShapeError, check_size
from shapes.integers import (
    if_less,
    larger,
    round_up,
    smaller,
)
from shapes.lazy import lazy
from shapes.operands import LINE_BYTES, MOST_OPERANDS, WORKER, Operands
from shapes.target import Target
from shapes.view import Shape, View

SCRATCH, RESULT, FIRST_INPUT = 0, 1, 2
"""A call's buffers, in order. Its packed constants follow its inputs."""

_MOST_CYCLES = 2**60
_LOOPS = {"conv": "conv", "matmul": "matmul", "attention": "matmul"}


@dataclass(frozen=True)
class Spec:
    """All that changes a piece of machine code: a module of `kernels`, and the arguments of its `build`."""

    name: str
    arguments: tuple[Hashable, ...] = ()


def spec(name: str, *arguments: Hashable) -> Spec:
    return Spec(name, arguments)


@dataclass(frozen=True)
class Fault:
    """What it means when a phase reports a value through its status."""

    error: type[Exception]
    label: str
    text: str
    """A format, with the fields `value` and `limit`."""


@dataclass(frozen=True)
class Phase:
    """One body, run over `tasks` independent tasks."""

    body: Spec
    job: Hashable
    """The record of sizes that the body reads."""
    operands: Operands
    tasks: int
    cycles: int
    """A rough cost on one core."""
    worker_bytes: int
    """The scratch that each worker needs."""
    most_workers: int
    """As many as have enough work to be worth waking."""
    balances: bool
    """Whether workers take over each other's tasks."""
    fault: Fault | None = None

    @property
    def parallel(self) -> bool:
        return self.most_workers > 1


@dataclass(frozen=True)
class Program:
    phases: tuple[Phase, ...] = ()
    scratch_bytes: int = 0

    @property
    def family(self) -> str:
        """Whose parallel loop runs it. It takes the copies around a kernel too, so only one compiles."""
        families = (phase.body.name.partition(".")[0] for phase in self.phases)
        return next((_LOOPS[family] for family in families if family in _LOOPS), "elementwise")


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
    overwritable: frozenset[int] = frozenset()
    """The buffers of the inputs that may be the very same array as the result."""
    flops: int = 0
    """Of the plain formula: two for each product, or else one for each output."""
    siblings: tuple[Spec, ...] = ()
    """Code that the same call is likely to need at other sizes."""
    options: tuple[tuple[str, Hashable], ...] = ()
    """Those that the planner has checked, each in the one form that it has in a graph."""
    formula: Hashable = None
    """The typed expression of its inputs, if the call is just that."""

    @property
    def out_shape(self) -> Shape:
        return self.result.shape

    def may_overwrite(self, position: int) -> bool:
        """Whether the result may take the place of an input that has its shape, strides and item size."""
        return FIRST_INPUT + position in self.overwritable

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
    products: int = 0
    siblings: tuple[Spec, ...] = ()
    formula: Hashable = None
    _result: View | None = None
    _options: dict[str, Hashable] = field(default_factory=dict)
    _overwritable: set[int] = field(default_factory=set)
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

    def normalise(self, **options: Hashable) -> None:
        """State the one form of options that have several. The planner must accept that form too."""
        self._options.update(options)

    def allow_overwriting(self, *views: View | None) -> None:
        """Each element of these inputs is read before the same element of the result is written."""
        self._overwritable.update(view.buffer for view in views if view)

    def temporary(self, shape: Shape, dtype: str, *, blocked: bool = False) -> View:
        view = replace(View.dense(shape, dtype, blocked=blocked), offset_bytes=self._scratch_bytes)
        check_size(self.op, "a temporary", view.storage().shape, ITEM_BYTES[dtype])
        self._scratch_bytes += round_up(view.extent_bytes()[1], LINE_BYTES)
        return view

    def run(
        self,
        body: Spec,
        job: Hashable,
        operands: Operands,
        *,
        tasks: int,
        cycles: float,
        fault: Fault | None = None,
    ) -> None:
        """Add a phase. `cycles` is a rough cost, which decides whether threads are worth waking."""
        if self.only_result:
            return
        views, costs, cycles = list(operands), self.target.costs, smaller(floor(cycles), _MOST_CYCLES)
        if len(views) > MOST_OPERANDS:
            raise ValueError(
                f"{self.op}: {len(views)} operands are past a kernel's limit of {MOST_OPERANDS}."
            )
        assert all(view.buffer < FIRST_INPUT for view in operands.results), (
            "a phase must not write to an input"
        )
        own = (
            view.offset_bytes + view.size * view.item_bytes
            for view in views
            if view and view.buffer == WORKER
        )
        worker_bytes = round_up(reduce(larger, own, 0), LINE_BYTES)
        check_size(self.op, "a worker's scratch", (worker_bytes,), 1)
        if tasks:
            phase = Phase(
                body,
                job,
                operands,
                tasks=tasks,
                cycles=cycles,
                worker_bytes=worker_bytes,
                most_workers=smaller(tasks, cycles // costs.worker_share)
                if cycles >= costs.parallel_phase
                else 1,
                balances=if_less(cycles, costs.balanced_phase, False, True),
                fault=fault,
            )
            self._phases.append(phase)

    def pack(self, source: View, packer: Callable[["Draft", View], tuple[View, ...]]) -> tuple[View, ...]:
        """Run `packer`, which fills temporaries: in every call, or just once if `source` is constant."""
        if not source.constant:
            return packer(self, source)
        once = Draft(self.op, self.target)
        views = packer(once, replace(source.fixed(), buffer=FIRST_INPUT, constant=False))
        buffer = self.keep(Packing(source.buffer, once.program()))
        return tuple(replace(view, buffer=buffer) for view in views)

    def keep(self, packing: Packing) -> int:
        """The buffer of a packed form."""
        if packing not in self._packings:
            self._packings.append(packing)
        return FIRST_INPUT + self.inputs + self._packings.index(packing)

    def adopt(self, plan: Plan, inputs: Sequence[View | None], out: View, scratch: View) -> list[Phase]:
        """The phases of a plan that was made for these views of this draft's buffers, in terms of those."""
        buffers = {RESULT: out.buffer} | {i: v.buffer for i, v in enumerate(inputs, FIRST_INPUT) if v}
        for i, packing in enumerate(plan.packings, FIRST_INPUT + len(inputs)):
            buffers[i] = self.keep(Packing(buffers[packing.buffer], packing.program))

        def moved(view: View) -> View:
            if view.buffer == SCRATCH:
                return view.placed(scratch.buffer, scratch.offset_bytes + view.offset_bytes)
            return view.placed(buffers[view.buffer], view.offset_bytes)

        return [replace(phase, operands=phase.operands.mapped(moved)) for phase in plan.program.phases]

    def program(self) -> Program:
        return Program(tuple(self._phases), self._scratch_bytes)

    def finish(self) -> Plan:
        assert self._result is not None and (self.kernel or self.only_result)
        return Plan(
            op=self.op,
            kernel=self.kernel,
            result=self._result,
            target=self.target,
            reasons=tuple(self._reasons),
            program=self.program(),
            packings=tuple(self._packings),
            overwritable=frozenset(self._overwritable),
            flops=2 * self.products or self._result.size,
            siblings=self.siblings,
            options=tuple(self._options.items()),
            formula=self.formula,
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
