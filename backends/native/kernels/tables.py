"""Offset tables of open shapes, which a program fills for itself as it starts."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import cast

from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, Dims, Recipe, View, allocate, offsets
from ..target import Target


def with_tables(launches: Sequence[Launch], target: Target) -> list[Launch]:
    """Give each distinct open table a temporary buffer, and fill those first."""
    tables: dict[Recipe, Buffer] = {}

    def placed(argument: int | View) -> int | View:
        if not isinstance(argument, View) or argument.buffer.is_constant:
            return argument
        recipe = argument.buffer.contents
        if not isinstance(recipe, Recipe) or recipe.function is not offsets:
            return argument
        buffer = tables.setdefault(recipe, Buffer("int32", argument.buffer.size))
        return argument._replace(buffer=buffer)

    rest = [dataclasses.replace(x, arguments=list(map(placed, x.arguments))) for x in launches]
    return [_fill(buffer, recipe, target) for recipe, buffer in tables.items()] + rest


def _fill(buffer: Buffer, recipe: Recipe, target: Target) -> Launch:
    shape, strides = cast(tuple[Dims, Dims], recipe.arguments)
    kernel, table = Kernel(target), allocate("int32", shape)._replace(buffer=buffer)
    *outer, length = shape
    strip = Strip.covering(length, target.lanes)
    with kernel.grid(*outer) as position:
        terms = zip(position, strides, strict=False)
        first = sum((index * kernel.size(stride) for index, stride in terms), kernel.index(0))
        step = kernel.size(strides[-1]).convert("int32").splat(strip.lanes)
        with kernel.loop(0, kernel.size(length), kernel.size(strip.count)) as start:
            column = start.at_most(kernel.size(length - strip.count))
            lanes = kernel.vector("int32", range(strip.lanes))
            base = (first + column * kernel.size(strides[-1])).convert("int32")
            values = lanes * step + base.splat(strip.lanes)
            strip.store(values, kernel.locate(table, position), column)
    return kernel.launch("tables", buffer.size // 4)
