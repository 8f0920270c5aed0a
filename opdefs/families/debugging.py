"""The ops that TensorFlow's debugger and device placement leave in graphs.

They compute their results, and publish nothing to their `debug_urls`.
"""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ..effects import Effect
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

_COPIES = ("Copy", "CopyHost", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3")
_STATISTICS = 14
_SHAPE_SLOTS = 6
# The lengths of DebugNumericSummaryV2's results, by the numbers of its modes.
_CURT_HEALTH, _CONCISE_HEALTH, _FULL_HEALTH, _SHAPE, _THREE_SLOTS = 2, 3, 4, 5, 8
_LENGTHS = {_CURT_HEALTH: 2, _CONCISE_HEALTH: 5, _FULL_HEALTH: 11, _SHAPE: 10, _THREE_SLOTS: 3}


@shape_rule(*_COPIES)
def _same(value: Fact) -> Fact:
    return value


@kernel(*_COPIES, effects=Effect.NONE)
def _copy(value: Array) -> Array:
    return value


@shape_rule("DeviceIndex")
def _index_shape() -> Shape:
    return SCALAR


@kernel("DeviceIndex", effects=Effect.NONE)
def _device_index(*, device_names: tuple[str, ...]) -> Array:
    return np.array([*device_names, "CPU"].index("CPU"), np.int32)


@shape_rule("DebugNanCount")
def _count_shape(value: Fact) -> Shape:
    return Shape([1])


@kernel("DebugNanCount", widen=True)
def _nan_count(value: Array) -> Array:
    return np.array([np.count_nonzero(value != value)], np.int64)


def _as_doubles(value: Array) -> Array:
    if value.dtype.kind in "Oc":
        raise InvalidArgumentError("can summarize only real numbers and booleans")
    return value.astype(np.float64).ravel()


@shape_rule("DebugNumericSummary")
def _summary_shape(value: Fact) -> Shape:
    return Shape([None if value.shape.rank is None else _STATISTICS + value.shape.rank])


@kernel("DebugNumericSummary")
def _summary(value: Array, *, T: DType, lower_bound: float, upper_bound: float) -> Array:
    x = _as_doubles(value)
    is_low, is_high = x <= lower_bound, (x >= upper_bound) & (x > lower_bound)
    inner, finite = x[~(is_low | is_high)], x[np.isfinite(x)]
    kinds = np.isnan(x), is_low, inner < 0, inner == 0, inner > 0, is_high
    extremes = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    moments = (finite.mean(), finite.var()) if finite.size else (np.nan, np.nan)
    layout = T.as_datatype_enum, value.ndim, *value.shape
    return np.array([1, x.size, *map(np.count_nonzero, kinds), *extremes, *moments, *layout], float)


@shape_rule("DebugNumericSummaryV2")
def _health_shape(value: Fact, *, tensor_debug_mode: int) -> Shape:
    return Shape([_LENGTHS[tensor_debug_mode]]) if tensor_debug_mode in _LENGTHS else UNKNOWN


@kernel("DebugNumericSummaryV2")
def _health(
    value: Array, *, T: DType, output_dtype: DType, tensor_debug_mode: int, tensor_id: int
) -> Array:
    if tensor_debug_mode not in _LENGTHS:
        raise InvalidArgumentError(f"needs a tensor_debug_mode among {list(_LENGTHS)}")
    x = _as_doubles(value)
    finite, layout = x[np.isfinite(x)], [T.as_datatype_enum, value.ndim, x.size]
    unusual = [np.count_nonzero(mask) for mask in (x == -np.inf, x == np.inf, np.isnan(x))]
    signs = [np.count_nonzero(mask) for mask in (finite < 0, finite == 0, finite > 0)]
    sizes = [*value.shape[-_SHAPE_SLOTS:], *[0] * _SHAPE_SLOTS][:_SHAPE_SLOTS]
    summaries = {
        _CURT_HEALTH: [tensor_id, any(unusual)],
        _CONCISE_HEALTH: [tensor_id, x.size, *unusual],
        _FULL_HEALTH: [tensor_id, -1, *layout, *unusual, *signs],
        _SHAPE: [tensor_id, *layout, *sizes],
        _THREE_SLOTS: np.where(unusual, [-np.inf, np.inf, np.nan], 0),
    }
    return np.array(summaries[tensor_debug_mode], output_dtype.numpy)
