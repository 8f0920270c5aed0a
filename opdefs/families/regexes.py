"""Regular expressions, in RE2's syntax and with its linear running time."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, import_extra
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .strings import mapped, quoted

_REWRITE_PIECE = re.compile(rb"\\([0-9])|\\(\\)|([^\\]+)|\\")
_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
)
# A class, perhaps repeated, with nothing that could stand for a character beyond ASCII.
_ASCII_CLASS = re.compile(
    rb"(\\[dsw]|\[(?!\^)(?:\[:[a-z]+:\]|\\[dswnrt!-/:-@[-`{-~]|\[(?!:)|[^][\\\x80-\xff])++\])(\+?)"
)


@functools.lru_cache(maxsize=256)
def compiled(pattern: bytes) -> Any:
    re2 = import_extra("re2", "ops")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if type(error.args[0]) is bytes else error
        raise InvalidArgumentError(f"cannot read the pattern {quoted(pattern)}: {reason}") from None


@shape_rule("RegexFullMatch", "StaticRegexFullMatch", "RegexReplace", "StaticRegexReplace")
def _one_per_string(texts: Fact, *expressions: Fact) -> Shape:
    for expression in expressions:
        expression.shape.with_rank(0, "a pattern or rewrite")
    return texts.shape


def _full_match(texts: Array, pattern: bytes) -> Array:
    match = compiled(pattern).fullmatch
    return mapped(lambda text: match(text) is not None, texts, np.bool_)


def rewrite_pieces(rewrite: bytes) -> list[bytes | int]:
    """Literal text, and the numbers of groups."""
    pieces: list[bytes | int] = []
    for group, backslash, text in _REWRITE_PIECE.findall(rewrite):
        if not (group or backslash or text):
            raise InvalidArgumentError(
                f"needs a digit or a backslash after each backslash in {quoted(rewrite)}"
            )
        pieces.append(int(group) if group else backslash or text)
    return pieces


@functools.lru_cache(maxsize=256)
def _as_python(pattern: bytes) -> re.Pattern[bytes] | None:
    """Python's form of a pattern that cannot backtrack. It needs no call for each match."""
    if not (parts := _ASCII_CLASS.fullmatch(pattern)):
        return None
    members = b"".join(compiled(parts[1]).findall(bytes(range(128))))
    return re.compile(b"[%b]%b" % (re.escape(members), parts[2]))


def _replace(texts: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    expression, pieces = compiled(pattern), rewrite_pieces(rewrite)
    if any(isinstance(piece, int) and piece > expression.groups for piece in pieces):
        return texts
    if b"\\" not in rewrite and (simple := _as_python(pattern)):
        return mapped(functools.partial(simple.sub, rewrite, count=not everywhere), texts)

    def replace(text: bytes) -> bytes:
        parts: list[bytes] = []
        copied = position = 0
        while position <= len(text) and (match := expression.search(text, position)):
            start, end = match.span()
            if parts and end == copied:
                # An empty match may not touch the match before it: move on by one character.
                character = _CHARACTER.match(text, position)
                position = character.end() if character else position + 1
                continue
            parts.append(text[copied:start])
            parts += [match.group(x) or b"" if isinstance(x, int) else x for x in pieces]
            copied = position = end
            if not everywhere:
                break
        return b"".join([*parts, text[copied:]])

    return mapped(replace, texts)


@kernel("RegexFullMatch")
def _regex_full_match(texts: Array, pattern: Array) -> Array:
    return _full_match(texts, pattern.item())


@kernel("StaticRegexFullMatch")
def _static_regex_full_match(texts: Array, *, pattern: str) -> Array:
    return _full_match(texts, attr_bytes(pattern))


@kernel("RegexReplace")
def _regex_replace(texts: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return _replace(texts, pattern.item(), rewrite.item(), replace_global)


@kernel("StaticRegexReplace")
def _static_regex_replace(
    texts: Array, *, pattern: str, rewrite: str, replace_global: bool
) -> Array:
    return _replace(texts, attr_bytes(pattern), attr_bytes(rewrite), replace_global)
