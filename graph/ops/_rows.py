"""Make the functions of ops that differ only in their op type."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar

from ..seam import apply
from ..tensor import Tensor

F = TypeVar("F")


class Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


def described(function: F, name: str, doc: str) -> F:
    """The function, as `help` should show it."""
    shown = {"__name__": name, "__qualname__": name, "__module__": __package__, "__doc__": doc}
    for key, value in shown.items():
        setattr(function, key, value)
    return function


def unary(public_name: str, op_type: str, doc: str) -> Unary:
    def function(x: Any, name: str | None = None) -> Tensor:
        return apply(op_type, (x,), None, name).outputs[0]

    return described(function, public_name, doc)


def binary(public_name: str, op_type: str, doc: str) -> Binary:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return apply(op_type, (x, y), None, name).outputs[0]

    return described(function, public_name, doc)
