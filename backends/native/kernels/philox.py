"""Random numbers from Philox, the same as those of `opdefs.philox`.

A vector holds whole blocks, with each pair of words in a 64-bit lane. So a round is one widening
multiplication and a shuffle, and the words come out in the stream's order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....opdefs import philox
from ..elementary import transcendental, trigonometric
from ..emit import Type, Value
from ..expressions import PRODUCED, Evaluator, cost_of
from ..launch import Kernel, Launch, Strip
from ..memory import View
from ..sizes import ceil_div, highest, scaled
from ..steps import FusingStep
from ..target import Target

_ITEM_SAMPLES = 1024
_VECTORS = 4  # Of blocks at a time, since each round waits for the one before it.
_WORD = (1 << 32) - 1


class Position(NamedTuple):
    """A place in a stream, as three uint64 scalars."""

    key: View
    low: View
    high: View


def _regrouped(vector: Value, element: str) -> Value:
    """Read a vector's bits as elements of another width."""
    result = Type(element, vector.type.lanes * vector.type.bits // Type(element).bits)
    return vector.code.value(result, f"bitcast {vector} to {result}")


def _interleaved(even: Value, odd: Value) -> Value:
    code, lanes = even.code, even.type.lanes
    order = code.vector("int32", [n // 2 + n % 2 * lanes for n in range(2 * lanes)])
    return code.value(Type(even.type.element, 2 * lanes), f"shufflevector {even}, {odd}, {order}")


def _round_keys(key: Value, blocks: int) -> list[Value]:
    halves, pairs = _regrouped(key.splat(1), "uint32"), [0, 1] * blocks
    keys = []
    for _ in range(philox.ROUNDS):
        keys.append(halves.convert("uint64").shuffle(pairs))
        halves += key.code.vector("uint32", philox.KEY_STEPS)
    return keys


def _words(keys: Sequence[Value], low: Value, high: Value, first: Value) -> Value:
    """Compute consecutive blocks, starting `first` blocks after the counter."""
    code, blocks = low.code, keys[0].type.lanes // 2
    start = low.splat(blocks)
    lows = start + first.convert("uint64").splat(blocks) + code.vector("uint64", range(blocks))
    state = _interleaved(lows, high.splat(blocks) + (lows < start).convert("uint64"))
    multipliers = code.vector("uint64", philox.MULTIPLIERS * blocks)
    for key in keys:
        products = _regrouped((state & _WORD) * multipliers, "uint32")
        turned = _regrouped(products.shuffle([n ^ 3 for n in range(4 * blocks)]), "uint64")
        state = turned ^ (state >> 32) ^ key
    return _regrouped(state, "uint32")


def uniform(words: Value, dtype: str) -> Value:
    """Floats in [0, 1), or integers over their type's whole range."""
    if dtype == "float32":
        return ((words & 0x7FFFFF) | 0x3F800000).reinterpret(dtype) - 1
    if dtype == "float64":
        pairs = _regrouped(words, "uint64")
        return (((pairs & 0xFFFFF) << 32) | (pairs >> 32) | (0x3FF << 52)).reinterpret(dtype) - 1
    return _regrouped(words, dtype)


def normal(words: Value, dtype: str) -> Value:
    """The Box-Muller transform."""
    units = uniform(words, dtype)
    first, second = (units.shuffle(range(start, units.type.lanes, 2)) for start in (0, 1))
    radius = (transcendental.log(first.at_least(1e-7)) * -2).call("sqrt")
    angle = second * (2 * math.pi)
    return _interleaved(*(trigonometric.sine(angle, turns) * radius for turns in (0, 1)))


@dataclass(eq=False)
class Samples(FusingStep):
    """produced[n] = the nth sample from a place in a stream. The step's shape has one axis."""

    position: Position
    distribution: Callable[[Value, str], Value]
    dtype: str

    def operands(self) -> Sequence[View]:
        return self.position

    def cycles(self, target: Target) -> int:
        each = (12 if self.distribution is uniform else 36) * Type(self.dtype).bits / 32
        return 80 + scaled(ceil_div(self.size, target.lanes), each + cost_of(self.nodes) / 2)

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("random", self.cycles(target))]

    def emit(self, kernel: Kernel) -> None:
        count, lanes = self.size, kernel.target.lanes
        per_block = 128 // Type(self.dtype).bits
        blocks = max(2, lanes // 4 * (1 if highest(count) <= 2 * lanes else _VECTORS))
        strip, batch = Strip.covering(count, lanes), blocks * per_block
        key, low, high = (kernel.pointer(view).load() for view in self.position)
        keys = _round_keys(key, blocks)
        samples = kernel.scratch(self.dtype, _ITEM_SAMPLES + lanes + batch)
        with kernel.grid(ceil_div(count, _ITEM_SAMPLES)) as (item,):
            # The last vector steps back, perhaps into the samples of the item before.
            last = kernel.size(count - strip.count)
            first = (item * _ITEM_SAMPLES).at_most(last) & -per_block
            stop = ((item + 1) * _ITEM_SAMPLES).at_most(kernel.size(count))
            with kernel.loop(first, stop, batch) as start:
                words = _words(keys, low, high, start // per_block)
                (samples + (start - first)).store(self.distribution(words, self.dtype))
            row = {view: kernel.pointer(view) for view in self.views()}
            with kernel.block(item, _ITEM_SAMPLES, count, strip.count) as start:
                column = start.at_most(last)
                value = strip.load(samples, column - first)
                Evaluator(kernel, strip, row, column, {PRODUCED: value}).store(self.stores)
