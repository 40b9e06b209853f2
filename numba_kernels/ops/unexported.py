"""Entries of the operator table that have no public function of their own."""

# Their own entries come first, since they stand for the primitives of the same names.
from numba_kernels.ops import activations, elementwise  # noqa: F401
from numba_kernels.ops.dispatch import OPERATORS, Operator
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.traits import Trait
from shapes.conv.block import plan_block
from shapes.conv.pool_grad import plan_pool_grad
from shapes.conv.weight_grad import plan_weight_grad
from shapes.elementwise.expression import X, call
from shapes.elementwise.primitives import PRIMITIVES, Primitive
from shapes.elementwise.rules import plan_activation, plan_assign, plan_fused, plan_primitive, plan_quantize
from shapes.filter.rules import plan_filter
from shapes.matmul.recurrent import plan_recurrent
from shapes.movement.copies import plan_bit_cast, plan_cast, plan_channels, plan_concatenate, plan_pad
from shapes.movement.gather import plan_gather
from shapes.movement.ramp import plan_ramp
from shapes.movement.resample import plan_interpolate_grad
from shapes.movement.scatter import plan_scatter, plan_scatter_add
from shapes.reduce.cumulative import plan_cumsum
from shapes.reduce.norm import plan_norm
from shapes.reduce.order import plan_order
from shapes.reduce.position import plan_position
from shapes.reduce.rules import plan_reduce
from shapes.reduce.strips import plan_strips
from shapes.reduce.suppress import plan_suppress

Operator("cast", plan_cast, arrays, traits=Trait.ELEMENTWISE)
Operator("quantize", plan_quantize, arrays, traits=Trait.ELEMENTWISE)
Operator("map", plan_fused, arrays, traits=Trait.ELEMENTWISE)
Operator("assign", plan_assign, arrays)
Operator("strips", plan_strips, arrays)
Operator("conv_block", plan_block, arrays)
Operator("prod", plan_reduce, arrays, {"formula": "prod"}, traits=Trait.REDUCTION)
Operator("cumsum", plan_cumsum, arrays)
Operator("channels", plan_channels, arrays)
Operator("concatenate", plan_concatenate, arrays, traits=Trait.COPY)
Operator("pad", plan_pad, arrays, traits=Trait.COPY)
Operator("gather", plan_gather, arrays)
Operator("filter", plan_filter, arrays)
Operator("scatter_add", plan_scatter_add, arrays)
Operator("conv_weight_grad", plan_weight_grad, arrays, traits=Trait.READS_BLOCKS)
Operator("pool_grad", plan_pool_grad, arrays, traits=Trait.WINDOW)
Operator("interpolate_grad", plan_interpolate_grad, arrays, traits=Trait.RESIZES)
Operator("scatter", plan_scatter, arrays)
Operator("bit_cast", plan_bit_cast, arrays)
Operator("cumprod", plan_cumsum, arrays, {"multiplies": True})
Operator("order", plan_order, arrays)
Operator("suppress", plan_suppress, arrays)
Operator("recurrent", plan_recurrent, arrays)
Operator("ramp", plan_ramp, arrays)
Operator("rms_norm", plan_norm, arrays, {"centred": False}, traits=Trait.BFLOAT16)
Operator("argmax", plan_position, arrays, {"of": "max"})
Operator("argmin", plan_position, arrays, {"of": "min"})


def _operator_for(primitive: Primitive) -> Operator:
    name, traits = (
        primitive.name,
        Trait.ELEMENTWISE | (Trait.BFLOAT16 if primitive.in_bfloat16 else Trait.NONE),
    )
    if primitive.is_activation:
        fixed = {"activation": call(name, X)}
        return Operator(name, plan_activation, arrays, fixed, traits=traits | Trait.ACTIVATION)
    return Operator(name, plan_primitive, arrays, {"primitive": name}, traits=traits)


for _primitive in PRIMITIVES.values():
    if _primitive.name not in OPERATORS:
        _operator_for(_primitive)
