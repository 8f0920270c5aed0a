"""Image resizing, and its gradients."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ....graph.operation import Operation
from ....opdefs.families.resampling import Axis
from ..expressions import PRODUCED, Store
from ..kernels.interpolation import Interpolation, Neighbours
from ..kernels.spread import Readers, Spread
from ..memory import Array, Recipe, UnsupportedError, View, allocate
from ..sizes import any_open, maximum
from .scope import Scope, rule

_MAX_CACHED_SIZE = 2048


def _axes(scope: Scope, op: Operation, image: View) -> list[tuple[int, Axis]]:
    """Describe the width, then the height."""
    alignment = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    sizes = scope.known(op.inputs[1])
    return [(axis, Axis(image.shape[axis], sizes[axis - 1], *alignment)) for axis in (2, 1)]


def _nearest_indices(*sizes: Any) -> Array:
    indices: Array = Axis(*sizes).nearest().indices[0]
    return indices.astype(np.int32)


@functools.lru_cache(maxsize=256)
def _neighbours(sizes: Axis) -> tuple[Array, Array]:
    """New shapes mostly repeat a height or a width, and should not wait for its tables again."""
    taps = sizes.linear()
    return taps.indices.astype(np.int32), taps.weights[1].astype(np.float32)


def _linear_table(number: int, *sizes: Any) -> Array:
    axis = Axis(*sizes)
    return (_neighbours if axis.new <= _MAX_CACHED_SIZE else _neighbours.__wrapped__)(axis)[number]


def _only_repeats(sizes: Axis) -> bool:
    count = sizes.new // sizes.old
    if any_open(sizes):  # Only these scales are exact in float32, whatever the size.
        is_exact = count in (1, 2, 4, 8) and sizes.new == sizes.old * count
        return is_exact and not sizes.align_corners and sizes.new < 1 << 22
    return np.array_equal(_nearest_indices(*sizes), np.arange(sizes.old).repeat(count))


@rule("ResizeNearestNeighbor")
def _nearest(scope: Scope, op: Operation) -> View:
    image = scope.view(op.inputs[0])
    repeats = {}
    for axis, sizes in _axes(scope, op, image):
        if _only_repeats(sizes):
            repeats[axis] = sizes.new // sizes.old
        else:
            indices = allocate("int32", [sizes.new], Recipe(_nearest_indices, tuple(sizes)))
            image = scope.builder.take(image, axis, indices)
    batch, height, width, channels = image.shape
    split = [batch, height, repeats.get(1, 1), width, repeats.get(2, 1), channels]
    result = scope.result(op.outputs[0])
    scope.builder.copy(
        image.reshaped([batch, height, 1, width, 1, channels]), result.reshaped(split)
    )
    return result


@rule("ResizeBilinear")
def _bilinear(scope: Scope, op: Operation) -> View:
    if op.inputs[0].dtype.is_integer:  # Only the pixels that are used get converted.
        image = scope.view(op.inputs[0])
    else:
        image = scope.builder.converted(scope.floats(op.inputs[0]), "float32")
    axes = _axes(scope, op, image)
    if sum(maximum(x.old - x.new, x.new - x.old) for _, x in axes) <= 0:
        return scope.builder.converted(image, "float32")
    columns, rows = (
        Neighbours(
            allocate("int32", [2, sizes.new], Recipe(_linear_table, (0, *sizes))),
            allocate("float32", [sizes.new], Recipe(_linear_table, (1, *sizes))),
        )
        for _, sizes in axes
    )
    result = scope.result(op.outputs[0])
    scope.builder.add(Interpolation(image, rows, columns, result))
    return result


def _taps(is_linear: bool, *sizes: Any) -> tuple[Array, Array]:
    return Axis(*sizes).linear() if is_linear else Axis(*sizes).nearest()


@rule("ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def _gradient(scope: Scope, op: Operation) -> View:
    is_linear = op.type == "ResizeBilinearGrad"
    (scope.floats if is_linear else scope.known)(op.inputs[1])  # The result's type, or its sizes.
    gradient, result = scope.floats(op.inputs[0]), scope.result(op.outputs[0])
    if gradient.dtype != result.dtype:
        raise UnsupportedError(f"there is no native code for it in {result.dtype}")
    alignment = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    rows, columns = (
        Readers.of(
            _taps, (is_linear, old, new, *alignment), old, new * (1 + is_linear), result.dtype
        )
        for old, new in zip(result.shape[1:3], gradient.shape[1:3], strict=True)
    )
    source = scope.builder.with_dense_rows(gradient)
    scope.builder.add(Spread([Store(result, PRODUCED)], source, rows, columns, "resize gradient"))
    return result
