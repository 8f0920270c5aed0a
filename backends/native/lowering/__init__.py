"""Rules that turn graph operations into views and steps."""

from . import (
    arithmetic,
    control,
    layout,
    lists,
    losses,
    normalization,
    positions,
    products,
    reductions,
    resizing,
    shapes,
    slicing,
    updates,
    variables,
    windows,
)
from .groups import Example, Lowering, VariableUse, lower_for, lower_group, may_hold_sizes
from .scope import obstacle

__all__ = [
    "Example",
    "Lowering",
    "VariableUse",
    "arithmetic",
    "control",
    "layout",
    "lists",
    "losses",
    "lower_for",
    "lower_group",
    "may_hold_sizes",
    "normalization",
    "obstacle",
    "positions",
    "products",
    "reductions",
    "resizing",
    "shapes",
    "slicing",
    "updates",
    "variables",
    "windows",
]
