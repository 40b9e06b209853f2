"""Calls that differ only in their sizes and strides. One template serves a whole class of them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numba_kernels.kernels.launch.templates import Choices, Template, joined
from numba_kernels.ops.out import may_overlap_itself
from numba_kernels.ops.prepared import Outline, encoded
from shapes.dtypes import ITEM_BYTES
from shapes.errors import check_size
from shapes.plan import Plan
from shapes.symbolic.operations import LIMIT
from shapes.symbolic.scope import Scope
from shapes.view import View

MOST_TEMPLATES = 128
_USES_TO_REPLAN, _ELEMENTS_A_USE, _MOST_COUNTED = 32, 2**15, 512


class Form(NamedTuple):
    """An operand without its numbers. Those are its shape, and if it is plain its strides in bytes."""

    rank: int
    dtype: str
    blocked: bool = False
    constant_shape: tuple[int, ...] | None = None


class Family:
    """`forms` are of `out` and then of the inputs. `plan` takes their views, and any numbers that follow."""

    def __init__(self, op: str, forms: Sequence[Form | None], plan: Callable[..., Plan]) -> None:
        self._op, self._forms, self._plan = op, forms, plan
        self.choices: Choices[Outline] | None = None
        self._first: Sequence[Any] = ()
        self._varied: set[int] = set()
        self.misses = 0
        self._uses: dict[Hashable, int] = {}

    def keeps_coming(self, numbers: Hashable, elements: int) -> bool:
        """Counts a use of an inexact template. A shape that is used often deserves a plan of its own.

        A large result repays the planning sooner, but a shape that comes only once never does.
        """
        uses = self._uses
        count = uses[numbers] = uses.get(numbers, 0) + 1
        if len(uses) > _MOST_COUNTED:
            self._uses = {}
        return count > 1 and count * max(elements // _ELEMENTS_A_USE, 1) >= _USES_TO_REPLAN

    def note(self, numbers: Sequence[Any]) -> None:
        """Of a call that no template served. What has never changed is left out of the next template."""
        self._first = self._first or numbers
        self._varied |= {i for i, (a, b) in enumerate(zip(numbers, self._first, strict=True)) if a != b}
        self.misses += 1

    def _view(self, form: Form, scope: Scope, numbers: Sequence[Any]) -> View | None:
        """None if its strides are not whole elements."""

        def take(new: Callable[[Any, bool], Any]) -> tuple[int, ...]:
            start = len(scope.inputs)
            return tuple(new(numbers[i], i in self._varied) for i in range(start, start + form.rank))

        if form.constant_shape is not None:
            return replace(View.dense(form.constant_shape, form.dtype), constant=True)
        shape, item_bytes = take(scope.extent), ITEM_BYTES[form.dtype]
        if form.blocked:
            return View.dense(shape, form.dtype, blocked=True)
        check_size(self._op, "an operand", shape, item_bytes)
        strides, dense = list[int](), 1
        for size, stride in zip(shape[::-1], take(scope.number)[::-1], strict=True):
            if stride == dense * item_bytes:
                strides.append(dense)
            elif stride % item_bytes:
                return None
            else:
                strides.append(stride // item_bytes)
            dense = strides[-1] * size
        return View(shape, tuple(strides[::-1]), form.dtype)

    def template(self, numbers: Sequence[Any]) -> Template[Outline] | None:
        """None for operands that need a copy first, and for sizes past what a tape can hold."""
        if not all(abs(number) < LIMIT for number in numbers):
            return None
        scope, views = Scope(), []
        for form in self._forms:
            views.append(view := form and self._view(form, scope, numbers))
            if form and not view:
                return None
        out, *inputs = views
        if out and not out.blocked and may_overlap_itself(out.shape, out.strides, 1):
            return None
        # A fixed 0.0 would match -0.0 too.
        others = [
            scope.number(numbers[i], i in self._varied or type(numbers[i]) is float)
            for i in range(len(scope.inputs), len(numbers))
        ]
        record, outline = encoded(self._plan(inputs, out, *others), inputs)
        return Template(scope, record, outline._replace(is_exact=scope.is_exact))

    def add(self, template: Template[Outline], most: int = MOST_TEMPLATES) -> Choices[Outline]:
        self.choices = choices = joined(self.choices, template, most)
        return choices


families: OrderedDict[Hashable, Family] = OrderedDict()
