"""Ops that write values as text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from ...schemas import dtypes
from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ...schemas.limits import limits, over_limit
from ...schemas.shapes import SCALAR, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .strings import mapped, one_per_string

_NEEDS_ESCAPE = re.compile(rb"[\x00-\x1f\x7f\"'\\]")
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}

shape_rule("AsString")(one_per_string)


def _float_writer(flag: bytes, rest: bytes) -> Callable[[float], bytes]:
    """As C's printf, which shows the sign of a NaN and pads no infinity with zeros."""
    usual, unpadded = b"%" + flag + rest, b"%" + flag.replace(b"0", b"") + rest

    def write(value: float) -> bytes:
        if math.isfinite(value):
            return usual % value
        text = unpadded % math.copysign(math.inf, value)
        return text.replace(b"inf", b"nan") if math.isnan(value) else text

    return write


@kernel("AsString", widen=True)
def _as_string(
    values: Array,
    *,
    T: DType,
    precision: int,
    scientific: bool,
    shortest: bool,
    width: int,
    fill: str,
) -> Array:
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"needs a fill that is one of printf's flags, not {fill!r}")
    if scientific and shortest:
        raise InvalidArgumentError("cannot use both the scientific and the shortest notation")
    if (needed := max(width, precision) * max(values.size, 1)) > limits.tensor_bytes:
        wide = f"values {max(width, precision)} characters wide"
        raise over_limit("tensor_bytes", f"{wide} would take {needed:,} bytes")
    if T.is_handle:
        raise UnimplementedError(f"cannot write values of type {T}")
    flag, columns = fill.encode(), b"%d" % width if width > 0 else b""
    if T is dtypes.string:
        return mapped((b"%" + flag + columns + b"s").__mod__, values)
    if T.is_floating or T.is_complex:
        digits = b".%d" % precision if precision >= 0 else b""
        write = _float_writer(
            flag, columns + digits + (b"g" if shortest else b"e" if scientific else b"f")
        )
        return mapped(
            write if T.is_floating else lambda z: b"(%b,%b)" % (write(z.real), write(z.imag)),
            values,
        )
    if precision >= 0 or scientific or shortest:
        raise InvalidArgumentError(f"has no precision or notation for values of type {T}")
    if T is dtypes.bool_:
        return mapped((b"false", b"true").__getitem__, values)
    flag = flag.strip(b"+ ") if values.dtype.kind == "u" else flag
    return mapped((b"%" + flag + columns + b"d").__mod__, values)


@shape_rule("StringFormat")
def _one_string(values: list[Fact], *, template: str, placeholder: str) -> Shape:
    count = template.count(placeholder) if placeholder else 0
    if count != len(values):
        raise InvalidArgumentError(f"has {count} placeholders for {len(values)} inputs")
    return SCALAR


@kernel("StringFormat", widen=True)
def _string_format(
    values: list[Array], *, template: str, placeholder: str, summarize: int
) -> bytes:
    text, *rest = map(attr_bytes, template.split(placeholder) if placeholder else [template])
    summaries = (_summary(value, summarize) for value in values)
    return text + b"".join(a + b for a, b in zip(summaries, rest, strict=True))


def _summary(value: Array, edge: int, depth: int = 0) -> bytes:
    """Nested lists, with at most `edge` items at either end of each."""
    if not value.ndim:
        return _element(value)
    if not value.size:
        return b"[]"
    shown: list[int | None] = [*range(len(value))] if not 0 <= 2 * edge < len(value) else []
    shown = shown or [*range(edge), None, *range(len(value) - edge, len(value))]
    gap = b"\n" * (value.ndim - 1) + b" " * (depth + 1) if value.ndim > 1 else b" "
    items = (b"..." if i is None else _summary(value[i, ...], edge, depth + 1) for i in shown)
    return b"[" + gap.join(items) + b"]"


def _element(value: Array) -> bytes:
    item: Any = value.item()
    if isinstance(item, bytes):
        return b'"%b"' % _NEEDS_ESCAPE.sub(lambda m: _ESCAPES.get(m[0], b"\\%03o" % m[0][0]), item)
    if isinstance(item, float):
        # The short form if it reads back as the same number, or else one that surely does.
        short, exact = (b"%.15g", b"%.17g") if value.itemsize == 8 else (b"%.6g", b"%.9g")
        return short % item if value.dtype.type(float(short % item)) == value else exact % item
    return b"%d" % item if isinstance(item, int) else b"?"
