"""Tell which argument of a public function was of the wrong kind, once the call has failed.

The annotations say what is expected. Nothing is checked beforehand, so a sound call pays nothing,
and whatever works in spite of its annotation keeps working.
"""

from __future__ import annotations

import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from .errors import Error, InternalError, InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")

SYMPTOMS = (TypeError, AttributeError, ValueError, LookupError, InternalError)
_KINDS: dict[Any, tuple[type, str]] = {
    type(None): (type(None), "None"),
    bool: (bool, "True or False"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    Mapping: (Mapping, "a dict"),
    Callable: (Callable, "a function"),  # type: ignore[dict-item]
    **dict.fromkeys((Iterable, Sequence, list, tuple), (Iterable, "a list")),
}


def explains_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """A failure that an argument of the wrong kind can account for becomes a refusal of it."""

    @functools.wraps(function)
    def explaining(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except SYMPTOMS as symptom:
            refuse_wrong_argument(symptom, function, *args, **kwargs)
            raise

    return explaining


def refuse_wrong_argument(
    symptom: Exception, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> None:
    """Raise for the first argument that does not fit its annotation, if there is one."""
    if isinstance(symptom, Error) and not isinstance(symptom, InternalError):
        return
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError:
        return  # Python's own message says what is missing or unknown.
    for name, value in arguments.items():
        try:
            expected = eval(function.__annotations__[name], function.__globals__)
        except (KeyError, NameError):  # It has none, or one that only type checkers can read.
            continue
        if not _fits(value, expected):
            subject = function.__qualname__.removesuffix(".__init__")
            problem = f"{subject} needs {_described(expected)} for {name!r}, not {value!r:.60}"
            raise InvalidArgumentError(problem) from symptom


def _is_union(expected: Any) -> bool:
    return typing.get_origin(expected) in (typing.Union, types.UnionType)


def _fits(value: Any, expected: Any) -> bool:
    kind, parts = typing.get_origin(expected) or expected, typing.get_args(expected)
    if _is_union(expected):
        return any(_fits(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    is_of_kind = isinstance(value, _KINDS[kind][0] if kind in _KINDS else kind)
    if not is_of_kind or not parts:
        return is_of_kind
    if kind in (Iterable, Sequence, list):
        items = value if isinstance(value, Collection) else ()  # Looking would use up the others.
        return not isinstance(value, str | bytes) and all(_fits(x, parts[0]) for x in items)
    return kind is not Mapping or all(_fits(key, parts[0]) for key in value)


def _described(expected: Any) -> str:
    kind, parts = typing.get_origin(expected) or expected, typing.get_args(expected)
    if _is_union(expected):
        return " or ".join(dict.fromkeys(map(_described, parts)))
    text = _KINDS[kind][1] if kind in _KINDS else f"a {getattr(kind, '__name__', 'value')}"
    if kind in (Iterable, Sequence, list, Mapping) and parts and not _fits(object(), parts[0]):
        return (
            f"{text} in which each {'key' if kind is Mapping else 'item'} is {_described(parts[0])}"
        )
    return text
