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

__all__ = [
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
