"""The shape engine: every shape rule, shape error and kernel choice, in pure Python.

Only the names in `__all__` are stable. The planners in the submodules may change in any release.
"""

from shapes.broadcast import broadcast_shapes
from shapes.errors import ShapeError

__all__ = ["ShapeError", "broadcast_shapes"]
