"""Find the syntax tree of a function, and check that it is what the function was compiled from."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_LIBRARIES = sys.stdlib_module_names | {
    __name__.partition(".")[0],
    *("numpy", "scipy", "ml_dtypes", "google", "jax", "tensorflow", "torch", "ray", "_pytest"),
}
_FILENAME = "<opweave source>"
_OPERATORS = frozenset(("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP"))
_WITH_OPERAND = frozenset((*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree))


class NotConvertibleError(Exception):
    """A function has to run as it is. The message says why."""


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    class_name: str
    """The innermost class around it, which mangles its private names."""


class ParsedFile:
    """A parsed file or notebook cell."""

    def __init__(self, text: str) -> None:
        tree = compile_quietly(text, ast.PyCF_ONLY_AST)
        self._codes = list(nested_codes(compile_quietly(tree, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))
        self._definitions: dict[tuple[str, int], list[Definition]] = {}
        pending: list[tuple[ast.AST, str]] = [(tree, "")]
        for node, class_name in pending:
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
                key = getattr(node, "name", "<lambda>"), first
                self._definitions.setdefault(key, []).append(Definition(node, class_name))
            inner = node.name if isinstance(node, ast.ClassDef) else class_name
            pending += [(child, inner) for child in ast.iter_child_nodes(node)]

    def definition_of(self, code: CodeType) -> Definition:
        found = self._definitions.get((code.co_name, code.co_firstlineno), [])
        if len(found) > 1:  # Lambdas on one line. The innermost that holds the code is last.
            spans = _spans(code)
            found = [x for x in found if spans and _holds(x.node.body, spans)][-1:]
        if not found:
            raise NotConvertibleError("its source has changed since it was loaded")
        return found[0]

    def matches(self, code: CodeType) -> bool:
        if code in self._codes:
            return True
        # Notebooks compile a cell in pieces, and pytest rewrites asserts, so their bytecode varies.
        has_new_asserts = any(x.startswith("@py") for y in nested_codes(code) for x in y.co_names)
        if not has_new_asserts and Path(code.co_filename).is_file():
            return False
        nodes = ast.walk(self.definition_of(code).node) if has_new_asserts else ()
        asserts = [x for x in nodes if isinstance(x, ast.Assert)]
        skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
        return any(
            _fingerprint(other, skipped) == _fingerprint(code, skipped)
            for other in self._codes
            if (other.co_name, other.co_firstlineno) == (code.co_name, code.co_firstlineno)
        )


@functools.lru_cache(maxsize=1024)
def is_users_module(name: str | None) -> bool:
    """Not one of the libraries that never branch on a tensor, and are left as they are."""
    return str(name).partition(".")[0] not in _LIBRARIES


def source_of(function: FunctionType) -> ParsedFile:
    code = function.__code__
    try:
        text = "".join(inspect.findsource(function)[0])
    except (OSError, TypeError):
        if code.co_filename != "<string>" or sys.argv[:1] != ["-c"]:
            raise NotConvertibleError("Python has no source for it") from None
        text = sys.orig_argv[-len(sys.argv)]
    source = _parsed(text)
    if source is None or not source.matches(code):
        raise NotConvertibleError("its source is missing, or has changed since it was loaded")
    return source


def compile_quietly(source: str | ast.Module, flags: int) -> Any:
    """Compile without repeating the warnings that Python gave when it loaded the file.

    They are filtered by a file name of their own, since `catch_warnings` is not thread-safe.
    """
    warnings.filterwarnings("ignore", module=_FILENAME)
    return compile(source, _FILENAME, "exec", flags, dont_inherit=True)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions, classes and comprehensions in it."""
    codes = [code]
    for item in codes:
        yield item
        codes += [x for x in item.co_consts if isinstance(x, CodeType)]


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> ParsedFile | None:
    try:
        return ParsedFile(text)
    except (SyntaxError, ValueError):
        return None


def _spans(code: CodeType) -> list[Any]:
    """The start and the end of the text of each instruction that reads or computes something."""
    found: list[Any] = [x.positions for x in dis.get_instructions(code) if "RETURN" not in x.opname]
    spans = [((x.lineno, x.col_offset), (x.end_lineno, x.end_col_offset)) for x in found]
    return [(start, end) for start, end in spans if start != end and start[1] is not None]


def _holds(node: Any, spans: list[Any]) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return all(first <= start and end <= last for start, end in spans)


def _fingerprint(code: CodeType, skipped_lines: set[int]) -> set[tuple[Any, ...]]:
    """The names, constants and operators of the code, each with its place."""
    return {
        (x.positions, repr(x.argval))
        for nested in nested_codes(code)
        for x in dis.get_instructions(nested)
        if (x.opcode in _WITH_OPERAND or x.opname in _OPERATORS)
        and not isinstance(x.argval, CodeType | None)
        and x.positions
        and x.positions.lineno not in (None, *skipped_lines)
    }
