"""Edits of a whole graph. Each returns a new, valid graph, and never changes the one given."""

from .function.editing import *  # noqa: F403
from .function.editing import __all__ as __all__


def __dir__() -> list[str]:
    return __all__
