"""Ops that combine a value from each of several devices, which run them at the same time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.elementwise import divide
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.devices import parse_device
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...schemas.shapes import Shape, multiply_dims

_GROUP = ("group_size", "group_key", "instance_key")
_MERGES = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}


def _exchange(site: Site, group: Any, terms: str, value: Array | None) -> list[Any]:
    """Gather every member's value, ordered by device. Older ops have `group` as attrs."""
    attrs, runtime = site.binding.attrs, site.runtime
    size, *key = map(int, group[:3] or [attrs[name] for name in _GROUP])
    if size < 1:
        raise InvalidArgumentError(f"needs a group_size of at least 1, but got {size}")
    if size == 1:
        return [value]
    if runtime.rendezvous is None:
        raise UnimplementedError(
            "cannot wait for other devices in a Session, which runs one node at a time",
            hint="Call it on an opweave.devices.ParallelDevice.",
        )
    terms, rank = f"{terms} of {attrs['T']}", parse_device(runtime.device)
    return runtime.rendezvous.exchange(
        tuple(key), size, terms, rank, value, attrs["timeout_seconds"]
    )


def _check_scalars(group: Any) -> None:
    for fact, name in zip(group, _GROUP, strict=False):
        fact.shape.with_rank(0, f"a {name}")


@shape_rule("CollectiveReduce", "CollectiveReduceV2", "CollectiveBcastSendV2")
def _same_shape(value: Fact, *group: Any) -> Shape:
    _check_scalars(group)
    return value.shape


@kernel("CollectiveReduce", "CollectiveReduceV2", effects=Effect.COLLECTIVE)
def _reduce(value: Array, *group: Any, site: Site, merge_op: str, final_op: str) -> Array:
    values = _exchange(site, group, f"{merge_op} and {final_op} over {Shape(value.shape)}", value)
    total = functools.reduce(_MERGES[merge_op], values)
    return total if final_op == "Id" else divide(total, np.array(len(values), value.dtype))


@shape_rule("CollectiveGather", "CollectiveGatherV2")
def _gathered_shape(value: Fact, *group: Any, group_size: int | None = None) -> Shape:
    _check_scalars(group)
    count = group[0].scalar() if group else group_size
    shape = value.shape.with_rank_at_least(1)
    return shape.with_dim(0, multiply_dims(shape[0], count) if count and count > 0 else None)


@kernel("CollectiveGather", "CollectiveGatherV2", effects=Effect.COLLECTIVE)
def _gather(value: Array, *group: Any, site: Site) -> Array:
    return np.concatenate(_exchange(site, group, f"a gather of {Shape(value.shape)}", value))


@shape_rule("CollectiveBcastSend")
def _sent_shape(value: Fact, *, shape: Shape) -> Shape:
    return value.shape.merge_with(shape)


@shape_rule("CollectiveBcastRecv", "CollectiveBcastRecvV2")
def _received_shape(*inputs: Fact, shape: Shape | None = None) -> Shape:
    _check_scalars(inputs)
    return inputs[3].as_shape() if shape is None else shape


@kernel("CollectiveBcastSend", "CollectiveBcastSendV2", effects=Effect.COLLECTIVE)
def _send(value: Array, *group: Array, site: Site) -> Array:
    return _broadcast(site, group, value)


@kernel("CollectiveBcastRecv", "CollectiveBcastRecvV2", effects=Effect.COLLECTIVE)
def _receive(*inputs: Array, site: Site, shape: Shape | None = None) -> Array:
    value = _broadcast(site, inputs, None)
    wanted = Shape(inputs[3].tolist()) if shape is None else shape
    if not wanted.is_compatible_with(value.shape):
        raise ShapeError(f"expects shape {wanted}, but is sent {Shape(value.shape)}")
    return value


def _broadcast(site: Site, group: Any, value: Array | None) -> Array:
    sent = [x for x in _exchange(site, group, "a broadcast", value) if x is not None]
    if len(sent) != 1:
        raise InvalidArgumentError(f"needs one sender in its group, but has {len(sent)}")
    return sent[0]
