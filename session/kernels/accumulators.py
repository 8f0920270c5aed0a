"""Conditional accumulators, which add up the gradients that are not stale."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import Condition
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from .handles import PAIR, Handle, behind, handle_of, shared


class Accumulator:
    def __init__(self, dtype: DType, shape: Shape, reduction: str) -> None:
        self.dtype, self.shape, self.averages = dtype, shape, reduction == "MEAN"
        self.step = self.count = 0
        self.changed = Condition()

    def check_dtype(self, dtype: DType) -> None:
        if dtype is not self.dtype:
            raise InvalidArgumentError(f"the accumulator holds {self.dtype}, not {dtype}")

    def apply(self, step: Array, dtype: DType, *gradient: Any) -> None:
        self.check_dtype(dtype)
        with self.changed:
            if step >= self.step:
                self.add(*gradient)
                self.count += 1
                self.changed.notify_all()

    def take(self, required: Array, dtype: DType, site: Site) -> Any:
        self.check_dtype(dtype)
        if required <= 0:
            raise InvalidArgumentError(f"needs a positive count of gradients, but got {required}")
        with self.changed:
            site.runtime.wait_until(self.changed, lambda: self.count >= required)
            result = self.result()
            self.step, self.count = self.step + 1, 0
        return result

    def reduced(self, total: Array, count: Any) -> Array:
        return np.asarray(total / count if self.averages else total).astype(total.dtype)

    def add(self, *gradient: Any) -> None:
        raise NotImplementedError

    def result(self) -> Any:
        raise NotImplementedError


class DenseAccumulator(Accumulator):
    total: Array

    def add(self, *gradient: Any) -> None:
        (value,) = gradient
        shape = Shape(self.total.shape) if self.count else self.shape
        shape.merge_with(Shape(value.shape), "shapes for the accumulator and the gradient")
        self.total = np.asarray(self.total + value) if self.count else value.copy()

    def result(self) -> Array:
        return self.reduced(self.total, self.count)


class SparseAccumulator(Accumulator):
    """Each row is averaged over the gradients that have it."""

    indices: Array
    totals: Array
    counts: Array

    def add(self, *gradient: Any) -> None:
        indices, values, dense_shape = gradient
        if indices.ndim != 1 or values.shape[:1] != indices.shape:
            raise ShapeError(f"needs a row of values for each index, not {Shape(values.shape)}")
        what = "shapes for the accumulator and the gradient"
        if dense_shape is not None and self.shape.rank is not None:
            self.shape[: dense_shape.size].merge_with(Shape(dense_shape.ravel().tolist()), what)
        row = Shape(self.totals.shape[1:]) if self.count else self.shape[1:]
        row.merge_with(Shape(values.shape[1:]), what)
        counts = np.ones(len(indices), np.int64)
        if self.count:
            pairs = (self.indices, indices), (self.totals, values), (self.counts, counts)
            indices, values, counts = map(np.concatenate, pairs)
        self.indices, places = np.unique(indices, return_inverse=True)
        self.totals = np.zeros((len(self.indices), *values.shape[1:]), values.dtype)
        self.counts = np.zeros(len(self.indices), np.int64)
        np.add.at(self.totals, places, values)
        np.add.at(self.counts, places, counts)

    def result(self) -> tuple[Array, Array, Array]:
        counts = self.counts.reshape(-1, *[1] * (self.totals.ndim - 1))
        first = self.shape[0] if self.shape.rank else None
        shape = np.array([-1 if first is None else first, *self.totals.shape[1:]], np.int64)
        return self.indices, self.reduced(self.totals, counts), shape


def _versions(name: str) -> tuple[str, str]:
    return name, f"Resource{name}"


shape_rule(*_versions("ConditionalAccumulator"), "SparseConditionalAccumulator")(lambda: PAIR)


@kernel(*_versions("ConditionalAccumulator"), effects=Effect.CREATES_RESOURCE)
@kernel("SparseConditionalAccumulator", effects=Effect.CREATES_RESOURCE)
def _accumulator(*, site: Site, dtype: DType, shape: Shape, reduction_type: str) -> Any:
    kind = SparseAccumulator if site.binding.spec.name.startswith("Sparse") else DenseAccumulator
    return handle_of(shared(site, Accumulator, lambda: kind(dtype, shape, reduction_type)), site)


@shape_rule(*_versions("AccumulatorApplyGradient"), "SparseAccumulatorApplyGradient")
@shape_rule(*_versions("AccumulatorSetGlobalStep"), *_versions("AccumulatorNumAccumulated"))
def _scalar(handle: Fact, step: Fact | None = None, *gradient: Fact) -> Shape:
    return step.shape.with_rank(0, "a step") if step else SCALAR


@shape_rule(*_versions("AccumulatorTakeGradient"))
def _dense_shape(handle: Fact, required: Fact) -> Shape:
    required.shape.with_rank(0, "a count")
    return UNKNOWN


@shape_rule("SparseAccumulatorTakeGradient")
def _sparse_shapes(handle: Fact, required: Fact) -> list[Shape]:
    return [Shape([None]), _dense_shape(handle, required), Shape([None])]


@kernel(*_versions("AccumulatorApplyGradient"), effects=Effect.WRITES_RESOURCE)
def _apply(handle: Handle, step: Array, gradient: Array, *, dtype: DType) -> None:
    behind(handle, DenseAccumulator).apply(step, dtype, gradient)


@kernel("SparseAccumulatorApplyGradient", effects=Effect.WRITES_RESOURCE)
def _apply_sparse(
    handle: Handle, step: Array, *gradient: Array, dtype: DType, has_known_shape: bool
) -> None:
    shape = gradient[2] if has_known_shape else None
    behind(handle, SparseAccumulator).apply(step, dtype, *gradient[:2], shape)


@kernel(*_versions("AccumulatorTakeGradient"), effects=Effect.WRITES_RESOURCE)
def _take(handle: Handle, required: Array, *, site: Site, dtype: DType) -> Any:
    return behind(handle, DenseAccumulator).take(required, dtype, site)


@kernel("SparseAccumulatorTakeGradient", effects=Effect.WRITES_RESOURCE)
def _take_sparse(handle: Handle, required: Array, *, site: Site, dtype: DType) -> Any:
    return behind(handle, SparseAccumulator).take(required, dtype, site)


@kernel(*_versions("AccumulatorSetGlobalStep"), effects=Effect.WRITES_RESOURCE)
def _set_step(handle: Handle, step: Array) -> None:
    behind(handle, Accumulator).step = int(step)


@kernel(*_versions("AccumulatorNumAccumulated"), effects=Effect.READS_RESOURCE)
def _count(handle: Handle) -> Array:
    return np.array(behind(handle, Accumulator).count, np.int32)
