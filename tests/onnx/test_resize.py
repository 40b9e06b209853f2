import itertools

import numpy as np
import pytest

import numba_kernels as nk
from tests.onnx.models import build, int64, load, node
from tests.support.checks import assert_close, assert_same
from tests.support.data import floats

FLOOR = dict(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
RAMP = floats(range(30))


@pytest.mark.parametrize(("above", "below"), [(1, 5), (1, 3), (4, 5), (8, 5)])
@pytest.mark.parametrize("given", ["scales", "sizes"])
def test_nearest_finds_the_element_that_the_exporter_meant(above, below, given):
    count = 30 * above // below
    inputs, target = ("x,,to", floats([above / below])) if given == "scales" else ("x,,,to", int64(count))
    result = load([node("Resize", inputs, **FLOOR)], (30,), to=target)(RAMP)
    assert_same(result, floats(np.arange(count) * below // above))


@pytest.mark.parametrize(("inputs", "to"), [("x,roi,to", floats([1, 2])), ("x,roi,roi,to", int64(2, 2))])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_an_axis_that_is_not_resized_stays(inputs, to, mode):
    options = dict(mode=mode, nearest_mode="ceil", coordinate_transformation_mode="tf_half_pixel_for_nn")
    model = load([node("Resize", inputs, **options)], (2, 1), opset=11, roi=floats([]), to=to)
    assert_same(model(floats([[10], [20]])), floats([[10, 10], [20, 20]]))


@pytest.mark.parametrize("opset", [7, 8])
def test_upsample_with_scales_as_an_attribute(opset):
    model = load([node("Upsample", "x", scales=[1.0, 3.0])], (1, 30), opset=opset)
    assert_same(model(RAMP[None]), RAMP.repeat(3)[None])


ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
COORDINATES = "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "tf_half_pixel_for_nn"
OPTIONS = [
    *((11, dict(coordinate_transformation_mode=c, nearest_mode=r)) for c in COORDINATES for r in ROUNDINGS),
    *((11, dict(coordinate_transformation_mode=c, mode="linear")) for c in COORDINATES),
    (19, dict(coordinate_transformation_mode="half_pixel_symmetric", mode="linear")),
    *((10, dict(mode=mode)) for mode in ("nearest", "linear")),
]


@pytest.mark.peer
@pytest.mark.parametrize(("opset", "options"), OPTIONS, ids=str)
def test_scales_match_onnxruntime(opset, options):
    session = pytest.importorskip("onnxruntime").InferenceSession
    scales = 0.1, 0.2, 0.3, 1 / 3, 0.4, 0.6, 2 / 3, 0.7, 0.8, 1.2, 4 / 3, 1.5, 1.6, 2.4, 3, 7
    for size, scale in itertools.product((30, 47), scales):
        x, single = floats(range(2 * size)).reshape(2, size), node("Resize", "x,roi,to", **options)
        if opset == 10:
            del single.input[1]
        source = build([single], x.shape, opset=opset, roi=floats([]), to=floats([1, scale]))
        source.ir_version = 9
        (expected,) = session(source.SerializeToString()).run(None, {"x": x})
        assert_close(nk.load_onnx(source)(x), expected, 1e-6)
