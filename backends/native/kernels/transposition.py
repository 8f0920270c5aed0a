"""Transposition in registers."""

from __future__ import annotations

from collections.abc import Sequence

from ..emit import Value


def transposed(vectors: Sequence[Value]) -> Sequence[Value]:
    """Transpose a square of vectors, by interleaving its halves once for each bit of a lane."""
    lanes, code = len(vectors), vectors[0].code
    half = lanes // 2
    orders = [
        code.vector("int32", [start + lane // 2 + lane % 2 * lanes for lane in range(lanes)])
        for start in (0, half)
    ]
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            code.value(first.type, f"shufflevector {first}, {second}, {order}")
            for first, second in zip(vectors[:half], vectors[half:], strict=True)
            for order in orders
        ]
    return vectors
