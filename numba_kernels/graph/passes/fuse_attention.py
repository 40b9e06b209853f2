"""Makes one node of product, softmax and product, once the scale and the mask have joined the first."""

import math

from numba_kernels.graph.ir import BIAS, Graph, Node, Value
from numba_kernels.graph.patterns import Made, Named, apply_fusions, fuses, op
from numba_kernels.graph.planning import call, move_node
from numba_kernels.graph.rewrite import Editor
from shapes.attention.choose import beats_two_products
from shapes.elementwise.expression import X

scores = Made(lambda node: node.is_product, name="scores")
softmax = Made(lambda node: node.op == "softmax", (scores,), name="softmax", op="softmax")
# PyTorch exports a masked softmax in this guard, which is for the rows that see no key.
probabilities = Named("probabilities", form=softmax)
guarded = op("where", op("is_nan", probabilities), 0, probabilities)


def _obstacle(editor: Editor, scores: Node, softmax: Node, root: Node) -> str | None:
    k, v = scores.operands[1], root.operands[1]
    guard = editor.producer(root.operands[0]) or softmax
    uses = [(scores.output, 1), (guard.output, 1)]
    if guard is not softmax:
        uses += [(guard.operands[0], 1), (softmax.output, 2)]
    if any(editor.uses(value) > own for value, own in uses):
        return "the scores or their softmax have another use"
    if any(root.inputs[BIAS:]) or root.options["alpha"] != 1 or {scores.activation, root.activation} != {X}:
        return "a product does more than attention's would"
    if math.prod(root.output.shape[:-2]) > math.prod(scores.output.shape[:-2]):
        return "the same scores weigh several values, and would be computed again for each"
    if all(scores.inputs[BIAS:]):
        return "the scores have two masks"
    if not all(beats_two_products(scores.output.shape[-1], mask.shape) for mask in scores.operands[BIAS:]):
        return "with so few keys, and a mask for each query, the two products are faster"
    if {value.type_name for value in (*scores.operands, v)} not in ({"float32"}, {"float64"}):
        return "its operands are not all float32, or all float64"
    return "constant keys or values are faster packed" if k.constant or v.constant else None


def _swapped(editor: Editor, value: Value, wanted: bool) -> Value:
    *batch, rows, columns = range(len(value.shape))
    return editor.add(move_node("transpose", value, (*batch, columns, rows))) if wanted else value


@fuses(*(Made(lambda node: node.is_product, (weights, Named("v"))) for weights in (softmax, guarded)))
def attention(editor: Editor, root: Node, scores: Node, softmax: Node, v: Value) -> Node | str | None:
    q, k, *masks = scores.operands
    over_keys = softmax.options["axis"] == len(scores.output.shape) - 1 and not root.options["transpose_a"]
    if not over_keys or any(len(value.shape) < 2 or 0 in value.shape for value in (q, k, v)):
        return None
    if reason := _obstacle(editor, scores, softmax, root):
        return reason
    q = _swapped(editor, q, scores.options["transpose_a"])
    k = _swapped(editor, k, not scores.options["transpose_b"])
    v = _swapped(editor, v, root.options["transpose_b"])
    mask = masks[0] if masks else None
    # The softmax of nothing but -inf is NaN, unless it is guarded.
    undefined = {"blind": math.nan} if root.operands[0] is softmax.output else {"zeroes_nans": True}
    return call("attention", q, k, v, mask, scale=scores.options["alpha"], **undefined)


def fuse_attention(graph: Graph) -> None:
    apply_fusions(graph, (attention,))
