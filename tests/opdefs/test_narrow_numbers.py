from unittest import mock

import numpy as np
import pytest

from opweave import ops
from opweave.opdefs import narrow_numbers
from opweave.opdefs.narrow_numbers import converted


def integers(dtype, limit, *shape):
    low, high = max(np.iinfo(dtype).min, -limit), min(np.iinfo(dtype).max, limit)
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


@pytest.fixture
def blas_calls():
    original = narrow_numbers._sum_of_parts
    with mock.patch.object(narrow_numbers, "_sum_of_parts", side_effect=original) as spy:
        yield spy


@pytest.mark.parametrize(
    ("dtype", "limit", "result", "uses_blas"),
    [
        ("int8", 128, "int32", True),
        ("uint8", 255, "int32", True),
        ("int16", 2**15, "int16", True),
        ("int32", 2**22, "int32", True),
        ("int32", 2**31, "int32", False),
        ("int64", 2**23, "int64", True),
        ("int64", 2**63, "int64", False),
    ],
)
def test_integer_products_are_exact_and_wrap_around(dtype, limit, result, uses_blas, blas_calls):
    x, y = integers(dtype, limit, 2, 5, 2100), integers(dtype, limit, 2100, 7)
    x[0, 0], y[:, 0] = x.max(), y.max()  # Its sum is odd, and too large for one float.
    actual = np.asarray(ops.raw.BatchMatMulV3(x, y, Tout=result))
    np.testing.assert_array_equal(actual, x.astype(result) @ y.astype(result), strict=True)
    assert blas_calls.called == uses_blas


def test_every_kind_of_integer_product_uses_blas(blas_calls):
    x, y = integers("int32", 1000, 40, 50), integers("int32", 1000, 50, 30)
    image, weights = x.reshape(1, 5, 8, 50), y.reshape(1, 1, 50, 30)
    results = [
        ops.matmul(x, y),
        ops.raw.BatchMatMulV2(x[None], y[None]),
        ops.raw.Einsum([x, y], equation="ab,bc->ac"),
        ops.conv2d(image, weights, 1, "SAME"),
    ]
    for result in results:
        np.testing.assert_array_equal(np.asarray(result).reshape(40, 30), x @ y, strict=True)
    assert blas_calls.call_count == len(results)


def test_float16_conversions_equal_numpys():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = converted(every, np.dtype(np.float32))
    assert wide.tobytes() == every.astype(np.float32).tobytes()
    finite = wide[:0x7C00]
    ties = (finite[:-1] / 2 + finite[1:] / 2).view(np.int32)
    near = np.concatenate([ties - 1, ties, ties + 1, np.int32([1, 1 << 23])]).view(np.float32)
    with np.errstate(all="ignore"):
        for x in near, -near, finite, -finite, wide, near * 2:
            assert converted(x, every.dtype).tobytes() == x.astype(np.float16).tobytes()
