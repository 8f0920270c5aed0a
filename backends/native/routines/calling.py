"""Calling routines. Their code takes numpy arrays apart itself, far sooner than Python could."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import jit
from ..emit import Value, Variable
from ..target import host_target
from .translation import TEXT, Memory, Translator

SPAN = np.dtype("V16")
"""A string's address and length."""
# For each annotation of a vector: its element in generated code, and its dtype.
_VECTORS: dict[str, tuple[str, np.dtype[Any]]] = {
    "Bytes": ("uint8", np.dtype(np.uint8)),
    "Ints": ("int64", np.dtype(np.int64)),
    "Floats": ("float32", np.dtype(np.float32)),
    "Doubles": ("float64", np.dtype(np.float64)),
    "Texts": (TEXT, SPAN),
    "Objects": ("int64", np.dtype(object)),
}
# What the code returns in place of a result. The last two come before it has done anything.
_DECLINED, _NEEDS_CONVERSION, _IS_LONG = -1, -2, -3
_LEAST_FOR_RELEASING_THE_GIL = 4096  # Elements. Taking it back can cost more than a brief call.
_ANY_SIZE = (1 << 63) - 1

# numpy 2's binary interface, in words after an object's header, whose last word is the type.
_HEADER = object.__basicsize__
_TYPE, _DATA, _RANK, _SHAPE, _DESCRIPTOR, _FLAGS = -1, 0, 1, 2, 5, 6
_KIND_AND_ORDER, _ITEM_SIZE = 1, 3
_C_CONTIGUOUS = 1
_ARRAY_TYPE = id(np.ndarray)


class DeclinedError(Exception):
    """These inputs are left to the op's numpy kernel, which gives the answer or the error."""


class Routine:
    """Decorates a function to compile. Arrays that it writes must be contiguous, of its dtype."""

    def __init__(self, function: Callable[..., int | None]) -> None:
        self._function = function
        names = [x for name, x in inspect.get_annotations(function).items() if name != "return"]
        self._vectors = [None if name == "int" else _VECTORS[name] for name in names]
        self._brief_size = _ANY_SIZE if "Objects" in names else _LEAST_FOR_RELEASING_THE_GIL
        self._holding: Callable[..., int] = self._load_and_call
        self._releasing: Callable[..., int] | None = None

    def __call__(self, *arguments: Any) -> int:
        result = self._holding(_ARRAY_TYPE, self._brief_size, *arguments)
        if result == _NEEDS_CONVERSION:
            pairs = zip(arguments, self._vectors, strict=True)
            arguments = tuple(np.ascontiguousarray(x, y[1]) if y else x for x, y in pairs)
            result = self._holding(_ARRAY_TYPE, self._brief_size, *arguments)
        if result == _IS_LONG and self._releasing:
            result = self._releasing(_ARRAY_TYPE, _ANY_SIZE, *arguments)
        if result < 0:
            raise DeclinedError
        return result

    def _load_and_call(self, *arguments: Any) -> int:
        load([self])
        return self._holding(*arguments)

    def _text(self) -> str:
        code = Translator(2 + len(self._vectors))
        array_type, most, *words = code.arguments
        arguments = [
            _opened(code, word, array_type, *vector) if vector else word
            for word, vector in zip(words, self._vectors, strict=True)
        ]
        size = sum((x.length for x in arguments if isinstance(x, Memory)), code.index(0))
        with code.when(size > most):
            code.finish(_IS_LONG)
        result = code.inline(self._function, arguments)
        code.finish(0 if result is None else result)
        code.place(code.declined)
        code.finish(_DECLINED)
        return code.text()

    def _bind(self, address: int) -> None:
        word = ctypes.c_int64
        types: list[Any] = [word, word, *(ctypes.py_object if x else word for x in self._vectors)]
        self._holding = ctypes.PYFUNCTYPE(word, *types)(address)
        self._releasing = ctypes.CFUNCTYPE(word, *types)(address)


def load(routines: Iterable[Routine], check: Callable[[], None] = lambda: None) -> None:
    """Compile routines ahead of their first calls."""
    if texts := {x: x._text() for x in dict.fromkeys(routines) if x._releasing is None}:
        addresses = jit.load(texts.values(), host_target(), check)
        for routine, text in texts.items():
            routine._bind(addresses[text])


def _opened(
    code: Translator, array: Value, array_type: Value, element: str, dtype: np.dtype[Any]
) -> Memory:
    """The memory of a Python object, if it is a contiguous array of this dtype."""
    fields = code.pointer_at(array + _HEADER, "int64")
    with code.when(fields[_TYPE].differs(array_type)):
        code.finish(_NEEDS_CONVERSION)
    descriptor = code.pointer_at(fields[_DESCRIPTOR] + _HEADER, "int64")
    letters = descriptor[_KIND_AND_ORDER]
    fits = (letters & 0xFF).equals(ord(dtype.kind)) & (letters >> 16 & 0xFF).differs(ord(">"))
    fits &= descriptor[_ITEM_SIZE].equals(dtype.itemsize)
    with code.when(~fits | (fields[_FLAGS] & _C_CONTIGUOUS).equals(0)):
        code.finish(_NEEDS_CONVERSION)
    rank, size = fields[_RANK] & 0xFF, Variable(code.index(1))
    with code.when(rank > 0), code.loop(0, rank) as axis:
        size.set(size.get() * code.pointer_at(fields[_SHAPE], "int64")[axis])
    return Memory(fields[_DATA], size.get(), element)
