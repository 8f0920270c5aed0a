"""`opweave.debugging`: assertions that are checked each time that a graph runs."""

from .function.debugging import (
    Assert,
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_none_equal,
    check_numerics,
)

__all__ = [
    "Assert",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_none_equal",
    "check_numerics",
]


def __dir__() -> list[str]:
    return __all__
