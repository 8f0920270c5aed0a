"""How each op becomes jax calls. Importing the modules fills the table."""

from . import arithmetic, control, indexing, layout, lists, regular, sizes, variables, windows
from .table import LOWERINGS

__all__ = [
    "LOWERINGS",
    "arithmetic",
    "control",
    "indexing",
    "layout",
    "lists",
    "regular",
    "sizes",
    "variables",
    "windows",
]
