"""`opweave.eager`: control over how ops run outside graphs."""

from .cancellation import Cancellation
from .executor import Executor
from .op import Op, current_context
from .scope import options
from .sharing import from_buffer

__all__ = ["Cancellation", "Executor", "Op", "current_context", "from_buffer", "options"]
