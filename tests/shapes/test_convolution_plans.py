"""What the planner says of a convolution, and how many variants its plans need."""

import re
from dataclasses import fields, is_dataclass, replace

import pytest

from shapes.conv.rules import plan_conv
from shapes.plan import Spec, make_plan
from shapes.target import ARM_2X2, AVX2, AVX512
from shapes.view import View


def layer_plan(target, x, weight, *, blocked=True, **options):
    views = View.dense(x, blocked=blocked), replace(View.dense(weight), constant=True)
    return make_plan("conv2d", plan_conv, target, *views, **options)


def specs_in(value):
    if isinstance(value, Spec):
        return {value}
    parts = [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else value
    return set().union(*map(specs_in, parts)) if isinstance(parts, list | tuple) else set()


@pytest.mark.parametrize(("blocks", "last_vectors", "text"), [(3, 1, "1 of 32 + 1 of 16"), (4, 2, "2 of 32")])
def test_filter_blocks_go_two_at_a_time_on_the_2x2_tile(blocks, last_vectors, text):
    plan = layer_plan(ARM_2X2, (1, 32, 9, 9), (16 * blocks, 32, 3, 3), algorithm="direct")
    job = plan.program.phases[-1].job
    shapes = [tile.arguments[0].shape for tile in (job.passes.tile, job.passes.last_tile)]
    assert [(shape.rows, shape.vectors) for shape in shapes] == [(2, 2), (2, last_vectors)]
    assert f"filter passes: {text}\n" in str(plan)


def path_pixels(plan):
    return tuple(int(re.search(rf"{path}: (\d+) pixels", str(plan))[1]) for path in ("interior", "border"))


@pytest.mark.parametrize(
    ("x", "weight", "options", "expected"),
    [
        ((1, 32, 7, 7), (32, 32, 3, 3), {"padding": 1}, (25, 24)),
        ((3, 32, 14, 14), (32, 32, 3, 3), {"padding": 1}, (3 * 144, 3 * 52)),
        ((1, 32, 7, 7), (32, 32, 3, 3), {}, (25, 0)),
        ((1, 32, 7, 7), (32, 32, 1, 1), {"blocked": False}, (49, 0)),
        ((1, 32, 2, 2), (32, 32, 3, 3), {"padding": 4}, (0, 64)),
        ((1, 32, 8, 8), (32, 1, 3, 3), {"padding": 2, "dilation": 2, "groups": 32}, (16, 48)),
        ((1, 3, 224, 224), (64, 3, 7, 7), {"padding": 3, "stride": 2}, (109**2, 112**2 - 109**2)),
        ((1, 1, 99, 99), (1, 1, 5, 5), {"padding": "same", "blocked": False}, (95**2, 99**2 - 95**2)),
    ],
)
def test_interior_and_border_pixels(x, weight, options, expected):
    assert path_pixels(layer_plan(AVX2, x, weight, algorithm="direct", **options)) == expected


def test_winograd_counts_pixels_by_whole_patches():
    plan = layer_plan(AVX2, (1, 64, 56, 56), (64, 64, 3, 3), padding=1, algorithm="winograd")
    inside = (56 - 2 * int(plan.kernel[-1])) ** 2
    assert path_pixels(plan) == (inside, 56**2 - inside)


LAYERS = {
    "stem": ((64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "3x3": ((64, 64, 3, 3), {"padding": 1}),
    "3x3 strided": ((128, 128, 3, 3), {"padding": 1, "stride": 2}),
    "1x1": ((256, 64, 1, 1), {}),
    "depthwise 3x3": ((96, 1, 3, 3), {"padding": 1, "groups": 96}),
    "depthwise 5x5": ((96, 1, 5, 5), {"padding": 2, "groups": 96}),
    "grouped": ((128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "image filter": ((1, 1, 5, 5), {"padding": 2}),
}


def new_specs(target, layer, blocked):
    weight, options = LAYERS[layer]
    channels = weight[1] * options.get("groups", 1)
    first, *others = (
        specs_in(layer_plan(target, (1, channels, size, size), weight, blocked=blocked, **options))
        for size in (56, *range(7, 207, 5))
    )
    assert first
    return set().union(*others) - first


@pytest.mark.parametrize("blocked", [True, False], ids=["blocked", "plain"])
@pytest.mark.parametrize("target", [AVX2, AVX512], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_forty_new_image_sizes_need_at_most_three_more_variants(layer, target, blocked):
    assert len(new_specs(target, layer, blocked)) <= 3
