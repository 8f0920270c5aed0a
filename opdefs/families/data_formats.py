"""Translating axes and per-axis values between data formats such as NHWC and NCHW."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


def _check_formats(source: str, target: str) -> None:
    if len(source) not in (4, 5) or sorted(source) != sorted(target):
        raise InvalidArgumentError(
            f"needs formats that order the same 4 or 5 axes, but got {source!r} and {target!r}"
        )


@shape_rule("DataFormatDimMap")
def _axes_shape(x: Fact, *, src_format: str, dst_format: str) -> Shape:
    _check_formats(src_format, dst_format)
    return x.shape


@kernel("DataFormatDimMap")
def _map_axes(x: Array, *, src_format: str, dst_format: str) -> Array:
    return np.array([dst_format.index(axis) for axis in src_format], x.dtype).take(
        x % len(src_format)
    )


@shape_rule("DataFormatVecPermute")
def _permuted_shape(x: Fact, *, src_format: str, dst_format: str) -> Shape:
    _check_formats(src_format, dst_format)
    rank, shape = len(src_format), x.shape.with_rank_at_least(1).with_rank_at_most(2)
    if shape[0] not in (rank, rank - 2, None) or (shape.rank == 2 and shape[1] not in (2, None)):
        raise ShapeError(f"needs {rank} or {rank - 2} values or pairs, but got shape {shape}")
    return shape


@kernel("DataFormatVecPermute")
def _permute(x: Array, *, src_format: str, dst_format: str) -> Array:
    source, target = list(src_format), list(dst_format)
    if len(x) < len(source):
        spatial = "DHW"[-len(x) :]
        source, target = ([axis for axis in axes if axis in spatial] for axes in (source, target))
        if len(source) != len(x):
            raise InvalidArgumentError(f"needs the spatial axes {spatial} in {src_format!r}")
    return x[[source.index(axis) for axis in target]]
