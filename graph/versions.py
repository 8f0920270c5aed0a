"""GraphDef versions, and the rules that depend on them."""

from __future__ import annotations

from typing import NamedTuple

from ..opdefs.binding import Binding
from ..opdefs.spec import OpSpec
from ..schemas import protos
from ..schemas.errors import UnimplementedError
from ..schemas.messages import check_consumer

GRAPH_DEF_VERSION = 2474
LAST_WITH_AMBIGUOUS_PLACEHOLDERS = 21
"""Up to this producer, a placeholder's empty shape means an unknown rank and not a scalar."""


class Versions(NamedTuple):
    producer: int = GRAPH_DEF_VERSION
    min_consumer: int = 0
    bad_consumers: tuple[int, ...] = ()

    @staticmethod
    def from_proto(proto: protos.VersionDef) -> Versions:
        return Versions(proto.producer, proto.min_consumer, tuple(proto.bad_consumers))

    def check_readable(self) -> None:
        check_consumer("the graph", self, GRAPH_DEF_VERSION)

    def joined_with(self, other: Versions) -> Versions:
        return Versions(
            min(self.producer, other.producer),
            max(self.min_consumer, other.min_consumer),
            tuple(sorted({*self.bad_consumers, *other.bad_consumers})),
        )


def has_ambiguous_shape(binding: Binding, producer: int) -> bool:
    return (
        producer <= LAST_WITH_AMBIGUOUS_PLACEHOLDERS
        and binding.spec.name == "Placeholder"
        and binding.attrs["shape"].rank == 0
    )


def check_not_removed(spec: OpSpec, producer: int) -> None:
    if spec.removed_in is not None and producer >= spec.removed_in:
        reason = spec.op_def.deprecation.explanation
        raise UnimplementedError(f"was removed in GraphDef version {spec.removed_in}: {reason}")
