"""Operations on tensors of strings, as in `tf.strings`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..graph.operands import as_tensor
from ..graph.ops.arrays import all_axes
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import DTypeLike

__all__ = [
    "as_string",
    "format",
    "join",
    "length",
    "lower",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_hash_bucket_strong",
    "to_number",
    "upper",
]


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each number or bool as text."""
    style: dict[str, Any] = {"precision": precision, "scientific": scientific, "shortest": shortest}
    return call("AsString", input, width=width, fill=fill, name=name, **style)


def to_number(input: Any, out_type: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """The number that each string spells."""
    return call("StringToNumber", input, out_type=out_type, name=name)


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """One string: the template, with a tensor or each of a list in place of its placeholders."""
    tensors = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    return call(
        "StringFormat",
        tensors,
        template=template,
        placeholder=placeholder,
        summarize=summarize,
        name=name,
    )


@explains_arguments
def join(inputs: Sequence[Any], separator: str = "", name: str | None = None) -> Tensor:
    """Join the corresponding elements of several tensors."""
    return call("StringJoin", list(inputs), separator=separator, name=name)


def reduce_join(
    inputs: Any,
    axis: Any = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Tensor:
    """Join the strings along some axes, or all."""
    x = as_tensor(inputs)
    axis = all_axes(x)[::-1] if axis is None else axis
    return call("ReduceJoin", x, axis, keep_dims=keepdims, separator=separator, name=name)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """The length of each string, in the unit 'BYTE' or 'UTF8_CHAR'."""
    return call("StringLength", input, unit=unit, name=name)


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """The part of each string that starts at `pos` and is at most `len` long."""
    return call("Substr", input, pos, len, unit=unit, name=name)


def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """In lower case: ASCII letters, or all with the encoding 'utf-8'."""
    return call("StringLower", input, encoding=encoding, name=name)


def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """In upper case: ASCII letters, or all with the encoding 'utf-8'."""
    return call("StringUpper", input, encoding=encoding, name=name)


def strip(input: Any, name: str | None = None) -> Tensor:
    """Without white space at either end."""
    return call("StringStrip", input, name=name)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    """Which strings match an RE2 pattern from end to end."""
    if isinstance(pattern, str | bytes):
        return call("StaticRegexFullMatch", input, pattern=pattern, name=name)
    return call("RegexFullMatch", input, pattern, name=name)


def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    """Replace every match of an RE2 pattern, or only the first."""
    options: dict[str, Any] = {"replace_global": replace_global, "name": name}
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return call("StaticRegexReplace", input, pattern=pattern, rewrite=rewrite, **options)
    return call("RegexReplace", input, pattern, rewrite, **options)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Tensor:
    """Each string's fingerprint, modulo the number of buckets."""
    return call("StringToHashBucketFast", input, num_buckets=num_buckets, name=name)


def to_hash_bucket_strong(
    input: Any, num_buckets: int, key: Sequence[int], name: str | None = None
) -> Tensor:
    """Each string's hash under a key of two integers, modulo the number of buckets."""
    return call("StringToHashBucketStrong", input, num_buckets=num_buckets, key=key, name=name)


def __dir__() -> list[str]:
    return __all__
