"""What the converted functions of one trace share."""

from __future__ import annotations

from contextvars import ContextVar
from types import CellType
from typing import TYPE_CHECKING, Any

from ...schemas.errors import InvalidArgumentError
from .copies import Copies
from .numbers import Numbers

if TYPE_CHECKING:
    from .regions import Region


class ConversionError(InvalidArgumentError, TypeError):
    """Control flow on a tensor that a graph cannot express."""


class Scope:
    def __init__(self, arguments: Any = ()) -> None:
        self.arguments = arguments
        """What the traced function was given. It outlives the trace."""
        self.cells: dict[int, CellType] = {}
        """The variables that converted functions share with their closures, by id."""
        self.reads: set[str] = set()
        """The attributes and outer variables that the functions met so far read."""
        self.side_effects: dict[str, ConversionError] = {}
        """Python state that was changed under a tensor's condition, and so is not to be read."""
        self.unbound: dict[str, ConversionError] = {}
        """The variables that a branch or a loop could give no value, and why."""
        self.regions: list[Region] = []
        """The branches and loop bodies that are being traced, outermost first."""
        self.numbers, self.copies = Numbers(), Copies()
        self.failure: BaseException | None = None
        """An exception that left a region. The trace is incomplete, even if it was caught."""


current_scope: ContextVar[Scope | None] = ContextVar("opweave autograph scope", default=None)
