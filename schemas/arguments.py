"""Name the argument of a public function that has the wrong type, once the call has failed.

typeguard compares the arguments with their annotations, and is imported only then. So a valid call
pays nothing, and whatever works in spite of its annotation keeps working.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import typing
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

from .concurrency import import_module
from .errors import Error, InternalError, InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")

SYMPTOMS = (TypeError, AttributeError, ValueError, LookupError, InternalError)
# numpy's numbers pass for Python's. typeguard checks a Sequence's items, but not an Iterable's.
_READ_AS = {"int": Integral, "float": Real, "Iterable": Sequence}
_WORDS: dict[Any, str] = {type(None): "None", bool: "True or False", str: "a string"}
_WORDS |= {int: "an integer", Integral: "an integer", float: "a number", Real: "a number"}
_WORDS |= {Sequence: "a list", Iterable: "a list", list: "a list", tuple: "a list"}
_WORDS |= {Mapping: "a dict", Callable: "a function"}


def explains_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Turn a failure into an InvalidArgumentError, if an argument has the wrong type."""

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
            expected = eval(function.__annotations__[name], function.__globals__, _READ_AS)
        except (KeyError, NameError):  # It has none, or one that only type checkers can read.
            continue
        if not _fits(value, expected):
            subject = function.__qualname__.removesuffix(".__init__")
            problem = f"{subject} needs {_described(expected)} for {name!r}, not {value!r:.60}"
            raise InvalidArgumentError(problem) from symptom


def _fits(value: Any, expected: Any) -> bool:
    typeguard = import_module("typeguard")
    # It accepts anything for an alias that is a string, and would say so.
    warnings.filterwarnings("ignore", category=typeguard.TypeHintWarning, module=__name__)
    forms = [value]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):  # It passes for a list.
        items = (
            list(value) if isinstance(value, Sequence | Set | Mapping) else []
        )  # Others stay unread.
        forms += [items, tuple(items)]
    every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
    for form in forms:
        with contextlib.suppress(typeguard.TypeCheckError):
            typeguard.check_type(form, expected, collection_check_strategy=every_item)
            return True
    return False


def _described(expected: Any) -> str:
    kind, parts = typing.get_origin(expected) or expected, typing.get_args(expected)
    if kind in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_described, parts)))
    text = _WORDS.get(kind) or f"a {getattr(kind, '__name__', 'value')}"
    if kind in (Iterable, Sequence, list, Mapping) and parts and parts[0] is not Any:
        text += f" in which each {'key' if kind is Mapping else 'item'} is {_described(parts[0])}"
    return text
