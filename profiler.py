"""`opweave.profiler`: times ops, calls and user-defined spans."""

from .monitoring.profiler import *  # noqa: F403
from .monitoring.profiler import __all__ as __all__


def __dir__() -> list[str]:
    return __all__
