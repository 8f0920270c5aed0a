"""Seeded random Python functions whose control flow depends on tensors and on Python's values."""

import linecache
import random

import numpy as np

import opweave as ow
from opweave import ops

_PRELUDE = """
def helper(u, w):
    if u > w:
        return u - w
    elif not u < -1.0:
        w = w * 0.5
    return w + 0.25

def program(x, y, n, rows, state):
    a, b, c = x + 1.0, y * 0.5, x - y
    box, d = Box(), {"k": x * 0.5}
    box.v = y + 0.25
    def bump(amount):
        nonlocal c
        c = c * 0.5 + amount
"""
_PLACES = ["a", "b", "c", "box.v", "d['k']"]


class Box:
    def halve(self):
        self.v = self.v * 0.5


class _Writer:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def value(self, names, depth=2):
        pick = self.random.choice
        if depth == 0:
            return pick(names)
        u, w = (self.value(names, self.random.randrange(depth)) for _ in range(2))
        return pick(
            [
                f"({u} + {w}) * 0.5",
                f"({u} - {w} * 0.25)",
                f"ops.tanh({u} * {w})",
                f"helper({u}, {w})",
                f"({u} if {self.condition(names, 0)} else {w})",
                f"max({u}, {w} - 0.125)",
                f"(lambda t: t if t > 0.1 else -t * 0.5)({u})",
            ]
        )

    def condition(self, names, depth=1):
        pick = self.random.choice
        u, limit = pick(names), round(self.random.uniform(-1, 1), 3)
        simple = [f"{u} > {limit}"] * 3 + [f"{limit} < {u} < {limit + 1}", "n % 2", "1 < 2", "[]"]
        if depth == 0 or self.random.random() < 0.6:
            return pick(simple)
        p, q = self.condition(names, 0), self.condition(names, depth - 1)
        return pick([f"({p} and {q})", f"({p} or {q})", f"(not {p})"])

    def block(self, names, depth, in_loop):
        count = self.random.randint(1, 3)
        return [line for _ in range(count) for line in self.statement(names, depth, in_loop)]

    def statement(self, names, depth, in_loop):
        pick = self.random.choice

        def body(more=(), looping=in_loop):
            return ["    " + x for x in self.block([*names, *more], depth - 1, looping)]

        kinds = ["assign", "assign", "effect", "jump"]
        kind = pick(kinds + ["if", "if", "for", "while", "try", "temporary"] * (depth > 0))
        test = self.condition(names)
        if kind == "assign":
            return [f"{pick(_PLACES)} {pick(['=', '+='])} {self.value(names)}"]
        if kind == "effect":
            return [
                pick([f"bump({pick(names)})", "box.halve()", "state.assign(state * 2 % 97 + 1)"])
            ]
        if kind == "jump":
            jump = pick([f"return {self.value(names, 1)}, c", *["break", "continue"] * 2 * in_loop])
            return [f"if {test}:", f"    {jump}"]
        if kind == "if":
            return [f"if {test}:", *body(), *(["else:", *body()] if pick([0, 1]) else [])]
        if kind == "try":
            return ["try:", *body(), "finally:", "    state.assign_add(1)"]
        self.loops += 1
        item = f"v{self.loops}"
        if kind == "temporary":
            first = [f"if {test}:", *body(), f"    {item} = {self.value(names, 1)}"]
            return [*first, "else:", f"    {item} = y", f"a = {item} * 0.5"]
        orelse = ["else:", *body()] if self.random.random() < 0.3 else []
        if kind == "while":
            head = pick([f"{item} < n", f"{item} < n and {test}", f"{item} < 2"])
            return [f"{item} = 0", f"while {head}:", f"    {item} += 1", *body((), True), *orelse]
        head = pick(
            [
                f"{item} in rows",
                f"{item} in (x, y)",
                f"_, {item} in enumerate(rows[:n])",
                f"{item}, _ in zip(reversed(rows), range(n))",
            ]
        )
        return [f"for {head}:", *body([item], True), *orelse]


def random_program(seed):
    """A function of `x, y, n, rows, state`, and its source."""
    writer = _Writer(seed)
    lines = [x for _ in range(3) for x in writer.statement([*_PLACES, "x"], 2, False)]
    lines.append("return a + b * 0.5 + box.v * 0.25 + d['k'] * 0.125, c")
    text, filename = _PRELUDE + "".join(f"    {x}\n" for x in lines), f"<program {seed}>"
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    namespace = {"ops": ops, "ow": ow, "Box": Box, "__name__": __name__}
    exec(compile(text, filename, "exec"), namespace)
    return namespace["program"], text


def random_arguments(seed, count=4):
    draw = np.random.default_rng(seed)
    return [
        (*map(np.float64, draw.normal(size=2)), np.int32(n % 4), draw.normal(size=3))
        for n in range(count)
    ]
