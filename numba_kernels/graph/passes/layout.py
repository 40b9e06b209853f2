"""Keeps values in NCHW16c from one convolution to the next, and reorders only for a consumer that needs it.

A convolution reads and writes either layout, so a chain usually needs no reorder at its ends.
"""

from collections.abc import Sequence
from dataclasses import replace

from numba_kernels.graph.ir import IMAGE, RESIDUAL, Graph, Node, Value
from numba_kernels.graph.planning import reorder_node
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.conv.choose import FEWEST_BLOCKED_CHANNELS
from shapes.reduce.rules import reads_blocks

_RANKS = (3, 4, 5)


def _keeps_layout(node: Node) -> bool:
    if node.has(Trait.RESIZES):
        return node.slides_channels_first
    if len(node.output.shape) not in _RANKS or node.options.get("layout", "NCHW") != "NCHW":
        return False
    along_channels = node.op in ("split", "concatenate") and node.options["axis"] == 1
    return along_channels or node.has(Trait.ELEMENTWISE)


def _reduces_blocks(node: Node) -> bool:
    if not (node.has(Trait.REDUCTION) and "axis" in node.options and len(node.operands[0].shape) in _RANKS):
        return False
    return reads_blocks(node.operands[0].shape, node.options["axis"])


def _images(node: Node) -> list[int]:
    """The positions of the inputs that the node can take blocked."""
    takes_all = _keeps_layout(node) or _reduces_blocks(node) or node.has(Trait.READS_BLOCKS)
    positions: Sequence[int] = range(len(node.inputs) * (takes_all or node.gives_either_layout))
    positions = (IMAGE, RESIDUAL) if positions and node.has(Trait.EPILOGUE) else positions
    positions = (IMAGE,) if positions and node.has(Trait.ENDING) else positions
    shape = node.operands[0].shape if node.has(Trait.REDUCTION) else node.output.shape
    return [i for i, v in enumerate(node.inputs) if i in positions and v and len(v.shape) == len(shape)]


def _wanted_blocked(graph: Graph) -> set[Value]:
    wanted = set()
    for node in reversed(graph.nodes):
        prefers = _reduces_blocks(node) and node.options["axis"] in ((2, 3), (2, 3, 4))
        prefers = prefers or node.has(Trait.READS_BLOCKS)
        if node.op == "reorder" and node.output.blocked:
            wanted.update(node.operands)
        elif (
            node.gives_either_layout or prefers or (_keeps_layout(node) and wanted.intersection(node.outputs))
        ):
            images = (node.inputs[i] for i in _images(node))
            wanted.update(value for value in images if value and value.shape[1] >= FEWEST_BLOCKED_CHANNELS)
    return wanted


def keep_blocked(graph: Graph) -> None:
    wanted = _wanted_blocked(graph)
    twins: dict[Value, Value] = {}

    def in_layout(editor: Editor, value: Value, blocked: bool) -> Value:
        if value.blocked != blocked and value not in twins:
            twins[value] = editor.add(reorder_node(value))
        return value if value.blocked == blocked else twins[value]

    def lay_out(editor: Editor, node: Node) -> Sequence[Value]:
        if node.op == "reorder":
            return node.operands
        images, inputs = _images(node), list(node.inputs)
        if node.gives_either_layout:
            node = node.with_options(blocked=(blocked := node.output in wanted))
            if not blocked and node.output.shape[1] < FEWEST_BLOCKED_CHANNELS:
                editor.decline("not blocked", node, "so few channels would leave a block mostly empty")
        else:
            blocked = _keeps_layout(node) and any(v and v.blocked for v in map(inputs.__getitem__, images))
        for i, value in enumerate(inputs):
            if value and (i not in images or node.op == "concatenate"):
                inputs[i] = in_layout(editor, value, blocked and i in images)
        outputs = tuple(replace(value, blocked=blocked) for value in node.outputs)
        editor.add(replace(node, inputs=tuple(inputs), outputs=outputs))
        return outputs

    rewrite(graph, lay_out, restore=lambda editor, old, new: in_layout(editor, new, old.blocked))
