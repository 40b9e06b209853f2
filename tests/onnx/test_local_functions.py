import pickle

import numpy as np
import pytest
from onnx.parser import parse_model

import numba_kernels as nk
from tests.support.checks import assert_same
from tests.support.data import floats

X = floats([[[-2, -2], [-2, -2]]])


def with_functions(body, *functions, opset=18):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    model = f"""
        <ir_version: 9, opset_import: ["": 18, "local": 1]>
        g (float[1,2,2] x) => (float[1,2,2] y) {{ {body} }}
    """
    return parse_model(model + "".join(f"\n{header} {function}" for function in functions))


ACT = "Act <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
BARE = "Bare <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
OUTER = "Outer <s: float = 0.25> (a) => (b) { b = local.Act <slope: float = @s> (a) }"
PASSES_ON = "PassesOn <s> (a) => (b) { b = local.Act <slope: float = @s> (a) }"
SILENT = "Silent <slope: float = 4.0> (a) => (b) { b = local.Act (a) }"


@pytest.mark.parametrize(
    ("call", "slope"),
    [
        ("Act", 0.5),
        ("Act <slope = 2.0>", 2),
        ("Bare", 0.01),
        ("Outer", 0.25),
        ("Outer <s = 3.0>", 3),
        ("PassesOn", 0.5),
        ("Silent", 0.5),
    ],
)
def test_default_attributes(call, slope):
    model = nk.load_onnx(with_functions(f"y = local.{call} (x)", ACT, BARE, OUTER, PASSES_ON, SILENT))
    assert_same(model(X), X * slope)
    assert_same(pickle.loads(pickle.dumps(model))(X), X * slope)


@pytest.mark.parametrize(("opset", "expected"), [(11, 1 / 4), (13, 1 / 2)])
def test_a_function_follows_its_own_opset(opset, expected):
    source = with_functions("y = local.F (x)", "F (a) => (b) { b = Softmax <axis = 1> (a) }", opset=opset)
    assert_same(nk.load_onnx(source)(X), np.full_like(X, expected))


def test_each_call_has_its_own_names():
    cube = "Cube (y) => (x) { t = Mul (y, y) x = Mul (t, y) }"
    assert_same(nk.load_onnx(with_functions("t = local.Cube (x) y = local.Cube (t)", cube))(X), X**9)


def test_optional_inputs_and_outputs():
    function = "F (a, low) => (negated, b, same) { negated = Neg (a) b = Clip (negated, low) same = Abs (b) }"
    source = with_functions("unused, y = local.F (x)", function)
    source.graph.node[0].output[0] = ""
    assert_same(nk.load_onnx(source)(X), -X)


def test_a_function_may_return_its_input():
    source = with_functions("n, s = local.F (x) y = Sub (n, s)", "F (a) => (b, a) { b = Neg (a) }")
    assert_same(nk.load_onnx(source)(X), -2 * X)


def chain(length, body):
    links = [f"F{i} (a) => (b) {{ {body.format(f'local.F{i + 1}')} }}" for i in range(length)]
    return [*links, f"F{length} (a) => (b) {{ b = Neg (a) }}"]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (chain(40, "t = {0} (a) b = {0} (t)"), "F0 node 0.*expand"),
        (chain(2000, "b = {0} (a)"), "nested"),
        (["F0 (a) => (b) { b = local.F0 (a) }"], "F0.*recursive"),
        (["F0 (a) => (b) { b = local.G (a) }", "G (a) => (b) { b = local.F0 (a) }"], "'G'.*recursive"),
        (["F0 () => (b) { b = Constant <value_float = 1.0> () }"], "F0 node 0 has 1 inputs"),
        (["F0 (a) => (b) { b = Neg (x) }"], "Neg node 0 in function 'F0'.*nothing defines"),
        (["F0 (a) => (b) { b = Neg (a) b = Abs (a) }"], "twice"),
        (["F0 (a) => (b) { b = Neg (a) }"] * 2, "'F0'.*twice"),
    ],
)
def test_a_damaged_function_is_named(functions, message):
    with pytest.raises(ValueError, match=message):
        nk.load_onnx(with_functions("y = local.F0 (x)", *functions))
