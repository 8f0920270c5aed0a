"""The text, the width and the style classes of every box."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import unicodedata

from .items import ROOT, SIDELINES, Item, Outline

_MAX_CHARACTERS = 36
_MAX_OUTPUTS_SHOWN = 4
_MIN_WIDTH, _MARGINS = 64, 18
_HEAT_STEPS = (0.01, 0.03, 0.1, 0.3, 0.6)  # Of the slowest box of the same kind.
_ELLIPSIS, _DOT = "\N{HORIZONTAL ELLIPSIS}", " \N{MIDDLE DOT} "
_TELLING_ROLES = ("call", "layer", "activation", "pooling", "op", "flow", "shaping")


def add_labels(outline: Outline) -> None:
    labeller = _Labeller(outline)
    for position, item in enumerate(outline.items):
        if not item.host:
            labeller.label(position, item)


class _Labeller:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.items = outline, outline.items
        self.types: dict[int, dict[tuple[str, str], int]] = collections.defaultdict(
            collections.Counter
        )
        self.backends: dict[int, set[str]] = collections.defaultdict(set)
        self.problems: dict[int, set[int]] = collections.defaultdict(set)
        self.leaving: dict[int, dict[tuple[int, int], str]] = collections.defaultdict(dict)
        self._sum_up()
        self._find_leaving()
        self.slowest: dict[tuple[bool, int], float] = collections.defaultdict(float)
        for item in self.items:
            peers = _peers(item)
            self.slowest[peers] = max(self.slowest[peers], item.seconds or 0)

    def _sum_up(self) -> None:
        """Give each scope the totals of what it holds."""
        for position, item in enumerate(self.items):
            if item.problems:
                self.problems[item.host or position].update(item.problems)
            if item.backend:
                self.backends[position].add(item.backend)
        for position, item in reversed(list(enumerate(self.items))):
            if position == ROOT or item.host:
                continue
            scope, types = self.items[item.parent], self.types[item.parent]
            scope.count += item.count + (item.kind == "node")
            scope.parameters += 0 if item.role in SIDELINES else item.parameters
            if item.seconds is not None:
                scope.seconds = (scope.seconds or 0) + item.seconds
            self.problems[item.parent].update(self.problems.get(position, ()))
            self.backends[item.parent].update(self.backends.get(position, ()))
            inner = {(item.role, item.type): 1} if item.kind == "node" else self.types[position]
            for key, count in inner.items():
                types[key] += count

    def _find_leaving(self) -> None:
        path = functools.cache(self.outline.path)
        for edge in (x for x in self.outline.edges if x.output >= 0):
            for position in set(path(edge.source)).difference(path(edge.target)):
                self.leaving[position][edge.source, edge.output] = edge.sizes

    def label(self, position: int, item: Item) -> None:
        lines = (
            self._of_scope(position, item)
            if item.kind == "scope"
            else self._of_node(position, item)
        )
        classes = [item.kind, f"role-{item.role}"]
        if backends := self.backends.get(position):
            item.backend = " and ".join(sorted(backends))
            backend = item.backend if item.backend in ("numpy", "native", "xla") else "mixed"
            share = (item.seconds or 0) / (self.slowest[_peers(item)] or 1)
            classes += [f"on-{backend}", f"heat-{sum(share >= step for step in _HEAT_STEPS)}"]
            lines.append(_DOT.join(filter(None, [duration(item.seconds), item.backend])))
        if numbers := self.problems.get(position):
            problems = [self.outline.problems[number] for number in sorted(numbers)]
            classes.append("fixable" if all(x["isFixable"] for x in problems) else "broken")
            said = problems[0]["kind"] if len(problems) == 1 else f"{len(problems):,} problems"
            lines.append(f"\N{WARNING SIGN} {said}")
        item.lines = [_shortened(line) for line in lines if line]
        item.classes = " ".join(classes)
        if item.role not in ("input", "output") and position in self.leaving:
            item.caption = _caption(list(self.leaving[position].values()))
        widths = [_width(line) * (10 if row else 13) for row, line in enumerate(item.lines)]
        overhang = 2 * (_width(item.caption) * 9 - 50)
        item.width = 2 * math.ceil(max(_MIN_WIDTH, overhang, max(widths, default=0) + _MARGINS) / 2)

    def _of_scope(self, position: int, item: Item) -> list[str]:
        types = {key: n for key, n in self.types[position].items() if key[0] in _TELLING_ROLES}
        telling = sorted(types, key=lambda key: (_TELLING_ROLES.index(key[0]), -types[key], key))
        names = [op_type for _, op_type in telling[:3]]
        while len(", ".join(names)) > _MAX_CHARACTERS - 8 and len(names) > 1:
            names.pop()
        size = [f"{item.count:,} node{'s' * (item.count != 1)}"]
        size += (
            [f"{_rounded(item.parameters)} weights"]
            if item.parameters and item.role not in SIDELINES
            else []
        )
        return [
            item.type or item.label,
            item.label if item.type else "",
            "" if item.role in SIDELINES else ", ".join(names),
            _DOT.join(size),
        ]

    def _of_node(self, position: int, item: Item) -> list[str]:
        if item.keys:
            signatures, keys = (", ".join(dict.fromkeys(x)) for x in zip(*item.keys, strict=True))
            return [keys, *item.outputs[:1], f"{item.role} of {signatures}"]
        if item.kind == "result":
            return [item.name, *item.outputs, *map(self._returned_to, item.bindings[:1])]
        if item.type == "Argument":
            return [item.name, *item.outputs, *map(self._given, item.bindings[:1])]
        is_end = item.role in ("input", "output")
        lines = [item.type, item.label * (item.label != item.type)]
        lines.append(" ".join(x for x, _ in itertools.groupby(item.constants) if x) or item.value)
        read = sorted(index for _, index in self.leaving.get(position, ()))
        if len(item.outputs) == 1:
            return lines + item.outputs * (is_end or not read)
        shown = range(len(item.outputs)) if is_end or not read else read * (read != [0])
        lines += [f":{index} {item.outputs[index]}" for index in shown[:_MAX_OUTPUTS_SHOWN]]
        more = len(shown) - _MAX_OUTPUTS_SHOWN
        return [*lines, f"and {more:,} more outputs" * (more > 0)]

    def _given(self, binding: tuple[int, int]) -> str:
        _, source, index = self.items[binding[0]].inputs[binding[1]]
        while (outer := self.items[source]).host and outer.forwards:
            _, source, index = outer.inputs[index]
        name = outer.keys[0][1] if outer.keys else outer.name + f":{index}" * bool(index)
        return f"\N{LEFTWARDS ARROW} {_shortened(name + (outer.value and f' = {outer.value}'), 2)}"

    def _returned_to(self, binding: tuple[int, int]) -> str:
        return (
            f"\N{RIGHTWARDS ARROW} {_shortened(f'{self.items[binding[0]].name}:{binding[1]}', 2)}"
        )


def _peers(item: Item) -> tuple[bool, int]:
    """A node's time is judged against all nodes', and a scope's against its siblings'."""
    return (True, item.parent) if item.kind == "scope" else (False, ROOT)


def _caption(sizes: list[str]) -> str:
    text = ", ".join(sizes)
    if len(sizes) > 1 and not (all(sizes) and len(text) <= _MAX_CHARACTERS - 8):
        return f"{len(sizes):,} tensors"
    return _shortened(text)


def _shortened(text: str, reserved: int = 0) -> str:
    """Keep the end, which tells names apart."""
    length = _MAX_CHARACTERS - reserved
    return text if len(text) <= length else _ELLIPSIS + text[1 - length :]


@functools.lru_cache(maxsize=4096)
def _width(text: str) -> float:
    """A generous guess in ems, since the font is the reader's."""
    return sum(map(_character_width, text))


@functools.lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    if character in "mwMW" or unicodedata.east_asian_width(character) in "WF":
        return 0.95
    return 0.32 if character in " .,:/[]fijlrtI" else 0.72 if character.isupper() else 0.58


def _rounded(count: int) -> str:
    units = ((10**9, "G"), (10**6, "M"), (10**3, "k"))
    return next((f"{count / x:.1f}{unit}" for x, unit in units if count >= x), str(count))


def duration(seconds: float | None) -> str:
    if not seconds:
        return ""
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} \N{MICRO SIGN}s"
