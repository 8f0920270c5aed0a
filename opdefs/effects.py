"""What each op does besides computing its results from its inputs.

An op declares its effects once, beside its kernel: `@kernel("StackPop", effects=...)`. Passes ask
`effects_of` and never go by an op's name. A stateful op that declares nothing, such as a user's op
or a call, has `Effect.UNKNOWN`, which includes every effect.
"""

from __future__ import annotations

import enum

from . import registry
from .families import load_family_of
from .spec import OpSpec


class Effect(enum.Flag):
    """Combine them with `|`. An op that writes something may also read it."""

    NONE = 0
    CREATES_VARIABLE = enum.auto()
    READS_VARIABLE = enum.auto()
    WRITES_VARIABLE = enum.auto()
    CREATES_TABLE = enum.auto()
    INITIALIZES_TABLE = enum.auto()
    """It sets the whole contents."""
    READS_TABLE = enum.auto()
    WRITES_TABLE = enum.auto()
    CREATES_RESOURCE = enum.auto()
    """Here a resource is any other state behind a handle: a stack, a TensorArray, a queue."""
    READS_RESOURCE = enum.auto()
    WRITES_RESOURCE = enum.auto()
    READS_FILE = enum.auto()
    WRITES_FILE = enum.auto()
    RANDOM = enum.auto()
    """It advances a generator of its own. A stateless random op has no effect."""
    ASSERTS = enum.auto()
    """It runs for the sake of the error that it may raise."""
    EXTERNAL = enum.auto()
    """It uses the console, the clock or something else outside the runtime."""
    COLLECTIVE = enum.auto()
    """It waits for its peers on other devices."""
    CALLS_FUNCTIONS = enum.auto()
    """It runs the functions inside a dataset, which may use whatever they have captured."""
    UNKNOWN = 2 * CALLS_FUNCTIONS - 1  # type: ignore[operator]


_declared: dict[str, Effect] = {}


def declare_effects(*op_types: str, effects: Effect) -> None:
    """Record the effects of built-in ops. `@kernel(..., effects=...)` calls this."""
    _declared.update(dict.fromkeys(op_types, effects))


def effects_of(spec: OpSpec) -> Effect:
    """Everything that the op may do. It imports no family but the op's own."""
    if spec.effects is None:
        spec.effects = _look_up(spec)
    return spec.effects


def is_known_to(spec: OpSpec, effects: Effect) -> bool:
    """Whether the op declares one of these effects. False if its effects are unknown."""
    found = effects_of(spec)
    return found is not Effect.UNKNOWN and bool(found & effects)


def has_only(spec: OpSpec, effects: Effect) -> bool:
    """Whether the op has effects, and all of them are among these."""
    found = effects_of(spec)
    return bool(found) and found in effects


def _look_up(spec: OpSpec) -> Effect:
    # A function, or a node that fits no signature, may bear the name of an op.
    if registry.find_spec(spec.name) is spec:
        load_family_of(spec.name)
        if spec.name in _declared:
            return _declared[spec.name]
    return Effect.UNKNOWN if spec.is_stateful or spec.takes_refs else Effect.NONE
