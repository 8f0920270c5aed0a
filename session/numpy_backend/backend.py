"""Schedule a body for numpy."""

from __future__ import annotations

from ...graph.body import Body
from ..plan.backend import Planning, Schedule


def schedule(body: Body, planning: Planning) -> Schedule:
    return Schedule(body.operations(), {})
