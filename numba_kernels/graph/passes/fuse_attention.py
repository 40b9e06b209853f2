"""Makes one node of product, softmax and product, once the scale and the mask have joined the first."""

import math

from numba_kernels.graph.ir import BIAS, Graph, Node, Value
from numba_kernels.graph.patterns import Made, Named, Pattern, apply_fusions, fuses, op
from numba_kernels.graph.planning import call, move_node
from numba_kernels.graph.rewrite import Editor
from shapes.attention.choose import beats_two_products
from shapes.elementwise.expression import X

scores = Made(lambda node: node.is_product, name="scores")
condition = Named("condition", lambda value: value.type_name == "bool")
_LOGITS = scores, op("where", condition, scores, -math.inf), op("where", condition, -math.inf, scores)


def _weights_of(logits: Pattern) -> tuple[Pattern, Pattern]:
    """PyTorch exports a masked softmax in a guard, which is for the rows that see no key."""
    softmax = Made(lambda node: node.op == "softmax", (logits,), name="softmax", op="softmax")
    probabilities = Named("probabilities", form=softmax)
    return softmax, op("where", op("is_nan", probabilities), 0, probabilities)


def _obstacle(editor: Editor, scores: Node, choice: Node | None, softmax: Node, root: Node) -> str | None:
    k, v = scores.operands[1], root.operands[1]
    guard = editor.producer(root.operands[0]) or softmax
    masks = scores.operands[BIAS:] + (choice.operands[:1] if choice else [])
    uses = [(scores.output, 1), (softmax.operands[0], 1), (guard.output, 1)]
    if guard is not softmax:
        uses += [(guard.operands[0], 1), (softmax.output, 2)]
    if any(editor.uses(value) > own for value, own in uses):
        return "the scores or their softmax have another use"
    if any(root.inputs[BIAS:]) or root.options["alpha"] != 1 or {scores.activation, root.activation} != {X}:
        return "a product does more than attention's would"
    if math.prod(root.output.shape[:-2]) > math.prod(scores.output.shape[:-2]):
        return "the same scores weigh several values, and would be computed again for each"
    if len(masks) > 1:
        return "the scores have two masks"
    if not all(beats_two_products(scores.output.shape[-1], mask.shape) for mask in masks):
        return "with so few keys, and a mask for each query, the two products are faster"
    if not softmax.operands[0].is_like(scores.output):
        return "the mask enlarges or widens the scores"
    if {value.type_name for value in (*scores.operands, v)} not in ({"float32"}, {"float64"}):
        return "its operands are not all float32, or all float64"
    return "constant keys or values are faster packed" if k.constant or v.constant else None


def _swapped(editor: Editor, value: Value, wanted: bool) -> Value:
    *batch, rows, columns = range(len(value.shape))
    axes, source = (*batch, columns, rows), editor.producer(value)
    if wanted and source and source.op == "transpose" and source.options["to"] == axes:
        return source.operands[0]
    return editor.add(move_node("transpose", value, axes)) if wanted else value


def _repeated(editor: Editor, value: Value) -> Value | None:
    """The (..., heads, 1, length, depth) from which this has been made by repeating each head."""
    joined = editor.producer(value)
    spread = editor.producer(joined.operands[0]) if joined and joined.op == "reshape" else None
    if not (spread and spread.op == "expand" and len(spread.output.shape) == len(value.shape) + 1 > 3):
        return None
    *batch, heads, copies, length, depth = spread.output.shape
    is_so = value.shape == (*batch, heads * copies, length, depth)
    return (
        spread.operands[0]
        if is_so and spread.operands[0].shape == (*batch, heads, 1, length, depth)
        else None
    )


def _with_shared_heads(editor: Editor, q: Value, k: Value, v: Value) -> list[Value]:
    """The kernel shares the heads of k and v out by itself."""
    sources = [source for value in (k, v) if (source := _repeated(editor, value))]
    if len(sources) < 2 or sources[0].shape[-4] != sources[1].shape[-4]:
        return [k, v]
    if not q.shape[-3:-2] == k.shape[-3:-2] == v.shape[-3:-2]:
        return [k, v]
    return [editor.add(move_node("reshape", own, own.shape[:-3] + own.shape[-2:])) for own in sources]


@fuses(*(Made(lambda node: node.is_product, (w, Named("v"))) for form in _LOGITS for w in _weights_of(form)))
def attention(editor: Editor, root: Node, scores: Node, softmax: Node, v: Value) -> Node | str | None:
    q, k, *masks = scores.operands
    over_keys = softmax.options["axis"] == len(scores.output.shape) - 1 and not root.options["transpose_a"]
    if not over_keys or any(len(value.shape) < 2 or 0 in value.shape for value in (q, k, v)):
        return None
    choice = None if softmax.operands[0] is scores.output else editor.producer(softmax.operands[0])
    if reason := _obstacle(editor, scores, choice, softmax, root):
        return reason
    q = _swapped(editor, q, scores.options["transpose_a"])
    k = _swapped(editor, k, not scores.options["transpose_b"])
    k, v = _with_shared_heads(editor, q, k, _swapped(editor, v, root.options["transpose_b"]))
    mask = masks[0] if masks else choice.operands[0] if choice else None
    if choice and choice.operands[1] is not scores.output:
        mask = editor.add(call("not", mask))
    # The softmax of nothing but -inf is NaN, unless it is guarded.
    undefined = {"blind": math.nan} if root.operands[0] is softmax.output else {"zeroes_nans": True}
    return call("attention", q, k, v, mask, scale=scores.options["alpha"], **undefined)


def fuse_attention(graph: Graph) -> None:
    apply_fusions(graph, (attention,))
