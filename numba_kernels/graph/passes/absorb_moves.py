"""Turns transposes and reshapes around a matmul or attention into the strides that it reads and writes by."""

from dataclasses import replace

from numba_kernels.graph.ir import Graph, Node
from numba_kernels.graph.planning import moves_of
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.graph.schedule import undone
from numba_kernels.ops.traits import Trait

_ABSORBED = ("reshape", "transpose")


def _absorb_output(editor: Editor, move: Node) -> Node | None:
    product = editor.producer(move.operands[0]) if move.op in _ABSORBED else None
    if not (product and product.has(Trait.STRIDED) and editor.uses(product.output) == 1):
        return None
    computed = product.computed_shape if product.moves_out else product.output.shape
    absorbing = replace(product, moves_out=(*product.moves_out, *moves_of(move)), computed_shape=computed)
    written = undone(move.output.view, absorbing)
    if written is None or (written.shape[-1:] > (1,) and written.strides[-1] != 1):
        editor.decline("not absorbed", move, "the product could not write whole rows")
        return None
    return absorbing


def _absorb_input(editor: Editor, node: Node) -> Node | None:
    for position, value in enumerate(node.inputs if node.has(Trait.STRIDED) else ()):
        if not (value and (move := editor.producer(value)) and move.op in _ABSORBED):
            continue
        if move.op == "reshape" and editor.uses(value) > 1:
            editor.decline("not absorbed", move, "it may need a copy, which its users should share")
            continue
        moves = {**node.moves_in, position: (*moves_of(move), *node.moves_in.get(position, ()))}
        return replace(node.with_input(position, move.operands[0]), moves_in=moves)
    return None


def absorb_moves(graph: Graph) -> None:
    # Results first: writing by strides can spare a copy that reading by strides would still need.
    rewrite(graph, _absorb_output)
    rewrite(graph, _absorb_input)
