"""Rectangular parts of a tensor, which is how a partitioned variable is stored."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from .. import protos
from ..errors import InvalidArgumentError

_WHOLE = -1
_EXTENT = r"(-|\d{1,18},\d{1,18})"
_SPEC = rf"(\d{{1,18}} +)+{_EXTENT}(:{_EXTENT})*"


class Slice(NamedTuple):
    """Part of a tensor of `full_shape`: a start and a length on each axis, or -1 for all of it."""

    full_shape: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]

    @staticmethod
    def whole(shape: tuple[int, ...]) -> Slice:
        return Slice(shape, ((0, _WHOLE),) * len(shape))

    @staticmethod
    def parse(spec: str) -> Slice | None:
        """'4 6 0,2:-' is the first two rows of a 4 by 6 tensor. An empty spec is no slice."""
        if not spec:
            return None
        if not re.fullmatch(_SPEC, spec.strip(), re.ASCII):
            raise InvalidArgumentError(f"{spec!r:.80} is not a shape and slice like '4 6 0,2:-'")
        *sizes, extents = spec.split()
        pairs = [(0, _WHOLE) if x == "-" else x.split(",") for x in extents.split(":")]
        return Slice(tuple(map(int, sizes)), tuple((int(a), int(b)) for a, b in pairs))._checked()

    @staticmethod
    def from_proto(proto: protos.TensorSliceProto, full_shape: tuple[int, ...]) -> Slice:
        extents = [(x.start, x.length if x.HasField("length") else _WHOLE) for x in proto.extent]
        return Slice(full_shape, tuple(extents))._checked()

    def _checked(self) -> Slice:
        if len(self.extents) != len(self.full_shape) or not all(
            0 <= start <= stop <= size
            for (start, stop), size in zip(self.bounds, self.full_shape, strict=True)
        ):
            raise InvalidArgumentError(
                f"the slice {list(self.extents)} does not fit the shape {list(self.full_shape)}"
            )
        return self

    def as_proto(self) -> protos.TensorSliceProto:
        extents = [
            {} if n == _WHOLE else {"start": start, "length": n} for start, n in self.extents
        ]
        return protos.TensorSliceProto(extent=extents)

    @property
    def bounds(self) -> list[tuple[int, int]]:
        pairs = zip(self.extents, self.full_shape, strict=True)
        return [(0, size) if n == _WHOLE else (start, start + n) for (start, n), size in pairs]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in self.bounds)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def overlap(self, other: Slice) -> Slice:
        pairs = zip(self.bounds, other.bounds, strict=True)
        extents = [(max(a, c), max(0, min(b, d) - max(a, c))) for (a, b), (c, d) in pairs]
        return Slice(self.full_shape, tuple(extents))

    def within(self, outer: Slice) -> tuple[slice, ...]:
        """The index of this part in the array that holds `outer`."""
        pairs = zip(self.bounds, outer.bounds, strict=True)
        return tuple(slice(start - origin, stop - origin) for (start, stop), (origin, _) in pairs)

    def key(self, name: bytes) -> bytes:
        """The key of this part of the tensor `name`: bytes that sort as its fields do."""
        escaped = re.sub(rb"[\0\xff]", lambda x: x[0] + bytes([x[0][0] ^ 0xFF]), name)
        rank = len(self.extents)
        numbers = b"".join(_ordered(number) for extent in self.extents for number in extent)
        return b"\0" + escaped + b"\0\1" + (bytes([1, rank]) if rank else b"\0") + numbers


def _ordered(number: int) -> bytes:
    """Big-endian two's complement, with as many leading bits flipped as it has bytes."""
    length = (max(number, ~number).bit_length() + 7) // 7
    header = ((1 << length) - 1) << (7 * length)
    return (number % (1 << 8 * length) ^ header).to_bytes(length, "big")
