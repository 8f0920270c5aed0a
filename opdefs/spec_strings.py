"""Build an OpDef from spec strings such as 'xs: N * T' and 'T: {float, double} = DT_FLOAT'."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format

from ..schemas import dtypes, protos
from ..schemas.attrs import SCALAR_FIELDS, decode_attr, encode_attr
from ..schemas.errors import Error, InvalidArgumentError
from .spec import AttrSpec

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_ARGUMENT = re.compile(
    rf"(?P<name>[a-z][a-z0-9_]*)\s*:\s*(?P<ref>Ref\s*\(\s*)?"
    rf"(?:(?P<count>{_NAME})\s*\*\s*)?(?P<type>{_NAME})(?(ref)\s*\))"
)
_ATTR = re.compile(
    rf"(?P<name>{_NAME})\s*:\s*(?P<list>list\s*\(\s*)?(?P<kind>\w+|\{{[^{{}}]*\}})(?(list)\s*\))"
    r"(?:\s*>=\s*(?P<minimum>-?[0-9]{1,18}))?(?:\s*=\s*(?P<default>.+))?",
    re.DOTALL,
)
_KINDS = (*SCALAR_FIELDS, "type", "shape", "tensor", "func")
_REAL = "float double int32 uint8 int16 int8 int64 bfloat16 uint16 half uint32 uint64"
_QUANTIZED = "qint8 quint8 qint32 qint16 quint16"
_TYPE_SETS = {
    "realnumbertype": _REAL,
    "quantizedtype": _QUANTIZED,
    "numbertype": f"{_REAL} {_QUANTIZED} complex64 complex128",
}


def parse_op_def(
    name: str, inputs: Iterable[str], outputs: Iterable[str], attrs: Iterable[str]
) -> protos.OpDef:
    if not re.fullmatch(r"_?[A-Z][A-Za-z0-9_>]*", name):
        raise InvalidArgumentError("an op's name must be CamelCase")
    op_def = protos.OpDef(name=name)
    for parse, specs, parts in (
        (_parse_attr, attrs, op_def.attr),
        (_parse_argument, inputs, op_def.input_arg),
        (_parse_argument, outputs, op_def.output_arg),
    ):
        for spec in [specs] if isinstance(specs, str) else specs:
            try:
                parse(spec.strip(), parts.add(), op_def)
            except Error as error:
                raise error.within(f"spec {spec!r}") from None
    for arguments in (op_def.input_arg, op_def.output_arg):
        names = [attr.name for attr in op_def.attr] + [argument.name for argument in arguments]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InvalidArgumentError(f"the name {repeated[0]!r} is used twice")
    return op_def


def _parse_argument(spec: str, argument: Any, op_def: protos.OpDef) -> None:
    match = _ARGUMENT.fullmatch(spec)
    if not match:
        raise InvalidArgumentError("should look like 'x: float', 'xs: N * T' or 'r: Ref(T)'")
    argument.name, argument.is_ref = match["name"], bool(match["ref"])
    declared = {attr.name: attr for attr in op_def.attr}
    type_attr = declared.get(match["type"])
    if type_attr is None:
        try:
            argument.type = dtypes.as_dtype(match["type"]).enum
        except Error:
            raise InvalidArgumentError(f"{match['type']!r} is no dtype and no attr") from None
        # An op that touches a resource can never be folded or merged with another.
        op_def.is_stateful |= argument.type == dtypes.resource.enum
    elif type_attr.type == "list(type)" and not match["count"]:
        argument.type_list_attr = type_attr.name
    else:
        argument.type_attr = type_attr.name
    argument.number_attr = match["count"] or ""
    length = declared.get(argument.number_attr or argument.type_list_attr)
    if length is not None and not length.has_minimum:
        length.has_minimum, length.minimum = True, 1


def _parse_attr(spec: str, attr: Any, _: protos.OpDef) -> None:
    # Protobuf's parser does not survive a lone surrogate.
    match = None if re.search("[\ud800-\udfff]", spec) else _ATTR.fullmatch(spec)
    if not match:
        raise InvalidArgumentError("should look like 'n: int >= 2' or 'T: {float, double}'")
    kind, allowed = _kind_and_choices(match["kind"])
    attr.name, attr.type = match["name"], f"list({kind})" if match["list"] else kind
    if allowed:
        encode_attr(allowed, attr.allowed_values)
    if match["minimum"]:
        if kind != "int" and not match["list"]:
            raise InvalidArgumentError("only an int or a list can have a minimum")
        attr.has_minimum, attr.minimum = True, int(match["minimum"])
    if match["default"]:
        text = f"{SCALAR_FIELDS.get(kind, kind)}: {match['default']}"
        if match["list"] and not match["default"].startswith("["):
            raise InvalidArgumentError("a list's default goes in square brackets")
        try:
            text_format.Parse(f"list {{ {text} }}" if match["list"] else text, attr.default_value)
        except (text_format.ParseError, ValueError, OverflowError, RecursionError):
            raise InvalidArgumentError(f"the default is not of kind {attr.type}") from None
        try:
            AttrSpec.from_proto(attr).check(decode_attr(attr.default_value))
        except Error as error:
            raise error.within("the default") from None


def _kind_and_choices(text: str) -> tuple[str, tuple[Any, ...]]:
    if text in _KINDS:
        return text, ()
    if text not in _TYPE_SETS and not text.startswith("{"):
        raise InvalidArgumentError(f"{text!r} is not a kind of attr")
    if "'" in text or '"' in text:
        try:
            choices = tuple(ast.literal_eval(f"[{text[1:-1]}]"))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            choices = ()
        if not choices or not all(isinstance(choice, str) for choice in choices):
            raise InvalidArgumentError("the choices should be quoted strings")
        return "string", choices
    words = [word.strip() for word in text.strip("{}").split(",")]
    names = [name for word in words for name in _TYPE_SETS.get(word, word).split(" ")]
    return "type", tuple(map(dtypes.as_dtype, names))
