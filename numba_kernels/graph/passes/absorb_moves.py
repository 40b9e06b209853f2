"""Turns the transposes and reshapes around a matmul into the strides that it reads and writes by."""

from dataclasses import replace

from numba_kernels.graph.ir import Graph
from numba_kernels.graph.passes.dead_nodes import drop_dead_nodes
from numba_kernels.graph.planning import moves_of, shape_after
from numba_kernels.graph.schedule import undone

_ABSORBED = ("reshape", "transpose")


def _absorb_inputs(graph: Graph) -> None:
    producers, consumers = graph.producers(), graph.consumers()
    for node in (node for node in graph.nodes if node.is_product):
        for position, value in enumerate(node.inputs):
            moves = node.moves_in.get(position, ())
            while value and (move := producers.get(value)) and move.op in _ABSORBED:
                if move.op == "reshape" and len(consumers[value]) > 1:
                    graph.decline("not absorbed", move, "it may need a copy, which its users should share")
                    break
                value, moves = move.operands[0], (*moves_of(move), *moves)
                node.inputs[position], node.moves_in[position] = value, moves


def _absorb_outputs(graph: Graph) -> None:
    consumers, absorbed = graph.consumers(), set()
    for node in (node for node in graph.nodes if node.is_product):
        computed = node.output.shape
        while len(users := consumers[node.output]) == 1 and (move := users[0]) and move.op in _ABSORBED:
            trial = replace(node, moves_out=(*node.moves_out, *moves_of(move)), computed_shape=computed)
            written = undone(move.output.view, trial)
            if written is None or (computed[-1:] > (1,) and written.strides[-1] != 1):
                graph.decline("not absorbed", move, "the product could not write whole rows")
                break
            assert shape_after(computed, trial.moves_out) == move.output.shape
            node.moves_out, node.computed_shape, node.outputs = trial.moves_out, computed, move.outputs
            absorbed.add(move)
    graph.nodes = [node for node in graph.nodes if node not in absorbed]


def absorb_moves(graph: Graph) -> None:
    # Results first: writing by strides can spare a copy that reading by strides would still need.
    _absorb_outputs(graph)
    _absorb_inputs(graph)
    drop_dead_nodes(graph)
