"""One value of each kind that a checkpoint stores."""

import numpy as np

_NUMERIC = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")
VALUES = {
    **{name: np.arange(6).reshape(2, 3).astype(name) for name in _NUMERIC},
    "bool": np.array([True, False, True]),
    "complex": np.complex64([1 + 2j, -3j]),
    "scalar": np.array(-0.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "strided": np.arange(12, dtype=np.int32).reshape(3, 4).T,
    "strings": np.array([[b"", b"nul\0"], [b"\xff" * 200, b"x"]], object),
    "caf\u00e9/string": np.array(b"alone", object),
}


def assert_same_values(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, err_msg=name, strict=True)
