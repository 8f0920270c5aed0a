"""Staging areas: buffers that nodes share by name, which hold tuples in order or under keys."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import Condition
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ResourceExhaustedError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from .handles import kept

Tuple = dict[int, Array]
"""Components by their position."""


def _bytes_of(values: Tuple) -> int:
    return sum(x.nbytes for x in values.values())


class _Area:
    def __init__(self, attrs: dict[str, Any]) -> None:
        self.capacity, self.memory_limit = attrs["capacity"], attrs["memory_limit"]
        self.complete: collections.OrderedDict[Any, Tuple] = collections.OrderedDict()
        self.incomplete: dict[object, Tuple] = {}
        self.used_bytes = 0
        self.changed = Condition()

    def put(self, key: object, values: Tuple, site: Site) -> None:
        """Add a whole tuple, once there is room. The caller holds the lock."""
        size, room = _bytes_of(values), self.memory_limit or float("inf")
        if size > room:
            raise ResourceExhaustedError(f"cannot stage {size} bytes within a limit of {room}")
        site.runtime.wait_until(
            self.changed,
            lambda: not 0 < self.capacity <= len(self.complete) and self.used_bytes + size <= room,
        )
        if self.complete.setdefault(key, values) is values:
            self.used_bytes += size
        self.changed.notify_all()

    def get(self, key: object, indices: Sequence[int], *, removes: bool) -> list[Array]:
        values = self.complete[key]
        if missing := [index for index in indices if index not in values]:
            raise InvalidArgumentError(f"component {missing[0]} has already been removed")
        found = [values.pop(index) if removes else values[index] for index in indices]
        if removes:
            self.used_bytes -= sum(x.nbytes for x in found)
            if not values:
                del self.complete[key]
            self.changed.notify_all()
        return found


def _area(site: Site) -> _Area:
    attrs, name = site.binding.attrs, site.binding.spec.name
    kind = next((x for x in ("OrderedMap", "Map") if name.startswith(x)), "Stage")
    key = _Area, kind, attrs["container"], attrs["shared_name"] or site.name
    return site.runtime.resources.get(key, lambda: _Area(attrs))


def _maps(*names: str) -> list[str]:
    return [f"{kind}{name}" for kind in ("Map", "OrderedMap") for name in names]


def _positions(indices: Array, count: int) -> list[int]:
    positions = indices.ravel().tolist()
    if positions != sorted(set(positions)) or min(positions, default=0) < 0:
        raise InvalidArgumentError(f"needs indices that rise from 0, but got {positions}")
    if len(positions) != count:
        raise InvalidArgumentError(f"has {len(positions)} indices for {count} values")
    return positions


def _as_declared(values: list[Array], types: Sequence[DType]) -> list[Array]:
    if [x.dtype for x in values] != [x.numpy for x in types]:
        raise InvalidArgumentError(f"the staged values are not of the types {list(types)}")
    return values


@shape_rule("Stage", "StageSize", "StageClear", *_maps("Stage", "Size", "IncompleteSize", "Clear"))
def _scalar(*inputs: Any) -> Shape:
    return SCALAR


@shape_rule("Unstage", "StagePeek", *_maps("Peek", "Unstage"))
def _value_shapes(*inputs: Fact, dtypes: tuple[DType, ...]) -> list[Shape]:
    return [UNKNOWN] * len(dtypes)


@shape_rule(*_maps("UnstageNoKey"))
def _key_and_value_shapes(indices: Fact, *, dtypes: tuple[DType, ...]) -> tuple[Shape, list[Shape]]:
    return UNKNOWN, [UNKNOWN] * len(dtypes)


@kernel("Stage", effects=Effect.WRITES_RESOURCE)
def _stage(values: list[Array], *, site: Site) -> None:
    with (area := _area(site)).changed:
        area.put(object(), dict(enumerate(map(kept, values))), site)


def _in_order(site: Site, position: int, *, removes: bool) -> list[Array]:
    if position < 0:
        raise InvalidArgumentError(f"cannot peek at position {position}")
    with (area := _area(site)).changed:
        site.runtime.wait_until(area.changed, lambda: position < len(area.complete))
        key = next(itertools.islice(area.complete, position, None))
        values = area.get(key, list(area.complete[key]), removes=removes)
    return _as_declared(values, site.binding.output_dtypes)


@kernel("Unstage", effects=Effect.WRITES_RESOURCE)
def _unstage(*, site: Site) -> list[Array]:
    return _in_order(site, 0, removes=True)


@kernel("StagePeek", effects=Effect.READS_RESOURCE)
def _peek(index: Array, *, site: Site) -> list[Array]:
    return _in_order(site, index.item(), removes=False)


@kernel("StageSize", *_maps("Size"), effects=Effect.READS_RESOURCE)
def _size(*, site: Site) -> Array:
    return np.array(len(_area(site).complete), np.int32)


@kernel(*_maps("IncompleteSize"), effects=Effect.READS_RESOURCE)
def _incomplete_size(*, site: Site) -> Array:
    return np.array(len(_area(site).incomplete), np.int32)


@kernel("StageClear", *_maps("Clear"), effects=Effect.WRITES_RESOURCE)
def _clear(*, site: Site) -> None:
    with (area := _area(site)).changed:
        area.complete.clear()
        area.incomplete.clear()
        area.used_bytes = 0
        area.changed.notify_all()


@kernel(*_maps("Stage"), effects=Effect.WRITES_RESOURCE)
def _map_stage(
    key: Array, indices: Array, values: list[Array], *, site: Site, dtypes: tuple[DType, ...]
) -> None:
    given = dict(zip(_positions(indices, len(values)), map(kept, values), strict=True))
    if max(given, default=0) >= len(dtypes):
        raise InvalidArgumentError(f"has no component {max(given)}, only {len(dtypes)} in all")
    with (area := _area(site)).changed:
        earlier = area.incomplete.get(key.item(), {})
        if repeated := given.keys() & earlier.keys():
            raise InvalidArgumentError(f"component {min(repeated)} of key {key} is already staged")
        if len(merged := earlier | given) < len(dtypes):
            area.incomplete[key.item()] = merged
        else:
            area.put(key.item(), merged, site)
            area.incomplete.pop(key.item(), None)


def _by_key(removes: bool, key: Array, indices: Array, *, site: Site, dtypes: Any) -> list[Array]:
    positions = _positions(indices, len(dtypes))
    with (area := _area(site)).changed:
        site.runtime.wait_until(area.changed, lambda: key.item() in area.complete)
        return _as_declared(area.get(key.item(), positions, removes=removes), dtypes)


kernel(*_maps("Peek"), effects=Effect.READS_RESOURCE)(functools.partial(_by_key, False))
kernel(*_maps("Unstage"), effects=Effect.WRITES_RESOURCE)(functools.partial(_by_key, True))


@kernel(*_maps("UnstageNoKey"), effects=Effect.WRITES_RESOURCE)
def _lowest(indices: Array, *, site: Site, dtypes: tuple[DType, ...]) -> tuple[Array, list[Array]]:
    with (area := _area(site)).changed:
        site.runtime.wait_until(area.changed, lambda: area.complete)
        key = np.array(min(area.complete), np.int64)
        return key, _by_key(True, key, indices, site=site, dtypes=dtypes)
