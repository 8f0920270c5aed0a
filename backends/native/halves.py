"""Convert between float32 and the 16-bit floats, which LLVM sees only as integers.

LLVM's own 16-bit types call compiler-rt where a processor lacks an instruction, and no such
library is linked. Rounding is to nearest even, and NaNs and subnormal numbers are kept, even in a
kernel that flushes subnormals. That rules out x86's `vcvtneps2bf16`, which always flushes them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from .emit import Value

HALVES = frozenset({"bfloat16", "float16"})

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # From float16's exponent to float32's.
_EXTRA_BITS = 13  # float32's mantissa is this much longer than float16's.


def bits_of(numbers: npt.ArrayLike, element: str) -> npt.NDArray[np.uint16]:
    """Round constants to a 16-bit float, and return their bits."""
    floats = np.asarray(numbers, np.float32)
    if element == "float16":
        return floats.astype(np.float16).view(np.uint16)
    bits = np.where(floats == floats, floats, np.float32("nan")).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def widened(x: Value) -> Value:
    """Convert a 16-bit float to float32, exactly."""
    if x.type.element == "float16" and x.code.converts_float16:
        half, result = _half_type(x), x.type.of("float32")
        name = x.code.assign(f"bitcast {x} to {half}")
        return x.code.value(result, f"fpext {half} {name} to {result}")
    bits = x.reinterpret("uint16").convert("uint32")
    if x.type.element == "bfloat16":
        return (bits << 16).reinterpret("float32")
    size = (bits & 0x7FFF).convert("int32")
    normal = (size << _EXTRA_BITS) + _REBIAS
    normal = (size >= 0x7C00).choose(normal | _INFINITY, normal)
    subnormal = (size.convert("float32") * 2.0**-24).reinterpret("int32")
    sign = ((bits & 0x8000) << 16).convert("int32")
    return ((size < 0x400).choose(subnormal, normal) | sign).reinterpret("float32")


def narrowed(x: Value, element: str) -> Value:
    """Round a float32 to a 16-bit float."""
    if element == "float16" and x.code.converts_float16:
        half, result = _half_type(x), x.type.of(element)
        name = x.code.assign(f"fptrunc {x} to {half}")
        return x.code.value(result, f"bitcast {half} {name} to {result}")
    bits = _bfloat16_bits(x) if element == "bfloat16" else _float16_bits(x)
    return bits.convert("uint16").reinterpret(element)


def _half_type(x: Value) -> str:
    return f"<{x.type.lanes} x half>" if x.type.lanes else "half"


def _shifted_to_even(bits: Value, count: int) -> Value:
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _bfloat16_bits(x: Value) -> Value:
    # Rounding could carry a NaN's payload into its exponent, or drop all of it.
    return _shifted_to_even(x.equals(x).choose(x, float("nan")).reinterpret("uint32"), 16)


def _float16_bits(x: Value) -> Value:
    bits = x.reinterpret("int32")
    size = bits & 0x7FFFFFFF
    normal = _shifted_to_even(size - _REBIAS, _EXTRA_BITS).at_most(0x7C00)
    normal = (size > _INFINITY).choose(size.like(0x7E00), normal)
    # The last bit of 0.5 is worth float16's least step, so the addition does the rounding.
    subnormal = (size.reinterpret("float32") + 0.5).reinterpret("int32") - 0x3F000000
    return (size < _REBIAS + (1 << 23)).choose(subnormal, normal) | ((bits >> 16) & 0x8000)
