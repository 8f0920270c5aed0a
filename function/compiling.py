"""How a Session or a function is to be compiled by XLA, and the function attrs that say so."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..schemas import protos
from ..schemas.attrs import FunctionRef, decode_attr, encode_attr
from ..schemas.errors import Error, InvalidArgumentError, import_extra

MUST_COMPILE = "_XlaMustCompile"
_PREFIX = "_opweave_xla_"
_PRECISIONS = ("highest", "high", "default")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """XLA options: give them as a Session's or a Context's `backend`, or as `jit_compile`."""

    must_compile: bool = False
    """Refuse an operation that XLA cannot compile, in place of running it on numpy."""
    min_cluster_size: int = 1
    """A region of fewer operations is left to numpy."""
    lazy: bool = False
    """Compile for a set of shapes only once it has come back twice."""
    fold_constants: bool = True
    """Whether opweave folds constants, and variables that are only read, before XLA sees them."""
    precision: str = "highest"
    """Of float32 products: 'high' and 'default' let a GPU use fewer bits."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if type(value := getattr(self, field.name)) is not type(field.default):
                raise InvalidArgumentError(
                    f"{field.name} must be a {field.type}, not {value!r:.60}"
                )
        if self.min_cluster_size < 1:
            raise InvalidArgumentError("min_cluster_size must be at least 1")
        if self.precision not in _PRECISIONS:
            raise InvalidArgumentError(
                f"precision may be {', '.join(_PRECISIONS)}, but not {self.precision!r:.60}"
            )


def attrs_for_request(jit_compile: Any) -> dict[str, protos.AttrValue]:
    """The attrs of a function that a user traces with this `jit_compile`."""
    if not isinstance(jit_compile, bool | Options):
        raise InvalidArgumentError(
            f"jit_compile must be True, False or opweave.xla.Options, not {jit_compile!r:.60}"
        )
    if jit_compile is False:
        return {}
    import_extra("jax", "xla")
    values = {} if jit_compile is True else dataclasses.asdict(jit_compile)
    values = {_PREFIX + name: value for name, value in values.items()}
    if jit_compile is True or jit_compile.must_compile:
        values[MUST_COMPILE] = True
    attrs = {name: protos.AttrValue() for name in values}
    for name, value in values.items():
        encode_attr(value, attrs[name])
    return attrs


def requested_options(function: FunctionRef) -> Options | None:
    """The XLA options that a function, or the node that calls it, requests."""
    attrs: Mapping[str, protos.AttrValue] = function.definition.attrs
    must_compile = function.attrs.get(MUST_COMPILE) is True
    must_compile |= MUST_COMPILE in attrs and attrs[MUST_COMPILE].b
    names = [name for name in attrs if name.startswith(_PREFIX)]
    if not (must_compile or names):
        return None
    try:
        stated: dict[str, Any] = {
            name.removeprefix(_PREFIX): decode_attr(attrs[name]) for name in names
        }
        stated["must_compile"] = must_compile
        return Options(**stated)
    except (Error, TypeError):  # They may come from a later version.
        return Options(must_compile=must_compile)
