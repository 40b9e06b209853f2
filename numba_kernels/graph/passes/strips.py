"""Finds maps and reductions that can run a strip at a time, so that what is between them is never stored."""

from collections import Counter
from dataclasses import dataclass, field
from math import prod

from numba_kernels.graph.ir import WEIGHT, Graph, Node, Value
from numba_kernels.graph.planning import call, formula_of
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.operands import MOST_OPERANDS
from shapes.reduce.strips import PARTIAL_SHARE, STRIP_BYTES, Member, cuts_rows, row_bytes
from shapes.view import Shape, long_axes

_MOST_NODES = 24
_LONGEST_ROW_BYTES = 2**20
_FEWEST_LONG_ROWS, _NARROWEST_STRIP = 16, 128
_MOST_SHORT_PARTIALS = 4096
_DEEPEST_PRODUCT, _LARGE_PRODUCT, _LARGEST_PACKED = 128, 2**20, 2**20
_TOTALS = ("sum", "mean", "prod", "max", "min")
_POSITIONS = ("argmax", "argmin")
_NORMS = ("layer_norm", "rms_norm")
_SOFTMAXES = ("softmax", "log_softmax")
Axes = list[int | None]


def _reduced(node: Node) -> Shape:
    """The axes of its first operand along which it combines elements."""
    if node.op in _NORMS:
        return tuple(range(node.options["axis"], len(node.output.shape)))
    if node.op in _TOTALS:
        return node.options["axis"]
    return (node.options["axis"],) if node.op in _POSITIONS + _SOFTMAXES else ()


def _is_map(node: Node) -> bool:
    return node.has(Trait.ELEMENTWISE) and node.op != "prelu"


def _product_axes(node: Node, axis: int) -> Axes | None:
    """Each strip packs b again, so b must be one small matrix. A deep product hardly notices another pass."""
    (a, b, *addends), rank = node.operands, len(node.output.shape)
    is_moved = node.moves_out or set(node.moves_in) - {WEIGHT} or node.options["transpose_a"]
    turns = all(move[0] == "transpose" for move in node.moves_in.get(WEIGHT, ()))
    if is_moved or not turns or (len(a.shape), len(b.shape), axis) != (rank, 2, 0) or rank != 2:
        return None
    is_worthwhile = a.shape[-1] <= _DEEPEST_PRODUCT and prod(node.output.shape) >= _LARGE_PRODUCT
    rows = (0 if len(own.shape) == 2 and own.shape[0] != 1 else None for own in addends)
    return [0, None, *rows] if is_worthwhile and prod(b.shape) <= _LARGEST_PACKED else None


def _cut_axes(node: Node, axis: int) -> Axes | None:
    """The axis of each operand that goes with this one of the result. None if it cannot be cut there."""
    values, shape = node.operands, node.output.shape
    if not values or any(value.blocked or 0 in value.shape for value in (*values, node.output)):
        return None
    if node.is_product:
        return _product_axes(node, axis)
    if _is_map(node) or (node.op in _NORMS + _SOFTMAXES and axis not in _reduced(node)):
        aligned = ((value, axis - len(shape) + len(value.shape)) for value in values)
        return [own if own >= 0 and value.shape[own] != 1 else None for value, own in aligned]
    if node.op not in ("reshape", *_TOTALS, *_POSITIONS):
        return None
    ours, source = long_axes(shape), values[0].shape
    theirs = [own for own in long_axes(source) if own not in _reduced(node)]
    is_alike = len(ours) == len(theirs) and [shape[own] for own in ours] == [source[own] for own in theirs]
    return [theirs[ours.index(axis)]] if is_alike else None


@dataclass
class _Region:
    nodes: list[Node]
    """The last comes first."""
    axes: dict[Value, int | None]
    """Of each of their results."""
    reads: dict[Node, Axes] = field(default_factory=dict)

    def sources(self) -> list[tuple[Value, int | None]]:
        """Each with the axis that is cut. One that is read in two ways comes twice."""
        uses = (
            use for node in reversed(self.nodes) for use in zip(node.operands, self.reads[node], strict=True)
        )
        return list(dict.fromkeys(use for use in uses if use[0] not in self.axes))

    def _folded_maps(self) -> dict[Value, Node]:
        """Those that only one reduction reads, by their results."""
        uses = Counter(value for node in self.nodes for value in node.operands)
        reduced = {node.operands[0] for node in self.nodes if node.op in _TOTALS}
        return {n.output: n for n in self.nodes if n.output in reduced and uses[n.output] == 1 and _is_map(n)}

    def members(self) -> tuple[Member, ...]:
        folded = self._folded_maps()
        nodes = [node for node in reversed(self.nodes) if node.output not in folded]
        results = ((node.output, self.axes[node.output]) for node in nodes)
        numbers = {use: i for i, use in enumerate((*self.sources(), *results))}

        def member_for(node: Node) -> Member:
            operator, value, inner = node.operator, node.output, folded.get(node.operands[0])
            options = {**operator.fixed, **node.options} if operator else {}
            if node.is_product and sum(move[1] == (1, 0) for move in node.moves_in.get(WEIGHT, ())) % 2:
                options["transpose_b"] = not options["transpose_b"]
            options = {"expression": formula_of(node)} if value in folded else options
            reader = inner or node
            uses = zip(reader.operands, self.reads[reader], strict=True)
            return Member(
                node.op,
                operator.planner if operator else None,
                inputs=tuple(numbers[next(uses)] if given else None for given in reader.inputs),
                options=tuple(options.items()),
                shape=value.shape,
                dtype=value.type_name,
                axis=self.axes[value],
                folds=member_for(inner) if inner else None,
            )

        return tuple(map(member_for, nodes))

    @property
    def saves_a_pass(self) -> bool:
        """Whether it has a reduction and another node of as many axes as that reads, or uses a product."""
        if any(node.is_product for node in self.nodes[1:]):
            return True
        for reduction in (node for node in self.nodes if node.op in _TOTALS + _POSITIONS):
            others = (node for node in self.nodes if node.operator and node is not reduction)
            rank = len(long_axes(reduction.operands[0].shape))
            if any(len(long_axes(node.output.shape)) >= rank for node in others):
                return True
        return False


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._producers, self._consumers = graph.producers(), graph.consumers()
        self._order = {node: position for position, node in enumerate(graph.nodes)}

    def _grown(self, root: Node, axis: int | None, reads: Axes) -> _Region:
        """A node joins if only the region reads its result, and always along the same axis."""
        region, seen = _Region([root], {root.output: axis}, {root: reads}), {root}
        while len(region.nodes) < _MOST_NODES:
            operands = {value for node in region.nodes for value in node.operands}
            waiting = {self._producers[value] for value in operands if value in self._producers} - seen
            if not waiting:
                break
            seen.add(node := max(waiting, key=self._order.__getitem__))
            users = self._consumers[node.output]
            if len(node.outputs) > 1 or not all(user in region.reads for user in users):
                continue
            uses = (zip(user.operands, region.reads[user], strict=True) for user in filter(None, users))
            axis, *others = {own for pairs in uses for value, own in pairs if value is node.output}
            is_roomy = len(region.sources()) + len(node.operands) <= MOST_OPERANDS - 2
            if axis is not None and not others and is_roomy and (own := _cut_axes(node, axis)):
                region.nodes.append(node)
                region.axes[node.output], region.reads[node] = axis, own
        return region

    def _candidates(self, root: Node) -> list[tuple[int, int | None, Axes]]:
        """The length, the result's axis and the operands' axes of each way to cut it, outermost first."""
        found: list[tuple[int, int, int | None, Axes]] = []
        for axis in long_axes(root.output.shape):
            if reads := _cut_axes(root, axis):
                rank = (reads[0] or 0) if root.op in _TOTALS else axis
                found.append((rank, root.output.shape[axis], axis, reads))
        if root.op in _TOTALS and not (x := root.operands[0]).blocked and 0 not in x.shape:
            size = prod(root.output.shape)
            for axis in set(_reduced(root)).intersection(long_axes(x.shape)):
                if size <= _MOST_SHORT_PARTIALS or size * PARTIAL_SHARE * x.shape[axis] <= prod(x.shape):
                    found.append((axis, x.shape[axis], None, [axis]))
        return [own[1:] for own in sorted(found, key=lambda own: own[0])]

    def region_of(self, root: Node) -> _Region | None:
        fallback = None
        for length, axis, reads in self._candidates(root) if root.operator and not root.is_product else ():
            if (region := self._grown(root, axis, reads)).saves_a_pass:
                members, sources = region.members(), ((own.view, cut) for own, cut in region.sources())
                if row_bytes(members, sources) <= (
                    STRIP_BYTES // _NARROWEST_STRIP if cuts_rows(members) else _LONGEST_ROW_BYTES
                ):
                    return region
                # Even strips that outgrow the cache are better than storing what is reduced.
                if length >= _FEWEST_LONG_ROWS and root.op in _TOTALS + _POSITIONS:
                    fallback = fallback or region
        return fallback


def run_in_strips(graph: Graph) -> None:
    if not any(node.op in _TOTALS + _POSITIONS or node.is_product for node in graph.nodes):
        return
    finder, regions, taken = _Finder(graph), {}, set[Node]()
    for node in reversed(graph.nodes):
        if node not in taken and (region := finder.region_of(node)):
            regions[node.output] = region
            taken.update(region.nodes)

    def join(editor: Editor, root: Node) -> Node | None:
        if not (root.outputs and (region := regions.pop(root.output, None))):
            return None
        members, sources = region.members(), region.sources()
        return call(
            "strips", *(own for own, _ in sources), members=members, axes=tuple(own for _, own in sources)
        )

    rewrite(graph, join)
