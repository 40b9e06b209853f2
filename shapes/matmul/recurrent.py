"""A recurrent layer as one loop. Each step is a product on the tile and a few maps, for a few rows."""

from dataclasses import dataclass, replace

from shapes.axes import Split
from shapes.elementwise.expression import Expression, Number, Source, X, call, with_slots
from shapes.elementwise.loop import LoopKind
from shapes.elementwise.map import contiguous, written
from shapes.errors import ShapeError
from shapes.integers import ceil_div, even_chunk
from shapes.layout.reorder import pack_panels
from shapes.operands import Input, Operands, Result, Scratch, WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.target import BLOCK
from shapes.tile.epilogue import Epilogue, TileEpilogue
from shapes.tile.kind import outer_tile, passes_over
from shapes.tile.tables import DepthTable, Offsets, Row, RowTable
from shapes.view import View

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
PROJECTED, BEFORE, AFTER, PRODUCTS, EXTRA, LIVE = range(6)
"""What a step can read: its input's share, the states, its products, a bias or peepholes, and a mask."""
MOST_STREAMS = 16


@dataclass(frozen=True)
class At(Expression):
    memory: int
    offset: int = 0


@dataclass(frozen=True)
class Action:
    """A map, whose first place is its result; or, with `passes`, a product of its second into its first."""

    code: Spec
    places: tuple[At, ...]
    scalars: tuple[Number, ...] = ()
    passes: int = 0
    is_second_product: bool = False


@dataclass(frozen=True)
class Way:
    is_backwards: bool
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class RecurrentJob:
    """A task is one way through the steps, for a chunk of the batch."""

    ways: tuple[Way, ...]
    steps: int
    batch: Split
    size: int
    columns: int
    """Of a pass."""
    row_strides: tuple[int, ...]
    """For each memory."""
    width: int
    extra_width: int
    epilogue: TileEpilogue = TileEpilogue()


@dataclass(frozen=True)
class RecurrentOperands(Operands):
    projected: Input
    weights: Input
    second_weights: Input
    first: Input
    extra: Input
    live: Input
    out: Result
    products: Scratch
    rows: RowTable
    depth: DepthTable


@dataclass(frozen=True)
class _Cell:
    """Writes the formulas of one way."""

    size: int
    activations: tuple[Expression, ...]
    clip: float | None
    has_extra: bool

    def activated(self, which: int, value: Expression) -> Expression:
        return self.activations[which].substituted(
            X, value if self.clip is None else call("clamp", value, -self.clip, self.clip)
        )

    def total(self, gate: int) -> Expression:
        return At(PROJECTED, gate * self.size) + At(PRODUCTS, gate * self.size)

    def lstm(self, is_coupled: bool) -> list[tuple[At, Expression]]:
        """Its gates are input, output, forget and cell."""
        old, new = At(BEFORE, self.size), At(AFTER, self.size)

        def gate(number: int, state: At) -> Expression:
            total = self.total(number)
            return self.activated(
                0, total + At(EXTRA, number * self.size) * state if self.has_extra else total
            )

        keeps = call("subtract", 1, gate(0, old)) if is_coupled else gate(2, old)
        shown = self.activations[2].substituted(X, new)
        return [
            (new, keeps * old + gate(0, old) * self.activated(1, self.total(3))),
            (At(AFTER), gate(1, new) * shown),
        ]

    def gru(self, candidate: Expression) -> tuple[At, Expression]:
        """Its gates are update, reset and hidden."""
        update = self.activated(0, self.total(0))
        hidden = self.activated(1, At(PROJECTED, 2 * self.size) + candidate)
        return At(AFTER), call("subtract", 1, update) * hidden + update * At(BEFORE)


def _map(dtype: str, is_masked: bool, out: At, formula: Expression) -> Action:
    if is_masked and out.memory == AFTER:
        formula = call("where", At(LIVE), formula, At(BEFORE, out.offset))
    places = list(dict.fromkeys(part for part in formula.parts() if isinstance(part, At)))
    numbered = formula.rebuilt(lambda part: Source(places.index(part)) if isinstance(part, At) else part)
    expression, scalars = with_slots(numbered, dtype)
    moves = tuple(int(place.memory != LIVE) for place in places)
    return Action(LoopKind(expression, (dtype,) * len(places), moves, dtype).spec, (out, *places), scalars)


def plan_recurrent(
    draft: Draft,
    projected: View,
    weights: View,
    first: View,
    *others: View,
    cell: str,
    backwards: tuple[bool, ...],
    activations: tuple[Expression, ...],
    clip: float | None,
    is_coupled: bool,
    is_masked: bool,
) -> None:
    """The state after each step, as (steps, ways, batch, h and then any c).

    `projected` is (steps, batch, ways, gates). `others` may hold an LSTM's peepholes, or the bias of a GRU
    that resets after its product; and then, if it `is_masked`, which (steps, batch) count.
    """
    (steps, batch, ways, width), size, dtype = projected.shape, weights.fixed().shape[2], projected.dtype
    extra, live = others[0] if len(others) > is_masked else None, others[-1] if is_masked else None
    state, extra_width = size * (1 + (cell == "lstm")), size * (3 if cell == "lstm" else 1)
    for name, view, shape in (
        ("first state", first, (ways, batch, state)),
        ("peepholes", extra, (ways, extra_width)),
        ("mask", live, (steps, batch)),
    ):
        if view and view.shape != shape:
            raise ShapeError(f"{draft.op}: the {name} must have shape {shape}, not {view.shape}.")
    if len(activations) != ways * (each := {"rnn": 1, "gru": 2, "lstm": 3}[cell]):
        raise ValueError(f"{draft.op}: it takes {each} activations for each direction.")
    out = draft.result((steps, ways, batch, state), dtype)
    if not draft.needs_kernel:
        return
    kind = outer_tile(draft.target, Epilogue().types(dtype, dtype))
    tile, resets_first = (
        passes_over(kind, kind.columns, TileEpilogue(), burst_stride=kind.columns).tile,
        cell == "gru" and not extra,
    )
    parts = [(0, 2 * size), (2 * size, size)] if resets_first else [(0, GATES[cell] * size)]
    packed, second, *_ = [
        *(
            draft.pack(
                replace(
                    weights,
                    shape=(ways, count, size),
                    offset_bytes=weights.offset_bytes + start * weights.strides[1] * weights.item_bytes,
                ),
                lambda once, own: (pack_panels(once, own.swapped(), kind.columns, dtype),),
            )[0]
            for start, count in parts
        ),
        None,
    ]
    passes = [ceil_div(count, kind.columns) for _, count in parts]
    # After the first product's sums come the second's, and then the state that it reads.
    later, reset_state = At(PRODUCTS, passes[0] * kind.columns), At(PRODUCTS, sum(passes) * kind.columns)
    pitch = reset_state.offset + ceil_div(size, BLOCK) * BLOCK

    def actions(own: _Cell) -> tuple[Action, ...]:
        listed: list[Action | tuple[At, Expression]] = [
            Action(tile, (At(PRODUCTS), At(BEFORE)), passes=passes[0])
        ]
        if cell == "rnn":
            listed.append((At(AFTER), own.activated(0, own.total(0))))
        elif cell == "lstm":
            listed += own.lstm(is_coupled)
        elif resets_first:
            listed.append((reset_state, own.activated(0, own.total(1)) * At(BEFORE)))
            listed += [
                Action(tile, (later, reset_state), passes=passes[1], is_second_product=True),
                own.gru(later),
            ]
        else:
            listed.append(own.gru(own.activated(0, own.total(1)) * (At(PRODUCTS, 2 * size) + At(EXTRA))))
        return tuple(item if isinstance(item, Action) else _map(dtype, is_masked, *item) for item in listed)

    cells = (
        _Cell(size, activations[i * each : (i + 1) * each], clip, bool(extra)) for i in range(len(backwards))
    )
    rows, scratch = Split(batch, even_chunk(batch, 2 * kind.shape.rows)), WorkerScratch()
    strides = ways * width, state, state, pitch, 0, 1
    job = RecurrentJob(
        tuple(map(Way, backwards, map(actions, cells))),
        steps,
        rows,
        size,
        kind.columns,
        strides,
        width,
        extra_width,
    )
    projected, first = (contiguous(draft, own, dtype) for own in (projected, first))
    draft.products = projected.size * size
    with written(draft, out, directly=out.is_contiguous) as destination:
        operands = RecurrentOperands(
            projected,
            packed,
            second,
            first,
            extra and contiguous(draft, extra, dtype),
            live and contiguous(draft, live, dtype),
            destination,
            products=scratch.array(rows.chunk * pitch, dtype),
            rows=scratch.table(rows.chunk, Row),
            depth=scratch.table(size // BLOCK + 1, Offsets),
        )
        cycles = draft.products / draft.target.costs.streamed_products_per_cycle
        draft.run(spec("matmul.recurrent"), job, operands, tasks=ways * rows.parts, cycles=cycles)
    draft.choose(
        "matmul.recurrent", f"one loop over the {steps} steps, for each direction and few rows of the batch"
    )
