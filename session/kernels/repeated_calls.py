"""The ops that call a function for each step, each row or each batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import zeros
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Shape, merge_dims
from ...schemas.tensors import check_expansion
from .control_flow import Callee
from .stacking import common_length, stack


@shape_rule("For")
def _loop_shapes(start: Fact, limit: Fact, delta: Fact, inputs: list[Fact]) -> list[Shape]:
    return [UNKNOWN] * len(inputs)


@kernel("For")
class _For:
    def __init__(self, *, site: Site, body: FunctionRef, T: tuple[DType, ...]) -> None:
        self._body = Callee(site, body, (dtypes.int32, *T), T)

    def __call__(
        self, start: Array, limit: Array, delta: Array, values: Sequence[Array]
    ) -> Sequence[Array]:
        if start.ndim or limit.ndim or delta.ndim:
            raise ShapeError("needs a scalar start, limit and delta")
        if start != limit and np.sign(delta) != (1 if limit > start else -1):
            raise InvalidArgumentError(f"cannot count from {start} to {limit} by {delta}")
        for index in range(start, limit, delta or 1):
            values = self._body([np.array(index, np.int32), *values])
        return values


@shape_rule("MapDefun")
def _mapped_shapes(
    arguments: list[Fact], captured: list[Fact], *, output_shapes: tuple[Shape, ...]
) -> list[Shape]:
    count = None
    for fact in arguments:
        count = merge_dims(count, fact.shape.with_rank_at_least(1)[0], "sizes of the first axis")
    return [Shape([count]) + shape for shape in output_shapes]


@kernel("MapDefun")
class _MapDefun:
    def __init__(self, *, site: Site, f: FunctionRef, output_shapes: tuple[Shape, ...]) -> None:
        self._types, self._shapes = site.binding.output_dtypes, output_shapes
        self._function = Callee(site, f, site.binding.input_dtypes, self._types)

    def __call__(self, arguments: list[Array], captured: list[Array]) -> list[Array]:
        results = [
            self._function([*(x[row, ...] for x in arguments), *captured])
            for row in range(common_length(arguments))
        ]
        if not results:
            pairs = zip(self._shapes, self._types, strict=True)
            return [zeros([0, *(x or 0 for x in shape.dims or ())], y) for shape, y in pairs]
        stacked = list(map(stack, zip(*results, strict=True)))
        for value, shape in zip(stacked, self._shapes, strict=True):
            shape.merge_with(Shape(value.shape[1:]), "declared and actual shapes of a result")
        return stacked


@shape_rule("BatchFunction")
def _call_shapes(
    inputs: list[Fact], captured: list[Fact], *, Tout: tuple[DType, ...]
) -> list[Shape]:
    return [UNKNOWN] * len(Tout)


@kernel("BatchFunction")
class _BatchFunction:
    """Each request is a batch of its own. The function sees only the sizes that it is allowed."""

    def __init__(self, *, site: Site, f: FunctionRef, allowed_batch_sizes: tuple[int, ...]) -> None:
        self._function = Callee(site, f, site.binding.input_dtypes, site.binding.output_dtypes)
        self._sizes = sorted(allowed_batch_sizes)
        if self._sizes and self._sizes[0] < 1:
            raise InvalidArgumentError(f"needs positive allowed_batch_sizes, not {self._sizes}")

    def __call__(self, inputs: list[Array], captured: list[Array]) -> Sequence[Array]:
        count = common_length(inputs)
        if not self._sizes or count <= self._sizes[-1]:
            return self._run(inputs, captured)
        step = self._sizes[-1]
        parts = [self._run([x[i:][:step] for x in inputs], captured) for i in range(0, count, step)]
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def _run(self, inputs: list[Array], captured: list[Array]) -> list[Array]:
        count = len(inputs[0])
        size = next((x for x in self._sizes if x >= count > 0), count)
        if size > count:
            for x in inputs:
                check_expansion(x.dtype, [size, *x.shape[1:]], x.nbytes)
            inputs = [np.concatenate([x, x[:1].repeat(size - count, 0)]) for x in inputs]
        results = self._function([*inputs, *captured])
        for value in results:
            if value.shape[:1] != (size,):
                raise ShapeError(f"needs results of {size} rows, but got {Shape(value.shape)}")
        return [value[:count] if size > count else value for value in results]
