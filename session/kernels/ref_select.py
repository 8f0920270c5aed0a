"""RefSelect, which passes on one of several TensorFlow 1 variables for a later op to change."""

from __future__ import annotations

import functools

from ...opdefs.facts import Fact
from ...opdefs.kernels import kernel
from ...opdefs.rules import shape_rule
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from .variables import Target


@shape_rule("RefSelect")
def _selected_shape(index: Fact, refs: list[Fact]) -> Shape:
    index.shape.with_rank(0, "an index")
    return functools.reduce(Shape.generalize, (ref.shape for ref in refs))


@kernel("RefSelect", needs_runtime=True)
def _select(index: Array, refs: list[Target]) -> Target:
    if not 0 <= index < len(refs):
        raise InvalidArgumentError(f"needs an index from 0 to {len(refs) - 1}, but got {index}")
    return refs[int(index)]
