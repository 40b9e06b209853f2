"""What things cost on a CPU. Planners compare estimates built from these, so only their ratios matter."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Costs:
    """In cycles, unless the name says otherwise. The defaults were measured on AMD's Zen 3."""

    # Threads.
    parallel_phase: int = 14_000
    """The shortest phase that repays a parallel launch, which takes about 6,000."""
    balanced_phase: int = 100_000
    """In a shorter phase, moving a task's data to another core costs more than it saves."""
    worker_share: int = 2_000
    """A worker with less to do spends longer fetching its operands from other cores."""
    shortest_task: int = 10_000
    shortest_slice: int = 3_000
    slice_start: int = 600
    """What a slice costs beyond its share of the work."""

    # Memory.
    l3_bytes: int = 24 * 2**20
    l3_bytes_per_cycle: float = 12
    reread_bytes_per_cycle: float = 16
    """From L3, of what a core has read before."""
    memory_bytes_per_cycle: float = 6
    streamed_bytes: int = 2**25
    """A result this large is stored past the caches."""

    # Elementwise work and copies.
    map_byte: float = 0.1
    map_task: float = 50
    map_row: float = 3.5
    permuted_piece: float = 2.7
    copied_element: float = 0.5
    gathered_element: float = 0.4
    gathered_index: float = 3

    # Reductions.
    reduced_element: float = 0.25
    reduced_strided_element: float = 1.0
    reduced_result: float = 8
    dependent_addition: float = 3
    softmax_element: float = 1.5
    softmax_row: float = 20
    norm_element: float = 0.6

    # The tile.
    shortest_tile_rows: float = 1.7
    """A shorter tile waits for its loads, and takes as long as this many rows."""
    tile_start_rows: float = 0.15
    stored_vector: float = 5
    product_part: float = 150
    panel_element: float = 0.3

    # Thin products.
    streamed_products_per_cycle: float = 5
    tiny_products_per_cycle: float = 3

    # Convolution.
    reordered_element: float = 0.45
    packed_weight: float = 0.9
    direct_strip: float = 90
    direct_box: float = 200
    depthwise_tile: float = 12
    depthwise_row: float = 30
    depthwise_box: float = 100
    planar_unaligned_slowdown: float = 1.9
    planar_vector: float = 6
    planar_staged_element: float = 0.15
    planar_gathered_element: float = 1.2
    planar_scattered_element: float = 1.5
    planar_staged_row: float = 25
    planar_filter: float = 100
    winograd_input: float = 7
    """This and the next two are for each point of one block of one patch."""
    winograd_output: float = 7
    winograd_weight: float = 10
    winograd_strip: float = 60


ZEN3 = Costs()
