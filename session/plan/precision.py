"""How narrow the operands of a float32 graph's products may be made."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from ...graph.graph import Graph
from ...schemas.errors import InvalidArgumentError, NotFoundError, did_you_mean

_NAMES = ("float32", "bfloat16", "int8")


@dataclasses.dataclass(frozen=True, init=False)
class Precision:
    """A value for `precision` that keeps some layers in float32.

    `name` is 'float32', 'bfloat16' or 'int8'. Each of `keep_float32` is the name of a node or of a
    scope, with or without the scopes around it.
    """

    name: str
    keep_float32: tuple[str, ...]

    def __init__(self, name: str, keep_float32: Iterable[str] = ()) -> None:
        if not isinstance(name, str) or name not in _NAMES:
            raise InvalidArgumentError(
                f"there is no precision named {name!r:.60}",
                hint=did_you_mean(str(name), _NAMES) or f"It may be {', '.join(_NAMES)}.",
            )
        is_list = isinstance(keep_float32, Iterable) and not isinstance(keep_float32, str)
        kept = tuple(keep_float32) if is_list else (keep_float32,)
        if not all(isinstance(each, str) and each.strip("/") for each in kept):
            raise InvalidArgumentError(
                f"keep_float32 must hold names of nodes or scopes, not {kept!r:.60}"
            )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "keep_float32", tuple(str(each).strip("/") for each in kept))

    def _keeps(self, path: str) -> bool:
        return any(covers(kept, path) for kept in self.keep_float32)


FLOAT32 = Precision("float32")


def precision_at(precision: Precision, node_name: str) -> str:
    return FLOAT32.name if precision._keeps(node_name) else precision.name


def covers(kept: str, node_name: str) -> bool:
    return f"/{kept}/" in f"/{node_name}/"


def check_kept_names(precision: Precision, graph: Graph) -> None:
    """Refuse a name that can match nothing. Inlining joins names, so each part is looked for."""
    if not precision.keep_float32:
        return
    names = [op.name for op in graph]
    functions = map(graph.library.get, graph.library)
    names += [node.name for function in functions for node in function.function_def.node_def]
    parts = {part for name in names for part in name.split("/")}
    for kept in precision.keep_float32:
        for part in kept.split("/"):
            if part not in parts:
                raise NotFoundError(
                    f"cannot keep {kept!r} in float32: there is no node or scope named {part!r}",
                    hint=did_you_mean(part, sorted(parts)),
                )


def as_precision(value: Any) -> Precision:
    if isinstance(value, Precision):
        return value
    return FLOAT32 if isinstance(value, str) and value == FLOAT32.name else Precision(value)
