"""Rules that turn graph operations into views and steps."""

from . import (
    arithmetic,
    control,
    layout,
    lists,
    normalization,
    products,
    reductions,
    resizing,
    slicing,
)
from .scope import Scope, obstacle

ONLY_VIEWS = frozenset(
    {"Identity", "Snapshot", "StopGradient", "PreventGradient", "IdentityN", "NoOp"}
    | {"Reshape", "Squeeze", "ExpandDims", "Transpose", "Split", "SplitV", "Unpack", "Slice"}
    | {"StridedSlice", "EnsureShape", "Shape", "Size", "Rank"}
)
"""Ops that are not worth a region of their own."""

__all__ = [
    "ONLY_VIEWS",
    "Scope",
    "arithmetic",
    "control",
    "layout",
    "lists",
    "normalization",
    "obstacle",
    "products",
    "reductions",
    "resizing",
    "slicing",
]
