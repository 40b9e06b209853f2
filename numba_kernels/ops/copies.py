"""Operators that only graphs use. Eagerly, NumPy makes these copies."""

from numba_kernels.ops.dispatch import Operator, Trait, arrays
from shapes.copies import plan_cast, plan_channels, plan_concatenate

Operator("cast", plan_cast, arrays, traits=Trait.ELEMENTWISE)
Operator("channels", plan_channels, arrays)
Operator("concatenate", plan_concatenate, arrays, traits=Trait.COPY)
