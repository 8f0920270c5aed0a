"""Which zero a maximum or a minimum gives, where 0.0 and -0.0 tie."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...schemas.dtypes import Array

SECOND_WINS_TIES = bool(np.signbit(np.maximum(np.zeros(1), -np.zeros(1)))[0])
"""Whether Maximum and Minimum give their second operand, as numpy and TensorFlow do on x86.

Otherwise -0.0 counts as less than 0.0, as on ARM. Compiled code follows numpy's choice.
"""


def preferring(zero: float, extremes: Array, x: Array, any_of: Callable[[Array], Any]) -> Array:
    """Make each extreme that is zero into `zero`, if that is among the values that it stands for.

    Without this, its sign would depend on the order of the comparisons. `any_of` reduces a mask
    in the way that `x` was reduced.
    """
    if x.dtype.kind != "f" or np.count_nonzero(extremes) == extremes.size:
        return extremes
    is_doubtful = (extremes == 0) & (np.signbit(extremes) != np.signbit(zero))
    if not is_doubtful.any():
        return extremes
    is_present = any_of((x == 0) & (np.signbit(x) == np.signbit(zero)))
    return np.where(is_doubtful & is_present, x.dtype.type(zero), extremes)
