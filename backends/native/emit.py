"""Write LLVM assembly with Python's operators.

Only numbers and the fixed words of this package reach the text.
"""

from __future__ import annotations

import contextlib
import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from .halves import HALVES, bits_of, narrowed, widened
from .sizes import is_open

ENTRY = "entry_point"  # The compiler renames it after the text's digest.
Operand: TypeAlias = "Value | float"


class Type(NamedTuple):
    """A numpy dtype's name with a vector's length, or with 0 lanes for a scalar."""

    element: str
    lanes: int = 0

    @property
    def kind(self) -> str:
        """The first letter of float, int, uint, bool or half. A half has no arithmetic."""
        return "h" if self.element in HALVES else self.element[0]

    @property
    def bits(self) -> int:
        return _ELEMENTS[self.element][1]

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)

    def __str__(self) -> str:
        return _spelling(self)


@functools.cache
def _spelling(type: Type) -> str:
    name = _ELEMENTS[type.element][0]
    return f"<{type.lanes} x {name}>" if type.lanes else name


def _suffix(type: Type) -> str:
    return f"{f'v{type.lanes}' if type.lanes else ''}{'f' if type.kind == 'f' else 'i'}{type.bits}"


@functools.cache
def _intrinsic(name: str, type: Type, arity: int) -> tuple[str, str]:
    """Spell an intrinsic over one type: for a call, and for its declaration."""
    callee = f"{type} @llvm.{name}.{_suffix(type)}"
    return callee, f"{callee}({', '.join([str(type)] * arity)})"


@functools.lru_cache(maxsize=256)
def _integers(element: str, integers: tuple[int, ...]) -> str:
    scalar = str(Type(element))
    return f"<{', '.join([f'{scalar} {integer:d}' for integer in integers])}>"


@functools.lru_cache(maxsize=1024)
def _literal(type: Type, number: float, sign: float) -> str:
    """Format a constant as LLVM text.

    Only `sign` tells the cache one zero from the other.
    """
    if type.kind == "f":
        rounded = float(np.dtype(type.element).type(number))
        name = "0x" + struct.pack(">d", rounded).hex()
    elif type.kind == "h":
        name = str(bits_of(number, type.element).view(np.int16))
    else:
        name = str(int(bool(number)) if type.kind == "b" else int(number))
    return f"splat ({Type(type.element)} {name})" if type.lanes else name


_ELEMENTS = {"float32": ("float", 32), "float64": ("double", 64), "bool": ("i1", 1)} | {
    f"{sign}int{bits}": (f"i{bits}", bits) for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ELEMENTS |= dict.fromkeys(HALVES, ("i16", 16))
ELEMENT_TYPES = frozenset(_ELEMENTS)
INDEX = Type("int64")


def _arithmetic(**instructions: str) -> Callable[[Value, Operand], Value]:
    """Make an operator from an instruction for each kind of element."""

    def operator(left: Value, right: Operand) -> Value:
        instruction = instructions[left.type.kind]
        return left.code.value(left.type, f"{instruction} {left}, {left.like(right).name}")

    return operator


def _comparison(for_floats: str, for_integers: str) -> Callable[[Value, Operand], Value]:
    def operator(left: Value, right: Operand) -> Value:
        kind = left.type.kind
        sign = "" if for_integers in ("eq", "ne") else "s" if kind == "i" else "u"
        test = f"fcmp {for_floats}" if kind == "f" else f"icmp {sign}{for_integers}"
        return left.code.value(left.type.of("bool"), f"{test} {left}, {left.like(right).name}")

    return operator


class Value:
    """A scalar or vector in a function. `//` and `%` round towards zero."""

    __slots__ = ("code", "name", "text", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name
        self.text = f"{_spelling(type)} {name}"

    def __str__(self) -> str:
        return self.text

    __add__ = _arithmetic(f="fadd", i="add", u="add")
    __sub__ = _arithmetic(f="fsub", i="sub", u="sub")
    __mul__ = _arithmetic(f="fmul", i="mul", u="mul")
    __truediv__ = _arithmetic(f="fdiv")
    __floordiv__ = _arithmetic(i="sdiv", u="udiv")
    __mod__ = _arithmetic(i="srem", u="urem")
    __and__ = _arithmetic(i="and", u="and", b="and")
    __or__ = _arithmetic(i="or", u="or", b="or")
    __xor__ = _arithmetic(i="xor", u="xor", b="xor")
    __lshift__ = _arithmetic(i="shl", u="shl")
    __rshift__ = _arithmetic(i="ashr", u="lshr")
    __lt__ = _comparison("olt", "lt")
    __le__ = _comparison("ole", "le")
    __gt__ = _comparison("ogt", "gt")
    __ge__ = _comparison("oge", "ge")
    equals = _comparison("oeq", "eq")
    differs = _comparison("une", "ne")

    def __neg__(self) -> Value:
        if self.type.kind == "f":
            return self.code.value(self.type, f"fneg {self}")
        return self.like(0) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def like(self, other: Operand) -> Value:
        """Give a Python number this value's type."""
        return other if isinstance(other, Value) else self.code.literal(self.type, other)

    def call(self, intrinsic: str, *others: Operand) -> Value:
        """Apply an LLVM intrinsic whose operands and result all have this type."""
        callee, declaration = _intrinsic(intrinsic, self.type, 1 + len(others))
        self.code.declare(declaration)
        operands = ", ".join([self.text, *[self.like(other).text for other in others]])
        return self.code.value(self.type, f"call {callee}({operands})")

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        """Multiply and add, with one rounding where the processor can."""
        return self.call("fmuladd", factor, addend)

    def choose(self, if_true: Value, if_false: Operand) -> Value:
        return self.code.value(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def at_most(self, limit: Operand) -> Value:
        """Clamp from above; a NaN stays."""
        return (self > limit).choose(self.like(limit), self)

    def at_least(self, limit: Operand) -> Value:
        """Clamp from below; a NaN stays."""
        return (self < limit).choose(self.like(limit), self)

    def reinterpret(self, element: str) -> Value:
        result = self.type.of(element)
        return self.code.value(result, f"bitcast {self} to {result}")

    def convert(self, element: str) -> Value:
        """Cast as numpy does. A float outside an integer type's range gives any value."""
        if element == self.type.element:
            return self
        source, result = self.type, self.type.of(element)
        if source.kind == "h":
            return widened(self).convert(element)
        if result.kind == "h":  # From float64 this rounds twice, as TensorFlow does.
            return narrowed(self.convert("float32"), element)
        if result.kind == "b" and source.kind != "b":
            return self.differs(0)
        if str(source) == str(result):
            return Value(self.code, result, self.name)
        widens, signed = result.bits > source.bits, source.kind == "i"
        if source.kind == "f" and result.kind == "f":
            instruction = "fpext" if widens else "fptrunc"
        elif source.kind == "f":
            instruction = "fptosi" if result.kind == "i" else "fptoui"
        elif result.kind == "f":
            instruction = "sitofp" if signed else "uitofp"
        else:
            instruction = "trunc" if not widens else "sext" if signed else "zext"
        converted = self.code.value(result, f"{instruction} {self} to {result}")
        return self.code.value(result, f"freeze {converted}") if source.kind == "f" else converted

    def splat(self, lanes: int) -> Value:
        single = Type(self.type.element, 1)
        vector = self.code.value(single, f"insertelement {single} poison, {self}, i32 0")
        return vector.shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int]) -> Value:
        order = self.code.vector("int32", lanes)
        result = Type(self.type.element, len(lanes))
        return self.code.value(result, f"shufflevector {self}, {self.type} poison, {order}")

    def lane(self, index: int) -> Value:
        return self.code.value(Type(self.type.element), f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, scalar: Value) -> Value:
        return self.code.value(self.type, f"insertelement {self}, {scalar}, i32 {index}")

    def across_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce a vector, whose length is a power of two, to a scalar."""
        return self.folded(combine, 1).lane(0)

    def in_all_lanes(self) -> Value:
        """Reduce a vector of conditions to one."""
        bits = self.code.assign(f"bitcast {self} to i{self.type.lanes}")
        return self.code.value(Type("bool"), f"icmp eq i{self.type.lanes} {bits}, -1")

    def folded(self, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Combine a vector's halves until it has this many lanes."""
        vector = self
        while (half := vector.type.lanes // 2) >= lanes:
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return vector


class Pointer:
    """The address of an array's element. A bool takes a byte in memory."""

    __slots__ = ("code", "element", "name")

    def __init__(self, code: Code, element: str, name: str) -> None:
        self.code, self.element, self.name = code, element, name

    def _stored(self, lanes: int = 0) -> Type:
        return Type("uint8" if self.element == "bool" else self.element, lanes)

    def __add__(self, count: Value | int) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        step = self.code.index(count)
        name = self.code.assign(f"getelementptr {self._stored()}, ptr {self.name}, {step}")
        return Pointer(self.code, self.element, name)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def if_else(self, condition: Value, otherwise: Pointer) -> Pointer:
        name = self.code.assign(f"select {condition}, ptr {self.name}, ptr {otherwise.name}")
        return Pointer(self.code, self.element, name)

    def load(self, lanes: int = 0) -> Value:
        stored = self._stored(lanes)
        loaded = self.code.value(stored, f"load {stored}, ptr {self.name}, align 1")
        return loaded.convert(self.element)

    def store(self, value: Value) -> None:
        self.code.do(f"store {value.convert(self._stored().element)}, ptr {self.name}, align 1")

    def load_where(self, mask: Value, otherwise: Value) -> Value:
        """Load a vector, without touching the memory of the lanes that are masked off."""
        stored = self._stored(mask.type.lanes)
        callee = f"{stored} @llvm.masked.load.{_suffix(stored)}.p0"
        self.code.declare(f"{callee}(ptr, i32, {mask.type}, {stored})")
        rest = otherwise.convert(stored.element)
        loaded = self.code.value(stored, f"call {callee}(ptr {self.name}, i32 1, {mask}, {rest})")
        return loaded.convert(self.element)

    def store_where(self, mask: Value, value: Value) -> None:
        stored = value.convert(self._stored().element)
        callee = f"void @llvm.masked.store.{_suffix(stored.type)}.p0"
        self.code.declare(f"{callee}({stored.type}, ptr, i32, {mask.type})")
        self.code.do(f"call {callee}({stored}, ptr {self.name}, i32 1, {mask})")

    def prefetch(self) -> None:
        """Start bringing this line into the second-level cache. Any address is allowed."""
        self.code.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.code.do(f"call void @llvm.prefetch.p0(ptr {self.name}, i32 0, i32 2, i32 1)")


class Variable:
    """A value that changes in loops and branches. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._code, self._type = initial.code, initial.type
        self._slot = self._code.assign_at_entry(f"alloca {initial.type}")
        self.set(initial)

    def get(self) -> Value:
        return self._code.value(self._type, f"load {self._type}, ptr {self._slot}")

    def set(self, value: Value) -> None:
        self._code.do(f"store {value}, ptr {self._slot}")


class Code:
    """One function under construction. It takes int64 arguments and returns an int64."""

    converts_float16 = False
    """Whether the processor has instructions for that."""

    def __init__(self, arity: int) -> None:
        self.arguments = [Value(self, INDEX, f"%a{position}") for position in range(arity)]
        self._declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def text(self) -> str:
        """End the function. Its lines go now, since a cycle keeps it until the collector runs."""
        arguments = ", ".join(map(str, self.arguments))
        declarations = [f"declare {signature}" for signature in self._declarations]
        # Without these, LLVM splits 512-bit vectors in two on some processors.
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        header = f"define i64 @{ENTRY}({arguments}) {attributes} {{"
        lines = [*declarations, header, *self._entry, *self._lines, "ret i64 0", "}"]
        del self._entry, self._lines
        return "\n".join(lines)

    def declare(self, signature: str) -> None:
        self._declarations[signature] = None

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        self._names += 1
        name = f"%v{self._names}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def assign_at_entry(self, instruction: str) -> str:
        with self.at_entry():
            return self.assign(instruction)

    def value(self, type: Type, instruction: str) -> Value:
        return Value(self, type, self.assign(instruction))

    def literal(self, type: Type, number: float) -> Value:
        if is_open(number):
            scalar = self.index(cast(int, number)).convert(type.element)
            return scalar.splat(type.lanes) if type.lanes else scalar
        return Value(self, type, _literal(type, number, math.copysign(1, number)))

    def vector(self, element: str, integers: Sequence[int]) -> Value:
        return Value(self, Type(element, len(integers)), _integers(element, tuple(integers)))

    def index(self, number: Value | int) -> Value:
        if isinstance(number, Value):
            return number.convert("int64")
        return self.size(number) if is_open(number) else Value(self, INDEX, f"{number:d}")

    def size(self, number: int) -> Value:
        """Pass a number at run time. Only a kernel can."""
        raise NotImplementedError

    def pointer_at(self, address: Value, element: str) -> Pointer:
        return Pointer(self, element, self.assign(f"inttoptr {address} to ptr"))

    def scratch(self, element: str, count: int) -> Pointer:
        """Reserve a small array on the stack."""
        stored = Type("uint8" if element == "bool" else element)
        slot = self.assign_at_entry(f"alloca [{count:d} x {stored}], align 64")
        return Pointer(self, element, slot)

    def call_address(self, address: Value, *arguments: Value) -> Value:
        function = self.assign(f"inttoptr {address} to ptr")
        return self.value(INDEX, f"call i64 {function}({', '.join(map(str, arguments))})")

    def finish(self, result: Value | int) -> None:
        """Return from the function."""
        self.do(f"ret {self.index(result)}")
        self.do(f"{self._fresh_name()}:")

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit straight-line code before everything else, so it is visible everywhere."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self._fresh_name(), self._fresh_name()
        self.do(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Loop for ever. The function that is yielded leaves the loop if its condition holds."""
        top, after = self._fresh_name(), self._fresh_name()

        def leave_if(condition: Value) -> None:
            onward = self._fresh_name()
            self.do(f"br {condition}, label %{after}, label %{onward}\n{onward}:")

        self.do(f"br label %{top}\n{top}:")
        yield leave_if
        self.do(f"br label %{top}\n{after}:")

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Count upwards. The range must not be empty: the test comes after the body."""
        counter = Variable(self.index(start))
        with self.repeat() as leave_if:
            current = counter.get()
            yield current
            following = current + self.index(step)
            counter.set(following)
            leave_if(following >= self.index(stop))

    def _fresh_name(self) -> str:
        self._names += 1
        return f"v{self._names}"
