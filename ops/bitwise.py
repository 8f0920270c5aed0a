"""Operations on the bits of integers, as in `tf.bitwise`."""

from ..graph.ops._rows import binary, unary

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and = binary("bitwise_and", "BitwiseAnd", "`x & y`.")
bitwise_or = binary("bitwise_or", "BitwiseOr", "`x | y`.")
bitwise_xor = binary("bitwise_xor", "BitwiseXor", "`x ^ y`.")
invert = unary("invert", "Invert", "`~x`.")
left_shift = binary("left_shift", "LeftShift", "`x << y`, by fewer bits than the dtype has.")
right_shift = binary("right_shift", "RightShift", "`x >> y`, by fewer bits than the dtype has.")


def __dir__() -> list[str]:
    return __all__
