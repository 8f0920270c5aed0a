"""Routines: sequential loops, written in a subset of Python and compiled to machine code.

A routine has assignments, `if`, `while`, `for` over a rising `range`, `len`, `min`, `max`, `abs`,
its module's numeric constants, and calls of other such functions, which are inlined. It differs
from Python in these ways:

- An int has 64 bits and wraps around. `>>`, `//` and `%` take it as unsigned. A float has 32 bits,
  unless it comes from `Doubles`. A variable keeps its type.
- `a if condition else b` computes both numbers.
- Every index and slice is checked, and none counts from the end. So no input can make a routine
  touch memory that it was not given. A failed check or `require` raises `DeclinedError`.
"""

from __future__ import annotations

import ctypes
import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from .. import jit, transcendental
from ..emit import Value
from ..target import host_target
from .translation import DECLINED, TEXT, Intrinsic, Memory, Translator, translate

T = TypeVar("T")
SPAN = np.dtype("V16")
"""A string's address and length."""
_LEAST_FOR_RELEASING_THE_GIL = 4096  # Elements. Taking it back can cost more than a brief call.
_LANES = 16


class DeclinedError(Exception):
    """These inputs are left to the op's numpy kernel, which gives the answer or the error."""


class Vector(Protocol[T]):
    """A numpy array, flattened."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Vector[T]: ...
    def __setitem__(self, index: int, value: T) -> None: ...


Bytes: TypeAlias = Vector[int]
Ints: TypeAlias = Vector[int]
Floats: TypeAlias = Vector[float]
Doubles: TypeAlias = Vector[float]
Texts: TypeAlias = Vector[Bytes]
Objects: TypeAlias = Vector[int]
"""The addresses of Python objects. A routine that takes them keeps the GIL."""

# For each annotation: the element in generated code, and the dtype that arguments are converted to.
_PARAMETERS: dict[str, tuple[str | None, Any]] = {
    "int": (None, None),
    "Bytes": ("uint8", np.dtype(np.uint8)),
    "Ints": ("int64", np.dtype(np.int64)),
    "Floats": ("float32", np.dtype(np.float32)),
    "Doubles": ("float64", np.dtype(np.float64)),
    "Texts": (TEXT, SPAN),
    "Objects": ("int64", np.dtype(object)),
}


class Routine:
    """Decorates a function to compile. Arrays that it writes must be contiguous, of its dtype."""

    def __init__(self, function: Callable[..., int | None]) -> None:
        self._function = function
        names = [x for name, x in inspect.get_annotations(function).items() if name != "return"]
        self._elements, self._dtypes = zip(*map(_PARAMETERS.__getitem__, names), strict=True)
        self._needs_gil = "Objects" in names
        self._entries: list[Callable[..., int]] = []

    def __call__(self, *arguments: Any) -> int:
        if not self._entries:
            load([self])
        words: list[Any] = []
        size = 0
        for argument, dtype in zip(arguments, self._dtypes, strict=True):
            if dtype is None:
                words.append(argument)
            else:
                words += np.ascontiguousarray(argument, dtype), argument.size
                size += argument.size
        result = self._entries[size >= _LEAST_FOR_RELEASING_THE_GIL](*words)
        if result == DECLINED:
            raise DeclinedError
        return result

    def _bind(self, address: int) -> None:
        word, array = [ctypes.c_int64], [ctypes.py_object, ctypes.c_int64]
        types: list[Any] = [x for element in self._elements for x in (array if element else word)]
        brief = ctypes.PYFUNCTYPE(ctypes.c_int64, *types)(address)
        long = brief if self._needs_gil else ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)
        self._entries = [brief, long]


def load(routines: Iterable[Routine], check: Callable[[], None] = lambda: None) -> None:
    """Compile routines ahead of their first calls."""
    if not (absent := [x for x in dict.fromkeys(routines) if not x._entries]):
        return
    texts = [translate(x._function, x._elements) for x in absent]
    addresses = jit.load(texts, host_target(), check)
    for routine, text in zip(absent, texts, strict=True):
        routine._bind(addresses[text])


def _intrinsic(emit: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], Intrinsic(emit))


@_intrinsic
def require(code: Translator, condition: Value) -> None:
    """Decline the call unless a condition holds."""
    code.require(condition)


@_intrinsic
def read64(code: Translator, data: Memory, at: Value) -> Value:
    return code.checked(data, at, "int64", 8).load()


@_intrinsic
def read32(code: Translator, data: Memory, at: Value) -> Value:
    return code.checked(data, at, "uint32", 4).load().convert("int64")


@_intrinsic
def write64(code: Translator, data: Memory, at: Value, word: Value) -> None:
    code.checked(data, at, "int64", 8).store(word)


@_intrinsic
def float_of_bits(code: Translator, bits: Value) -> Value:
    return bits.convert("int32").reinterpret("float32")


@_intrinsic
def bits_of_float(code: Translator, number: Value) -> Value:
    return number.reinterpret("int32").convert("int64")


@_intrinsic
def square_root(code: Translator, number: Value) -> Value:
    return number.call("sqrt")


@_intrinsic
def exp(code: Translator, number: Value) -> Value:
    return transcendental.exp(number.splat(4)).lane(0)


def _map(code: Translator, formula: Callable[..., Value], result: Memory, *operands: Any) -> None:
    """Apply a formula to floats, a register at a time. An operand is a vector or one float."""
    for vector in operands:
        if isinstance(vector, Memory):
            code.require(vector.length.equals(result.length))

    def loaded(operand: Value | Memory, index: Value, lanes: int) -> Value:
        if isinstance(operand, Value):
            return operand.splat(lanes) if lanes else operand
        return code.pointer_at(operand.at(index), operand.element).load(lanes).convert("float32")

    whole = result.length & -_LANES
    for start, stop, lanes in (code.index(0), whole, _LANES), (whole, result.length, 0):
        with code.when(start < stop), code.loop(start, stop, lanes or 1) as index:
            value = formula(*(loaded(x, index, lanes) for x in operands))
            code.pointer_at(result.at(index), "float32").store(value)


@_intrinsic
def add_scaled(
    code: Translator, totals: Memory, terms: Memory, weight: Value, starts: Value
) -> None:
    """totals += terms * weight. If it `starts`, the totals are replaced."""
    with code.when(starts):
        _map(code, operator.mul, totals, terms, weight)
    with code.when(~starts):
        _map(code, lambda total, term, factor: total + term * factor, totals, totals, terms, weight)


@_intrinsic
def divide(code: Translator, numbers: Memory, divisor: Value) -> None:
    _map(code, operator.truediv, numbers, numbers, divisor)


@_intrinsic
def blend(code: Translator, result: Memory, low: Memory, high: Memory, fraction: Value) -> None:
    """result = (high - low) * fraction + low"""
    _map(code, lambda a, b, part: (b - a) * part + a, result, low, high, fraction)


@_intrinsic
def contents_of(code: Translator, address: Value, bytes_type: Value) -> Memory:
    """The contents of the Python object at an address. It declines any that is not a `bytes`."""
    header = object.__basicsize__  # It ends with the type, and the length follows it.
    fields = code.pointer_at(address + header, "int64")
    code.require(fields[-1].equals(bytes_type))
    return Memory(address + (bytes.__basicsize__ - 1), fields[0], "uint8")


@_intrinsic
def call_with(code: Translator, function: Value, data: Memory) -> Value:
    """Call the C function at an address, with a pointer and a length."""
    return code.call_address(function, data.address, data.length)
