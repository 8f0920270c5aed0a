"""Convert the functions that a trace calls, as it meets them."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable
from pathlib import PurePath
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from ...graph import ops
from ...graph.operation import SymbolicError
from ...graph.seam import apply
from ...graph.tensor import Operand
from ..containers import UnorderedDict
from ..variable import Variable
from . import operands, sequences
from .frame import Frame, abandon_regions, check_not_shared
from .loops import set_loop_options
from .regions import Variables
from .rewriting import RUNTIME, Rewritten
from .scope import ConversionError, Scope, current_scope
from .source import NotConvertibleError, ParsedFile, is_users_module, nested_codes, source_of

F = TypeVar("F", bound=Callable[..., Any])

_UPDATES = "assign", "scatter"
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_known: dict[int, tuple[Any, Conversion | ParsedFile | str]] = {}
"""By the id of a code object: its conversion, why it has none, or else just its source."""


def call_plainly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a function for a trace that converts nothing, even inside one that does."""
    token = current_scope.set(None)
    try:
        return function(*args, **kwargs)
    finally:
        current_scope.reset(token)


def call_converted(function: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run a function for a trace, with its control flow converted. `owner` is a method's `self`."""
    scope = Scope((function, owner, args, kwargs))
    token = current_scope.set(scope)
    try:
        result = callee(function)(*args, **kwargs)
    except SymbolicError as error:
        raise _explained(error) from None
    finally:
        abandon_regions(scope)
        current_scope.reset(token)
    if isinstance(scope.failure, ConversionError):
        raise scope.failure
    if scope.failure:
        frames = traceback.extract_tb(scope.failure.__traceback__)
        raise ConversionError(
            f"{type(scope.failure).__name__} was raised in a branch or a loop on a tensor, and "
            f"caught outside it, at {frames[0].filename}:{frames[0].lineno}",
            hint="A graph cannot catch exceptions. Test for the case with `if`.",
        ) from scope.failure
    return result


def converted(function: F) -> F:
    """A user's function, converted if a trace that converts is under way."""
    return function if current_scope.get() is None else callee(function)


def callee(function: Any) -> Any:
    """What converted code calls in place of `function`."""
    kind: Any = type(function)
    if id(function) in _OVERLOADS:
        return _OVERLOADS[id(function)]
    if kind is FunctionType:
        return _function(function)
    if kind is MethodType:
        if isinstance(function.__self__, Variable) and function.__name__.startswith(_UPDATES):
            (current_scope.get() or Scope()).copies.note_update(function.__self__)
        inner = callee(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if kind is BuiltinMethodType:
        is_lookup = function.__name__ == "get" and type(function.__self__) is dict
        return functools.partial(_get, function.__self__) if is_lookup else function
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if issubclass(kind, type) and kind.__call__ is type.__call__:
        return functools.partial(_construct, function) if _is_users(function.__init__) else function
    method: Any = next((vars(x)["__call__"] for x in kind.__mro__ if "__call__" in vars(x)), None)
    return MethodType(_function(method), function) if _is_users(method) else function


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and is_users_module(function.__globals__.get("__name__"))


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    if isinstance(instance, cls):
        callee(type(instance).__init__)(instance, *args, **kwargs)
    return instance


def _function(function: FunctionType) -> Any:
    code = function.__code__
    if not is_users_module(function.__globals__.get("__name__")) or RUNTIME in code.co_freevars:
        return function
    found = _known.get(id(code), (None, None))[1]
    if found is None or isinstance(found, ParsedFile):
        try:
            if code.co_flags & _ASYNC:
                raise NotConvertibleError("it is asynchronous")
            found = Conversion(found or source_of(function), code)
        except NotConvertibleError as error:
            found = str(error)
        except (RecursionError, SyntaxError):
            found = "its statements nest too deeply"
        _remember(code, found)
    return function if isinstance(found, str) else found.applied_to(function)


def _remember(code: CodeType, value: Conversion | ParsedFile | str) -> None:
    _known[id(code)] = weakref.ref(code, functools.partial(_known.pop, id(code))), value


class Conversion:
    """The converted form of one code object, and the run time that the new code calls."""

    def __init__(self, source: ParsedFile, code: CodeType) -> None:
        self._rewritten = Rewritten(source.definition_of(code), code)
        self._free, self._captured = frozenset(code.co_freevars), code.co_cellvars
        for nested in list(nested_codes(self._rewritten.code))[1:]:
            _remember(nested, source)

    def applied_to(self, function: FunctionType) -> FunctionType:
        """A function with the new code, which shares the variables of the original."""
        code = self._rewritten.code
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells[RUNTIME] = CellType(self)
        closure = tuple(cells[x] if x in cells else CellType() for x in code.co_freevars)
        result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        result.__kwdefaults__, result.__dict__ = function.__kwdefaults__, function.__dict__
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(result, name, getattr(function, name))
        return result

    def enter(self, names: FunctionType) -> Frame:
        """Begin a call. `names` is a closure over all of the function's variables."""
        scope, analysis = current_scope.get() or Scope(), self._rewritten.analysis
        cells = dict(zip(names.__code__.co_freevars, names.__closure__ or (), strict=True))
        scope.cells.update({id(cells[x]): cells[x] for x in self._captured if x in cells})
        scope.reads |= analysis.reads
        for name in analysis.reads.intersection(scope.side_effects):
            raise scope.side_effects[name]
        variables = Variables(
            scope, cells, self._free, names.__globals__, analysis, names.__code__.co_filename
        )
        return Frame(variables, self._rewritten.sites)

    def add_assertion(self, condition: Any, line: int, message: Any) -> None:
        place = f"{PurePath(self._rewritten.code.co_filename).name}:{line}"
        parts = message if isinstance(message, tuple) else [message]
        data = [x if isinstance(x, Operand) else str(x) for x in parts]
        shown = [x for x in data if isinstance(x, Operand) or x]
        apply("Assert", (operands.truth(condition), [*shown, f"at {place}"]))

    callee = staticmethod(callee)
    is_symbolic = staticmethod(operands.is_symbolic)
    truth = staticmethod(operands.truth)
    is_member = staticmethod(operands.is_member)
    with_identity = staticmethod(operands.with_identity)
    negation = staticmethod(operands.negation)
    sequence_builder = staticmethod(sequences.sequence_builder)


def _explained(error: SymbolicError) -> SymbolicError:
    """Say why the function that needed a tensor's value was not converted, if it was not."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        reason = _known.get(id(frame.f_code), (None, None))[1]
        if isinstance(reason, str):
            why = f"The control flow of {frame.f_code.co_name!r} is not converted, since {reason}."
            explained = SymbolicError(error.message, hint=f"{why} {error.hint}")
            return explained.with_traceback(error.__traceback__)
        if RUNTIME in frame.f_code.co_freevars:
            break
    return error


def _configure_loop(**options: Any) -> None:
    sys._getframe(1).f_locals[f"{RUNTIME}frame"].set_loop_options(**options)


def _locals() -> dict[str, Any]:
    return {k: v for k, v in sys._getframe(1).f_locals.items() if not k.startswith(RUNTIME)}


def _len(value: Any, /) -> Any:
    is_unknown = operands.is_symbolic(value) and value.ndim != 0 and value.shape[0] is None
    if not is_unknown:
        return len(value)
    length = ops.shape(value)[0]
    (current_scope.get() or Scope()).numbers.tensors.add(length)
    return length


def _next(iterator: Any, /, *default: Any) -> Any:
    check_not_shared(current_scope.get() or Scope(), iterator)
    return next(iterator, *default)


def _extreme(builtin: Any, is_better: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) < 2 or kwargs or not any(map(operands.is_symbolic, args)):
        return builtin(*args, **kwargs)
    best = args[0]
    for other in args[1:]:
        is_replaced = operands.truth(is_better(other, best))
        if type(is_replaced) is bool:
            best = other if is_replaced else best
        else:
            best = ops.where(is_replaced, other, best)
    return best


def _with_callback(builtin: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return builtin(callee(function), *args, **kwargs)


def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    operands.check_key(key, table)
    return table.get(key, default)


def _sorted(items: Any, /, **kwargs: Any) -> Any:
    return sorted(dict.keys(items) if type(items) is UnorderedDict else items, **kwargs)


_OVERLOADS: dict[int, Any] = {
    id(set_loop_options): _configure_loop,
    id(builtins.map): functools.partial(_with_callback, map),
    id(functools.reduce): functools.partial(_with_callback, functools.reduce),
    id(builtins.locals): _locals,
    id(builtins.len): _len,
    id(builtins.next): _next,
    id(builtins.sorted): _sorted,
    id(builtins.max): functools.partial(_extreme, max, lambda a, b: a > b),
    id(builtins.min): functools.partial(_extreme, min, lambda a, b: a < b),
}
