"""Operands, expressions and epilogues as values."""

import pytest

from shapes.axes import CopyAxis
from shapes.elementwise.activation import read_activation
from shapes.elementwise.expression import X, call, with_slots
from shapes.operands import CopyOperands
from shapes.plan import FIRST_INPUT, Draft, spec
from shapes.target import AVX2
from shapes.tile.epilogue import BIAS, RESIDUAL, SUMS, Epilogue
from shapes.view import View

VIEW = View.dense((3,))


def test_an_unknown_operand_is_an_error():
    with pytest.raises(TypeError, match="zero_point"):
        CopyOperands(x=VIEW, out=VIEW, zero_point=VIEW)
    with pytest.raises(TypeError, match="zero_point"):
        CopyAxis.over((3,), x=VIEW, zero_point=None)


def test_a_phase_cannot_write_to_an_input():
    operands = CopyOperands(VIEW, VIEW.placed(FIRST_INPUT))
    with pytest.raises(AssertionError, match="input"):
        Draft("copy", AVX2).run(spec("layout.reorder"), (), operands, tasks=1, cycles=1)


def test_expressions_are_equal_if_they_are_alike():
    assert len({X * 2 + 1, X * 2 + 1, X * 2.0 + 1, X * 2 + 0.0, X * 2 + -0.0}) == 4
    assert read_activation("relu", "relu") == read_activation("clip", ("clip", 0, None))


def test_a_spec_holds_no_scalar():
    (first, numbers), (second, _) = (with_slots(X * scale + 1, "float32") for scale in (2, 0.5))
    assert first == second and [number.real for number in numbers] == [2, 1]


def test_a_wrong_number_of_operands_is_an_error():
    with pytest.raises(TypeError, match="takes 1 operands"):
        call("exp", X, X)


@pytest.mark.parametrize("activation", [X, call("tanh", X), X * call("sigmoid", X * 1.702)])
def test_the_tile_takes_the_affine_part_of_an_epilogue(activation):
    assert Epilogue.of(VIEW, VIEW, scale=3, activation=activation).parts() == (
        SUMS * 3 + BIAS + RESIDUAL,
        3,
        activation,
    )
    assert Epilogue.of(residual=VIEW, activation=activation).parts() == (SUMS + RESIDUAL, 1, activation)
    assert Epilogue.of(activation=activation).parts() == (SUMS, 1, activation)
