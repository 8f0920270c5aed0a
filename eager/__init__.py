"""`opweave.eager`: control over how ops run outside graphs."""

from typing import TYPE_CHECKING

from ..schemas.public import lazy_attributes

__all__ = ["Cancellation", "Executor", "Op", "current_context", "from_buffer", "options"]

if TYPE_CHECKING:
    from .cancellation import Cancellation
    from .executor import Executor
    from .op import Op, current_context
    from .scope import options
    from .sharing import from_buffer
else:
    __getattr__ = lazy_attributes(
        globals(),
        {
            "cancellation": ["Cancellation"],
            "executor": ["Executor"],
            "op": ["Op", "current_context"],
            "scope": ["options"],
            "sharing": ["from_buffer"],
        },
    )


def __dir__() -> list[str]:
    return __all__
