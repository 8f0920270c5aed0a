"""Compile a regular expression, which RE2 has accepted, to a program for the matcher.

Only the structure is parsed here. RE2 itself says which characters each class, escape or literal
stands for. Rare syntax is refused, and is then left to RE2.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from ....opdefs.families.regexes import compiled
from ....schemas.dtypes import Array
from .calling import DeclinedError

# An instruction is one of these and two operands. Jumps are relative, and count instructions.
CHARACTER, SPLIT, JUMP, SAVE, ASSERT, MATCH = range(6)
AT_START, AT_END, AT_BOUNDARY, INSIDE_WORD = range(4)
MAX_SPLITS = 64
"""The matcher has a bit for each SPLIT at each position."""
_MAX_INSTRUCTIONS = 1024

_ASSERTIONS = {"^": AT_START, r"\A": AT_START, "$": AT_END, r"\z": AT_END}
_ASSERTIONS |= {r"\b": AT_BOUNDARY, r"\B": INSIDE_WORD}
_FLAGS = re.compile(r"\(\?[is]+\)")
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[afnrtvdDsSwW]|[^0-9A-Za-z])"
_TOKEN = re.compile(
    rf"""(?P<repeat>(?:[*+?]|\{{(?:0|[1-9][0-9]{{0,2}})(?:,(?:0|[1-9][0-9]{{0,2}})?)?\}})\??)
    |(?P<assertion>[$^]|\\[AzbB])
    |(?P<structure>\(\?:|\((?!\?)|[|)])
    |(?P<atom>\[\^?+\]?+(?:\[:\^?[a-z]+:\]|{_ESCAPE}|\[(?!:)|[^\]\\[])*+\]|{_ESCAPE}|[^\\[({{])""",
    re.VERBOSE | re.DOTALL,
)
# Without these, a class holds either every character beyond ASCII or none.
_MAY_DIVIDE_UNICODE = re.compile(r"[^\x00-\x7f]|\\[pPx]|\(\?s?i")
_SURROGATES = range(0xD800, 0xE000)

_Code = list[tuple[int, int, int]]


class Pattern(NamedTuple):
    program: Array
    ascii_members: Array
    """For each class, 128 flags."""
    bounds: Array
    """For each class in turn, the code points beyond ASCII at which membership changes."""
    bound_splits: Array
    first_bytes: Array
    """256 flags: the bytes at which a match may start."""
    groups: int
    has_choices: bool


@functools.lru_cache(maxsize=256)
def pattern_of(source: bytes) -> Pattern | None:
    groups = compiled(source).groups
    try:
        parser = _Parser(source.decode())
    except (DeclinedError, UnicodeDecodeError, RecursionError):
        return None
    classes = [_members(atom) for atom in parser.atoms]
    first = np.zeros(256, np.uint8)
    for kind, operand in _first_steps(parser.program):
        if kind == MATCH:
            first[:] = 1
        else:
            first[:128] |= classes[operand][0]
            first[0xC0:] |= bool(classes[operand][1])
    return Pattern(
        np.array(parser.program, np.int64),
        np.array([flags for flags, _ in classes], np.uint8),
        np.array([x for _, bounds in classes for x in bounds], np.int64),
        np.cumsum([0, *(len(bounds) for _, bounds in classes)], dtype=np.int64),
        first,
        groups,
        any(kind == SPLIT for kind, _, _ in parser.program),
    )


class _Parser:
    def __init__(self, source: str) -> None:
        self._flags = flags[0] if (flags := _FLAGS.match(source)) else ""
        self._tokens: list[tuple[str | None, str]] = []
        at = len(self._flags)
        while at < len(source):
            if not (token := _TOKEN.match(source, at)):
                raise DeclinedError
            self._tokens.append((token.lastgroup, token[0]))
            at = token.end()
        self._tokens = [("structure", ")"), *reversed(self._tokens)]
        self._groups = 0
        self.atoms: dict[str, int] = {}
        code = [*self._alternatives(), (MATCH, 0, 0)]
        splits = [at for at, (kind, _, _) in enumerate(code) if kind == SPLIT]
        if len(splits) > MAX_SPLITS or len(code) > _MAX_INSTRUCTIONS:
            raise DeclinedError
        # A SPLIT goes on to the next instruction, and notes its other branch and its bit.
        for bit, at in enumerate(splits):
            code[at] = SPLIT, code[at][1], bit
        self.program = code

    def _alternatives(self) -> _Code:
        """Parse up to and including a closing parenthesis."""
        code: _Code = []
        while (token := self._tokens.pop()) != ("structure", ")"):
            if token == ("structure", "|"):
                rest = self._alternatives()
                return [(SPLIT, len(code) + 2, 0), *code, (JUMP, len(rest) + 1, 0), *rest]
            item = self._item(*token)
            code += (
                _repeated(item, self._tokens.pop()[1]) if self._tokens[-1][0] == "repeat" else item
            )
        return code

    def _item(self, kind: str | None, text: str) -> _Code:
        if kind == "atom":
            return [(CHARACTER, self.atoms.setdefault(self._flags + text, len(self.atoms)), 0)]
        if kind == "assertion":
            return [(ASSERT, _ASSERTIONS[text], 0)]
        if text == "(?:":
            return self._alternatives()
        if text != "(":
            raise DeclinedError
        self._groups = group = self._groups + 1
        return [(SAVE, 2 * group, 0), *self._alternatives(), (SAVE, 2 * group + 1, 0)]


def _repeated(item: _Code, repeat: str) -> _Code:
    is_lazy = len(repeat) > 1 and repeat.endswith("?")
    counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(repeat[0]) or repeat.strip("{}?")
    low, comma, high = counts.partition(",")
    least, most = int(low), int(high or low) if high or not comma else None
    # Engines disagree on repeats of what may be empty.
    may_be_empty = (MATCH, 0) in _first_steps([*item, (MATCH, 0, 0)])
    if may_be_empty or len(item) * (most or least) > _MAX_INSTRUCTIONS:
        raise DeclinedError

    def optional(code: _Code) -> _Code:
        if is_lazy:
            return [(SPLIT, 2, 0), (JUMP, len(code) + 1, 0), *code]
        return [(SPLIT, len(code) + 1, 0), *code]

    if most is None:
        return item * least + optional([*item, (JUMP, -len(item) - 1 - is_lazy, 0)])
    rest: _Code = []
    for _ in range(most - least):
        rest = optional(item + rest)
    return item * least + rest


def _first_steps(code: _Code) -> set[tuple[int, int]]:
    """The CHARACTER and MATCH instructions that can be reached before any text is consumed."""
    found, seen, pending = set(), set(), [0]
    while pending:
        if (at := pending.pop()) not in seen:
            seen.add(at)
            kind, operand, _ = code[at]
            if kind in (CHARACTER, MATCH):
                found.add((kind, operand))
            else:
                pending += [at + operand] * (kind in (SPLIT, JUMP)) + [at + 1] * (kind != JUMP)
    return found


@functools.lru_cache(maxsize=1024)
def _members(atom: str) -> tuple[Array, list[int]]:
    """Ask RE2 which characters an atom matches: flags for ASCII, and the bounds of the rest."""
    flags = found[0] if (found := _FLAGS.match(atom)) else ""
    runs = compiled(f"{flags}(?:{atom[len(flags) :]})+".encode())
    members = np.zeros(128, np.uint8)
    for run in runs.finditer(bytes(range(128))):
        members[run.start() : run.end()] = 1
    if len(atom) == 1 and not atom.isascii():
        return members, [ord(atom), ord(atom) + 1]
    if not _MAY_DIVIDE_UNICODE.search(atom):
        return members, [0x80] if runs.fullmatch("\x80".encode()) else []
    points = np.r_[0x80 : _SURROGATES.start, _SURROGATES.stop : 0x110000].astype("<u4")
    text = points.tobytes().decode("utf-32-le").encode()
    ends = (at for run in runs.finditer(text) for at in run.span() if at < len(text))
    return members, [ord(text[at : at + 4].decode(errors="ignore")[0]) for at in ends]
