"""A regular expression matcher with RE2's answers, in time that is linear in the text.

It backtracks, but notes each choice that has failed at each position, and never tries it again.
"""

from __future__ import annotations

import functools

import numpy as np

from ....opdefs.families.regexes import rewrite_pieces
from ....schemas.attrs import attr_bytes
from ....schemas.dtypes import Array
from .calling import DeclinedError, Routine
from .language import Bytes, Ints, Texts
from .patterns import (
    ASSERT,
    AT_BOUNDARY,
    AT_END,
    AT_START,
    CHARACTER,
    JUMP,
    SAVE,
    SPLIT,
    Pattern,
    pattern_of,
)
from .strings import (
    AnyStrings,
    Strings,
    allocated,
    append,
    character_at,
    packed,
    require_utf8,
    unpacked,
    written,
)
from .substitution import substitute

_STACK_PER_BYTE = 8  # Words. A search that needs more is declined.


def _is_word_at(text: Bytes, at: int) -> bool:
    if not 0 <= at < len(text):
        return False
    return 97 <= text[at] | 32 <= 122 or 48 <= text[at] <= 57 or text[at] == 95


def _holds(assertion: int, text: Bytes, at: int) -> bool:
    if assertion in (AT_START, AT_END):
        return at == (0 if assertion == AT_START else len(text))
    return (_is_word_at(text, at - 1) != _is_word_at(text, at)) == (assertion == AT_BOUNDARY)


def _is_within(bounds: Ints, point: int) -> bool:
    """Whether an odd number of the sorted bounds are at or below a code point."""
    low, high = 0, len(bounds)
    while low < high:
        middle = low + high >> 1
        if bounds[middle] <= point:
            low = middle + 1
        else:
            high = middle
    return low & 1 == 1


def _match(
    text: Bytes,
    at: int,
    is_whole: bool,
    program: Ints,
    members: Bytes,
    bounds: Ints,
    splits: Ints,
    tried: Ints,
    stack: Ints,
    groups: Ints,
) -> int:
    """Where the preferred match from a position ends, or -1. Only a match changes `groups`."""
    step, depth = 0, 0
    while True:
        kind, operand, goes_on = program[3 * step], program[3 * step + 1], True
        if kind == CHARACTER:
            if at == len(text) or text[at] & 0xC0 == 0x80:
                goes_on = False
            elif text[at] < 0x80:
                goes_on, at = members[128 * operand + text[at]] != 0, at + 1
            else:
                point, at = character_at(text, at)
                goes_on = _is_within(bounds[splits[operand] : splits[operand + 1]], point)
        elif kind == SPLIT:
            bit = 1 << program[3 * step + 2]
            goes_on = tried[at] & bit == 0
            if goes_on:
                tried[at] |= bit
                stack[depth], stack[depth + 1], depth = step + operand, at, depth + 2
        elif kind == JUMP:
            step += operand - 1
        elif kind == SAVE:
            stack[depth], stack[depth + 1], depth = -operand, groups[operand], depth + 2
            groups[operand] = at
        elif kind == ASSERT:
            goes_on = _holds(operand, text, at)
        elif at == len(text) or not is_whole:
            return at
        else:
            goes_on = False
        step += 1
        while not goes_on:
            if depth == 0:
                return -1
            depth -= 2
            step, at = stack[depth], stack[depth + 1]
            goes_on = step >= 0
            if not goes_on:
                groups[-step] = at


def _clear(values: Ints) -> None:
    for i in range(len(values)):
        values[i] = 0


@Routine
def _match_all(
    matches: Bytes,
    texts: Texts,
    program: Ints,
    members: Bytes,
    bounds: Ints,
    splits: Ints,
    tried: Ints,
    stack: Ints,
    groups: Ints,
) -> None:
    for i in range(len(texts)):
        text = texts[i]
        require_utf8(text)
        _clear(tried[: min(len(tried), len(text) + 1)])
        end = _match(text, 0, True, program, members, bounds, splits, tried, stack, groups)
        matches[i] = end >= 0


@Routine
def _replace_all(
    buffer: Bytes,
    ends: Ints,
    texts: Texts,
    literals: Texts,
    references: Ints,
    everywhere: int,
    first_bytes: Bytes,
    program: Ints,
    members: Bytes,
    bounds: Ints,
    splits: Ints,
    tried: Ints,
    stack: Ints,
    groups: Ints,
) -> int:
    """Each piece of the rewrite is the group that it refers to, or with -1 its literal."""
    size, first_bytes = 0, first_bytes[:256]
    for i in range(len(texts)):
        text, at, copied, last_end = texts[i], 0, 0, -1
        require_utf8(text)
        _clear(tried[: min(len(tried), len(text) + 1)])
        _clear(groups)
        while at <= len(text):
            while at < len(text) and not first_bytes[text[at]]:
                at += 1
            end = _match(text, at, False, program, members, bounds, splits, tried, stack, groups)
            if end < 0:
                at += 1
                continue
            if len(tried):
                tried[end] = 0  # The choices on the way to a match have not failed.
            if end != last_end:
                groups[0], groups[1] = at, end
                size = append(buffer, size, text[copied:at])
                for j in range(len(references)):
                    piece, group = literals[j], references[j]
                    if group >= 0:
                        piece = text[groups[2 * group] : groups[2 * group + 1]]
                    size = append(buffer, size, piece)
                at = copied = last_end = end
                if not everywhere:
                    break
            else:  # An empty match may not touch the match before it: move on by one character.
                at += 1
                while at < len(text) and text[at] & 0xC0 == 0x80:
                    at += 1
            _clear(groups)
        ends[i] = size = append(buffer, size, text[copied:])
    return size


def _pattern(source: bytes) -> Pattern:
    if (pattern := pattern_of(source)) is None:
        raise DeclinedError
    return pattern


def _matcher(pattern: Pattern, texts: Strings) -> tuple[Array, ...]:
    """The last arguments of both routines: the pattern's tables, and room to work in."""
    positions = int(texts.lengths().max(initial=0)) + 1 if pattern.has_choices else 0
    stack = allocated(_STACK_PER_BYTE * positions + pattern.program.size, np.int64)
    groups = np.zeros(2 * pattern.groups + 2, np.int64)
    return *pattern[:4], allocated(positions, np.int64), stack, groups


def _full_match(texts: AnyStrings, expression: bytes) -> Array:
    source, matches = packed(texts), np.empty(texts.shape, bool)
    _match_all(matches.view(np.uint8), source.spans, *_matcher(_pattern(expression), source))
    return matches


@functools.lru_cache(maxsize=256)
def _rewrite_of(rewrite: bytes) -> tuple[Strings, Array, int]:
    """A rewrite's literals and references, and the highest group that it refers to."""
    pieces = rewrite_pieces(rewrite)
    references = [x if isinstance(x, int) else -1 for x in pieces]
    literals = packed(np.array([x if isinstance(x, bytes) else b"" for x in pieces], object))
    return literals, np.array(references, np.int64), max(references, default=0)


def _replace(texts: AnyStrings, expression: bytes, rewrite: bytes, everywhere: bool) -> Strings:
    source, pattern = packed(texts), _pattern(expression)
    literals, references, highest = _rewrite_of(rewrite)
    if highest > pattern.groups:
        return source
    arguments = literals.spans, references, everywhere, pattern.first_bytes
    guess = source.total_length() * (2 if rewrite else 1)
    return written(
        _replace_all, texts.shape, guess, source.spans, *arguments, *_matcher(pattern, source)
    )


@substitute("RegexFullMatch", uses=[_match_all])
def _regex_full_match(texts: AnyStrings, pattern: AnyStrings) -> Array:
    return _full_match(texts, unpacked(pattern).item())


@substitute("StaticRegexFullMatch", uses=[_match_all])
def _static_regex_full_match(texts: AnyStrings, *, pattern: str) -> Array:
    return _full_match(texts, attr_bytes(pattern))


@substitute("RegexReplace", uses=[_replace_all])
def _regex_replace(
    texts: AnyStrings, pattern: AnyStrings, rewrite: AnyStrings, *, replace_global: bool
) -> Strings:
    return _replace(texts, unpacked(pattern).item(), unpacked(rewrite).item(), replace_global)


@substitute("StaticRegexReplace", uses=[_replace_all])
def _static_regex_replace(
    texts: AnyStrings, *, pattern: str, rewrite: str, replace_global: bool
) -> Strings:
    return _replace(texts, attr_bytes(pattern), attr_bytes(rewrite), replace_global)
