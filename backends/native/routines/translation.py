"""Translate a function in a small subset of Python to LLVM assembly. language.py has its rules."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..emit import Code, Pointer, Type, Value, Variable

TEXT = "text"
"""The element of a vector of strings: an address and a length."""


class Memory(NamedTuple):
    """A vector, as generated code sees it."""

    address: Value
    length: Value
    element: str

    def at(self, index: Value) -> Value:
        """The address of an element."""
        size = 16 if self.element == TEXT else np.dtype(self.element).itemsize
        return self.address + index * size


class Intrinsic(NamedTuple):
    """A function of the language that writes its own code."""

    emit: Callable[..., Any]


class _Frame(NamedTuple):
    """A call that is being inlined."""

    constants: dict[str, Any]
    variables: dict[str, Any]
    end: str
    loops: list[tuple[str, str]]
    """For each open loop, the labels that `continue` and `break` go to."""


def _unsigned(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: function(a.convert("uint64"), b.convert("uint64")).convert("int64")


_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _unsigned(operator.floordiv),
    ast.Mod: _unsigned(operator.mod),
    ast.RShift: _unsigned(operator.rshift),
    ast.LShift: operator.lshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: Value.equals,
    ast.NotEq: Value.differs,
}
_WIDTHS = ("bool", "int64", "float32", "float64")


class Translator(Code):
    def __init__(self, arity: int) -> None:
        super().__init__(arity)
        self.declined = self._fresh_name()
        self._frames: list[_Frame] = []

    def require(self, condition: Value) -> None:
        """Decline the call unless a condition holds."""
        self._go_on_if(condition, self.declined, ', !prof !{!"branch_weights", i32 9999, i32 1}')

    def checked(self, vector: Memory, index: Value, element: str, count: int = 1) -> Pointer:
        """Point at `count` elements of a vector, which must hold them."""
        length, start = vector.length.convert("uint64"), index.convert("uint64")
        self.require(start < length)
        if count > 1:
            self.require(start + count <= length)
        return self.pointer_at(vector.at(index), element)

    def place(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")

    def inline(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        definition = ast.parse(inspect.getsource(function)).body[0]
        assert isinstance(definition, ast.FunctionDef)
        frame = _Frame(function.__globals__, {}, self._fresh_name(), [])
        self._frames.append(frame)
        for parameter, argument in zip(definition.args.args, arguments, strict=True):
            self._set(parameter.arg, argument)
        self._block(definition.body[ast.get_docstring(definition) is not None :])
        self.place(frame.end)
        self._frames.pop()
        return _read(frame.variables.get("return"))

    def _jump(self, label: str) -> None:
        self.do(f"br label %{label}\n{self._fresh_name()}:")

    def _go_on_if(self, condition: Value, otherwise: str, hint: str = "") -> None:
        onward = self._fresh_name()
        self.do(f"br {condition.convert('bool')}, label %{onward}, label %{otherwise}{hint}")
        self.do(f"{onward}:")

    def _set(self, name: str, value: Any) -> None:
        variables = self._frames[-1].variables
        variables[name] = _written(variables.get(name), value)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        frame = self._frames[-1]
        match node:
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign(targets, value):
                result = self._evaluate(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AugAssign(target, op, value):
                self._assign(target, self._evaluate(ast.BinOp(target, op, value)))
            case ast.Return(value):
                if value:
                    self._set("return", self._evaluate(value))
                self._jump(frame.end)
            case ast.Continue() | ast.Break():
                self._jump(frame.loops[-1][isinstance(node, ast.Break)])
            case ast.If(test, body, orelse):
                otherwise, end = self._fresh_name(), self._fresh_name()
                self._go_on_if(self._evaluate(test), otherwise)
                self._block(body)
                self._jump(end)
                self.place(otherwise)
                self._block(orelse)
                self.place(end)
            case ast.While(test, body, []):
                self._loop(lambda: self._evaluate(test), body)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                given = [self._evaluate(x) for x in bounds]
                start, stop = given[:2] if len(given) > 1 else (0, given[0])
                counter = Variable(self.index(start))

                def advance() -> Value:
                    self._assign(target, current := counter.get())
                    counter.set(current + (given[2] if len(given) > 2 else 1))
                    return current < stop

                self._loop(advance, body)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def _loop(self, goes_on: Callable[[], Value], body: Sequence[ast.stmt]) -> None:
        top, end = labels = self._fresh_name(), self._fresh_name()
        self.place(top)
        self._go_on_if(goes_on(), end)
        self._frames[-1].loops.append(labels)
        self._block(body)
        self._frames[-1].loops.pop()
        self._jump(top)
        self.place(end)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._set(name, value)
            case ast.Tuple(targets):
                for part, item in zip(targets, value, strict=True):
                    self._assign(part, item)
            case ast.Subscript(whole, place):
                vector, index = self._evaluate(whole), self._evaluate(place)
                if vector.element == TEXT:
                    span = self.checked(vector, index, "int64")
                    span.store(value.address)
                    (span + 1).store(value.length)
                else:
                    self.checked(vector, index, vector.element).store(value)
            case _:
                raise NotImplementedError(ast.unparse(target))

    def _evaluate(self, node: ast.expr) -> Any:
        frame = self._frames[-1]
        match node:
            case ast.Constant(value):
                return self._constant(value)
            case ast.Name(name) if name in frame.variables:
                return _read(frame.variables[name])
            case ast.Name(name):
                return self._constant(frame.constants[name])
            case ast.Tuple(items):
                return [self._evaluate(item) for item in items]
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._evaluate(operand).convert("bool")
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, op, right):
                a, b = _promoted(self._evaluate(left), self._evaluate(right))
                if isinstance(op, ast.FloorDiv | ast.Mod):
                    self.require(b.differs(0))
                return _OPERATORS[type(op)](a, b)
            case ast.Compare(left, [ast.In()], [ast.Tuple(items)]):
                wanted = self._evaluate(left)
                matches = [wanted.equals(self._evaluate(item)) for item in items]
                return functools.reduce(operator.or_, matches)
            case ast.Compare(left, comparisons, others):
                values = [self._evaluate(x) for x in (left, *others)]
                holds = self._constant(True)
                for comparison, a, b in zip(comparisons, values, values[1:], strict=False):
                    holds &= _OPERATORS[type(comparison)](*_promoted(a, b))
                return holds
            case ast.BoolOp(op, operands):
                outcome, end = Variable(self._constant(False)), self._fresh_name()
                for operand in operands:
                    outcome.set(truth := self._evaluate(operand).convert("bool"))
                    self._go_on_if(truth if isinstance(op, ast.And) else ~truth, end)
                self.place(end)
                return outcome.get()
            case ast.IfExp(test, first, second):
                chosen = self._evaluate(test).convert("bool")
                return chosen.choose(*_promoted(self._evaluate(first), self._evaluate(second)))
            case ast.Subscript(whole, ast.Slice(lower, upper, None)):
                vector = self._evaluate(whole)
                start = self._evaluate(lower) if lower else self.index(0)
                stop = self._evaluate(upper) if upper else vector.length
                self.require(stop.convert("uint64") <= vector.length.convert("uint64"))
                self.require(start.convert("uint64") <= stop.convert("uint64"))
                return Memory(vector.at(start), stop - start, vector.element)
            case ast.Subscript(whole, place):
                return self._element(self._evaluate(whole), self._evaluate(place))
            case ast.Call(ast.Name(name), operands, []):
                return self._call(name, [self._evaluate(x) for x in operands])
        raise NotImplementedError(ast.unparse(node))

    def _constant(self, value: Any) -> Value:
        if isinstance(value, bool | float):
            return self.literal(Type("bool" if isinstance(value, bool) else "float32"), value)
        return self.index((value + 2**63) % 2**64 - 2**63)

    def _element(self, vector: Memory, index: Value) -> Value | Memory:
        if vector.element == TEXT:
            span = self.checked(vector, index, "int64")
            return Memory(span[0], span[1], "uint8")
        value = self.checked(vector, index, vector.element).load()
        return value if value.type.kind == "f" else value.convert("int64")

    def _call(self, name: str, arguments: list[Any]) -> Any:
        match name, arguments:
            case "len", [vector]:
                return vector.length
            case "abs", [x]:
                return (x < 0).choose(-x, x)
            case "min" | "max", [_, _]:
                a, b = _promoted(*arguments)
                return (b < a if name == "min" else b > a).choose(b, a)
        function = self._frames[-1].constants[name]
        if isinstance(function, Intrinsic):
            return function.emit(self, *arguments)
        return self.inline(function, arguments)


def _promoted(a: Value, b: Value) -> tuple[Value, Value]:
    element = max(a.type.element, b.type.element, key=_WIDTHS.index)
    return a.convert(element), b.convert(element)


def _written(storage: Any, value: Any) -> Any:
    """Store a number, a vector or a list of them in variables, which the first store makes."""
    if isinstance(value, Value):
        if storage is None:
            return Variable(value), value.type
        assert storage[1] == value.type, "a variable keeps its type"
        storage[0].set(value)
        return storage
    if isinstance(value, str):
        assert storage in (None, value), "a vector keeps its type of element"
        return value
    parts = map(_written, storage or [None] * len(value), value)
    return Memory(*parts) if isinstance(value, Memory) else list(parts)


def _read(storage: Any) -> Any:
    if isinstance(storage, Memory):
        return Memory(*map(_read, storage))
    if isinstance(storage, list):
        return list(map(_read, storage))
    return storage[0].get() if isinstance(storage, tuple) else storage
