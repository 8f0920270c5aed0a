"""Diagonals and bands of matrices."""

from __future__ import annotations

import math

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import zeros

_MAIN = np.zeros(1, np.int32)
_PACKED_LEFT = "LEFT_LEFT"
"""How the versions that have no `align` attr pack diagonals that are short."""


@shape_rule("Diag")
def _doubled(diagonal: Fact) -> Shape:
    return diagonal.shape.with_rank_at_least(1) + diagonal.shape


@kernel("Diag")
def _diag(diagonal: Array) -> Array:
    return np.diag(diagonal.ravel()).reshape(diagonal.shape * 2)


@shape_rule("DiagPart")
def _halved(value: Fact) -> Shape:
    shape = value.shape
    if shape.rank is None:
        return UNKNOWN
    if shape.rank % 2:
        raise ShapeError(f"needs an even rank, but got shape {shape}")
    return shape[: shape.rank // 2].merge_with(shape[shape.rank // 2 :], "halves of the shape")


@kernel("DiagPart")
def _diag_part(value: Array) -> Array:
    shape = value.shape[: value.ndim // 2]
    return value.reshape(math.prod(shape), math.prod(shape)).diagonal().reshape(shape)


def _band(k: Fact | None) -> tuple[int, int] | None:
    """The lowest and the highest diagonal, if they are known."""
    if k is None:
        return 0, 0
    if k.shape.with_rank_at_most(1, "k").size not in (1, 2, None):
        raise ShapeError(f"needs one or two numbers for k, but got shape {k.shape}")
    if (value := k.value) is None:
        return None
    lowest, highest = value.item(0), value.item(-1)
    if lowest > highest:
        raise ShapeError(f"needs the lower diagonal first, but k is {value.tolist()}")
    return lowest, highest


def _longest(rows: int, columns: int, lowest: int, highest: int) -> int:
    return min(rows + min(highest, 0), columns - max(lowest, 0))


def _packed_shape(matrices: Shape, band: tuple[int, int] | None) -> Shape:
    """The shape that holds a band of these matrices, with a row for each of several diagonals."""
    matrices = matrices.with_rank_at_least(2)
    if band is None:
        return UNKNOWN
    rows, columns = matrices[-2], matrices[-1]
    length = 0 if 0 in (rows, columns) else None
    if rows is not None and columns is not None:
        if not all(k == 0 or -rows < k < columns for k in band):
            raise ShapeError(
                f"needs diagonals inside a {rows} by {columns} matrix, not {list(band)}"
            )
        length = _longest(rows, columns, *band)
    count = band[1] - band[0] + 1
    return matrices[:-2] + ([length] if count == 1 else [count, length])


def _layout(rows: int, columns: int, k: Array, align: str) -> tuple[Array, Array, Array]:
    """Which places of a packed band are used, and the matrix row and column of each of those."""
    lowest, highest = k.item(0), k.item(-1)
    longest = _longest(rows, columns, lowest, highest)
    diagonals = np.arange(highest, lowest - 1, -1)[:, None]
    first_row, first_column = np.maximum(-diagonals, 0), np.maximum(diagonals, 0)
    lengths = np.minimum(rows - first_row, columns - first_column)
    is_right = np.where(diagonals > 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
    steps = np.arange(longest) - is_right * (longest - lengths)
    is_used = (steps >= 0) & (steps < lengths)
    places = is_used[0] if lowest == highest else is_used
    return places, (first_row + steps)[is_used], (first_column + steps)[is_used]


def _with_band(matrices: Array, diagonals: Array, k: Array, align: str) -> Array:
    is_used, rows, columns = _layout(matrices.shape[-2], matrices.shape[-1], k, align)
    matrices[..., rows, columns] = diagonals[..., is_used]
    return matrices


@shape_rule("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", "BatchMatrixDiagPart")
def _band_shape(matrices: Fact, k: Fact | None = None, padding: Fact | None = None) -> Shape:
    if padding is not None:
        padding.shape.with_rank(0, "a padding value")
    return _packed_shape(matrices.shape, _band(k))


@kernel("MatrixDiagPart", "BatchMatrixDiagPart")
def _main_diagonal(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


@kernel("MatrixDiagPartV2", "MatrixDiagPartV3")
def _matrix_diag_part(
    matrices: Array, k: Array, padding: Array, *, align: str = _PACKED_LEFT
) -> Array:
    is_used, rows, columns = _layout(matrices.shape[-2], matrices.shape[-1], k, align)
    result = np.full(matrices.shape[:-2] + is_used.shape, padding, matrices.dtype)
    result[..., is_used] = matrices[..., rows, columns]
    return result


@shape_rule("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", "BatchMatrixSetDiag")
def _shape_with_band(matrices: Fact, diagonals: Fact, k: Fact | None = None) -> Shape:
    band = _band(k)
    given = diagonals.shape.with_rank_at_least(1, "diagonals")
    if not given.is_compatible_with(wanted := _packed_shape(matrices.shape, band)):
        raise ShapeError(f"needs diagonals of shape {wanted}, but got {given}")
    if band is None:
        rank = matrices.shape.rank
        batch = UNKNOWN if rank is None else given[: rank - 2]
    else:
        batch = given[: -1 if band[0] == band[1] else -2]
    return matrices.shape.merge_with(batch + Shape.of_rank(2))


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", "BatchMatrixSetDiag")
def _matrix_set_diag(
    matrices: Array, diagonals: Array, k: Array = _MAIN, *, align: str = _PACKED_LEFT
) -> Array:
    return _with_band(matrices.copy(), diagonals, k, align)


def _matrix_sizes(length: int, band: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
    """Settle the sizes that are -1, given the length of the longest diagonal."""
    least = length - min(band[1], 0), length + max(band[0], 0)
    if rows == columns == -1:
        return max(least), max(least)
    sizes = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    if min(sizes[0] - least[0], sizes[1] - least[1]) != 0:
        raise ShapeError(
            f"diagonals {list(band)} of length {length} do not fit shape {list(sizes)}"
        )
    return sizes


@shape_rule("MatrixDiag", "BatchMatrixDiag")
def _square(diagonals: Fact) -> Shape:
    return diagonals.shape.with_rank_at_least(1, "diagonals") + diagonals.shape[-1:]


@kernel("MatrixDiag", "BatchMatrixDiag")
def _square_matrix_diag(diagonals: Array) -> Array:
    blank = zeros(diagonals.shape + diagonals.shape[-1:], diagonals.dtype)
    return _with_band(blank, diagonals, _MAIN, _PACKED_LEFT)


@shape_rule("MatrixDiagV2", "MatrixDiagV3")
def _matrix_shape(diagonals: Fact, k: Fact, num_rows: Fact, num_cols: Fact, padding: Fact) -> Shape:
    shape, band = diagonals.shape.with_rank_at_least(1, "diagonals"), _band(k)
    rows, columns = num_rows.scalar("num_rows"), num_cols.scalar("num_cols")
    if padding.shape.size not in (1, None):
        raise ShapeError(f"needs one padding value, but got shape {padding.shape}")
    if band is None:
        return UNKNOWN
    count = band[1] - band[0] + 1
    if count > 1 and shape.with_rank_at_least(2, "diagonals")[-2] not in (count, None):
        raise ShapeError(f"needs {count} diagonals, but got shape {shape}")
    sizes: tuple[Dim, Dim] = rows, columns
    if (length := shape[-1]) is not None and rows is not None and columns is not None:
        sizes = _matrix_sizes(length, band, rows, columns)
    return shape[: -1 if count == 1 else -2] + sizes


@kernel("MatrixDiagV2", "MatrixDiagV3")
def _matrix_diag(
    diagonals: Array,
    k: Array,
    rows: Array,
    columns: Array,
    padding: Array,
    *,
    align: str = _PACKED_LEFT,
) -> Array:
    band = k.item(0), k.item(-1)
    sizes = _matrix_sizes(diagonals.shape[-1], band, rows.item(), columns.item())
    batch = diagonals.shape[: -1 if band[0] == band[1] else -2]
    return _with_band(
        np.full(batch + sizes, padding.reshape(()), diagonals.dtype), diagonals, k, align
    )


@shape_rule("MatrixBandPart", "BatchMatrixBandPart")
def _banded(matrices: Fact, num_lower: Fact, num_upper: Fact) -> Shape:
    shape = matrices.shape.with_rank_at_least(2)
    for what, count, size in (
        ("num_lower", num_lower, shape[-2]),
        ("num_upper", num_upper, shape[-1]),
    ):
        value = count.scalar(what)
        if value is not None and size is not None and value > size:
            raise ShapeError(f"needs {what} of at most {size}, but got {value}")
    return shape


@kernel("MatrixBandPart", "BatchMatrixBandPart")
def _matrix_band_part(matrices: Array, num_lower: Array, num_upper: Array) -> Array:
    rows, columns = matrices.shape[-2:]
    is_kept = np.tri(rows, columns, columns if num_upper < 0 else num_upper.item(), bool)
    if num_lower >= 0:
        is_kept &= ~np.tri(rows, columns, -1 - num_lower.item(), bool)
    return np.where(is_kept, matrices, zeros((), matrices.dtype))
