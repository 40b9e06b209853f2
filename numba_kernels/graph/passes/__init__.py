"""The passes, in the order they run. Each edits the graph through `rewrite`, and leaves it correct."""

from collections.abc import Callable, Sequence
from functools import partial

from numba_kernels.graph.ir import Graph
from numba_kernels.graph.passes.absorb_moves import absorb_moves
from numba_kernels.graph.passes.bfloat16 import lower_to_bfloat16
from numba_kernels.graph.passes.blocks import join_blocks
from numba_kernels.graph.passes.channels_last import turn_channels_last
from numba_kernels.graph.passes.common_subexpressions import share_common_subexpressions
from numba_kernels.graph.passes.exact_zeros import keep_exact_zeros
from numba_kernels.graph.passes.few_bits import store_in_few_bits
from numba_kernels.graph.passes.fold_constants import fold_constants
from numba_kernels.graph.passes.fuse_attention import fuse_attention
from numba_kernels.graph.passes.fuse_epilogues import fuse_epilogues
from numba_kernels.graph.passes.fuse_maps import fuse_maps
from numba_kernels.graph.passes.gather_rows import gather_rows
from numba_kernels.graph.passes.layout import keep_blocked
from numba_kernels.graph.passes.no_ops import drop_no_ops
from numba_kernels.graph.passes.recognise import recognise_patterns
from numba_kernels.graph.passes.sink_reshapes import sink_reshapes
from numba_kernels.graph.passes.strips import run_in_strips
from numba_kernels.graph.passes.unroll import unroll_short_reductions
from numba_kernels.graph.planning import verify
from numba_kernels.ops.quantised import LINEARS

Pass = Callable[[Graph], None]

PASSES: tuple[Pass, ...] = (
    fold_constants,
    drop_no_ops,
    share_common_subexpressions,
    recognise_patterns,
    keep_exact_zeros,
    turn_channels_last,
    gather_rows,
    fuse_epilogues,
    fuse_attention,
    absorb_moves,
    lower_to_bfloat16,
    keep_blocked,
    unroll_short_reductions,
    sink_reshapes,
    fuse_maps,
    run_in_strips,
    join_blocks,
)


def passes_for(precision: str, *, may_fix_sizes: bool = True) -> tuple[Pass, ...]:
    """Attention's kernels multiply in float32, so in bfloat16 its two products stay apart."""
    skipped = fuse_attention if precision == "bfloat16" else lower_to_bfloat16
    passes = [run for run in PASSES if run is not skipped]
    passes[passes.index(join_blocks)] = partial(join_blocks, may_fix_sizes=may_fix_sizes)
    if precision in LINEARS:
        passes.insert(passes.index(absorb_moves), partial(store_in_few_bits, precision))
    return tuple(passes)


def optimise(graph: Graph, passes: Sequence[Pass]) -> Graph:
    for run in passes:
        run(graph)
    verify(graph)
    return graph
