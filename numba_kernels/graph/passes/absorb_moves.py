"""Turns transposes and reshapes around a matmul or attention into the strides that it reads and writes by."""

from dataclasses import replace

from numba_kernels.graph.ir import Graph, Node
from numba_kernels.graph.planning import moves_of
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.graph.schedule import undone
from numba_kernels.ops.traits import Trait

_ABSORBED = ("reshape", "transpose")


def _transposed(product: Node, move: Node) -> Node | None:
    """(a @ b).T is b.T @ a.T, as the gradient of a transposed weight has it."""
    rank, (a, b, *addends) = len(move.output.shape), product.operands
    swaps = move.op == "transpose" and move.options["to"] == (*range(rank - 2), rank - 1, rank - 2)
    if not (swaps and product.is_product) or addends or product.moves_out or a.constant or b.constant:
        return None
    flags = {
        "transpose_a": not product.options["transpose_b"],
        "transpose_b": not product.options["transpose_a"],
    }
    return (
        product.with_input(0, b).with_input(1, a).with_options(**flags)
        if min(len(a.shape), len(b.shape)) > 1
        else None
    )


def _absorb_output(editor: Editor, move: Node) -> Node | None:
    product = editor.producer(move.operands[0]) if move.op in _ABSORBED else None
    if not (product and product.has(Trait.STRIDED) and editor.uses(product.output) == 1):
        return None
    computed = product.computed_shape if product.moves_out else product.output.shape
    absorbing = replace(product, moves_out=(*product.moves_out, *moves_of(move)), computed_shape=computed)
    written = undone(move.output.view, absorbing)
    if written is None or (written.shape[-1:] > (1,) and written.strides[-1] != 1):
        if not (transposed := _transposed(product, move)):
            editor.decline("not absorbed", move, "the product could not write whole rows")
        return transposed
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
