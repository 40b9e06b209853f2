"""Stores the constant matrices of products in 8 or 4 bits."""

from numba_kernels.graph.ir import BIAS, Graph, Node, Value
from numba_kernels.graph.planning import make_node, move_node
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.quantised import LINEARS, Quantised, obstacle
from numba_kernels.ops.traits import Trait


def store_in_few_bits(precision: str, graph: Graph) -> None:
    def lower(editor: Editor, node: Node) -> Node | None:
        if not node.has(Trait.EPILOGUE):
            return None
        x, weight = node.operands[:2]
        if not (node.is_product and weight.constant and len(weight.shape) == 2):
            reason: str | None = "it is no product by a constant matrix"
        elif any(value.type_name != "float32" for value in (*node.operands, node.output)):
            reason = "not all its values are float32"
        else:
            reason = obstacle(weight.constant.array, precision, weight.shape[node.options["transpose_b"]])
        if reason or not weight.constant:
            editor.decline(f"not in {precision}", node, str(reason))
            return None
        if node.options["transpose_a"] and (rank := len(x.shape)) > 1:
            x = editor.add(move_node("transpose", x, (*range(rank - 2), rank - 1, rank - 2)))
        stored = Quantised.of(weight.constant, precision, is_transposed=not node.options["transpose_b"])
        addends = [value for value in node.inputs[BIAS:] if value]
        options = stored.options(len(addends), node.activation, node.options["alpha"])
        inputs = x, *map(Value.of, stored.parts), *addends
        return make_node("Linear", LINEARS[precision], inputs, **options)

    rewrite(graph, lower)
