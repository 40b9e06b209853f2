"""Entries of the operator table that only graphs and ONNX models use."""

from numba_kernels.ops.dispatch import Operator, Trait, arrays
from shapes.copies import plan_cast, plan_channels, plan_concatenate, plan_pad
from shapes.elementwise.rules import FORMULA_KINDS, plan_formula, plan_quantize
from shapes.gather import plan_gather

Operator("cast", plan_cast, arrays, traits=Trait.ELEMENTWISE)
Operator("quantize", plan_quantize, arrays, traits=Trait.ELEMENTWISE)
Operator("channels", plan_channels, arrays)
Operator("concatenate", plan_concatenate, arrays, traits=Trait.COPY)
Operator("pad", plan_pad, arrays, traits=Trait.COPY)
Operator("gather", plan_gather, arrays)
for _name in FORMULA_KINDS:
    Operator(_name, plan_formula, arrays, {"formula": _name}, traits=Trait.ELEMENTWISE)
