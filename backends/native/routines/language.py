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

import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar, cast, overload

from ..elementary import transcendental
from ..emit import Value
from .translation import Intrinsic, Memory, Translator

T = TypeVar("T")
_LANES = 16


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
def write32(code: Translator, data: Memory, at: Value, word: Value) -> None:
    code.checked(data, at, "uint32", 4).store(word)


@_intrinsic
def prefetch(code: Translator, vector: Memory, index: Value) -> None:
    """Start to bring an element into the cache. Any index is allowed."""
    code.pointer_at(vector.at(index), "uint8").prefetch()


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
