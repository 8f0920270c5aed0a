"""The seeds of random ops, chosen as TensorFlow chooses them so that the sequences agree."""

from __future__ import annotations

import itertools
import numbers
import random
import weakref
from collections.abc import Iterator
from typing import Any

from ..schemas.errors import InvalidArgumentError
from .graph import Graph
from .seam import current_handler

DRAWS_ONCE = "_draws_once"
"""Marks an eager op whose seed no later op will have, so that no state need be kept for it."""
_DEFAULT_SEED = 87654321
_LIMIT = (1 << 31) - 1


class _EagerSeed:
    def __init__(self, seed: int | None) -> None:
        self.seed, self.op_seeds = seed, random.Random(seed)


eager = _EagerSeed(None)
"""Each `set_seed` makes a new one, which tells the kernels of eager contexts to start over."""
_graph_seeds: weakref.WeakKeyDictionary[Graph, int | None] = weakref.WeakKeyDictionary()
_op_seeds: weakref.WeakKeyDictionary[Graph, Iterator[int]] = weakref.WeakKeyDictionary()


def set_seed(seed: int | None) -> None:
    """Make the random ops that follow repeatable, with TensorFlow's sequences. None undoes it.

    Inside a graph or a trace it applies to that alone. Outside, it applies to eager ops and to
    later traces, and every seeded op starts its sequence again.
    """
    global eager
    destination: Any = current_handler().destination
    if isinstance(destination, Graph):
        _graph_seeds[destination] = _checked(seed)
    else:
        fresh = _EagerSeed(_checked(seed))
        destination.executor.wait()  # Pending ops belong to the earlier sequence.
        eager = fresh


def seed_attrs(op_seed: int | None) -> dict[str, Any]:
    """The attrs `seed` and `seed2` for the next random op. With neither, it is not repeatable."""
    destination, op_seed, attrs = current_handler().destination, _checked(op_seed), {}
    seed = _seed_of(destination)
    if seed is None and op_seed is None:
        return {}
    if op_seed is None and isinstance(destination, Graph):
        op_seed = next(_op_seeds.setdefault(destination, itertools.count()))
    elif op_seed is None:
        op_seed, attrs = eager.op_seeds.randint(0, _LIMIT), {DRAWS_ONCE: True}
    first, second = (_DEFAULT_SEED if seed is None else seed) % _LIMIT, op_seed % _LIMIT
    # To a kernel, two zeros mean no seed.
    return {"seed": first, "seed2": second if first or second else _LIMIT, **attrs}


def continue_op_seeds(trace: Graph, outer: Graph) -> None:
    """Give a trace whose ops will be copied into `outer` seeds that no op there has."""
    _op_seeds[trace] = _op_seeds.setdefault(outer, itertools.count())


def _seed_of(destination: Any) -> int | None:
    """A trace has the seed of what encloses it, but a plain graph has only its own."""
    while isinstance(destination, Graph):
        if destination in _graph_seeds or not hasattr(destination, "outer"):
            return _graph_seeds.get(destination)
        destination = destination.outer
    return eager.seed


def _checked(seed: Any) -> int | None:
    if not isinstance(seed, numbers.Integral | None):
        raise InvalidArgumentError(f"a seed should be an integer, not {seed!r:.60}")
    return None if seed is None else int(seed)
