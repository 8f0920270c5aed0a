"""`opweave.profiler`: where the time goes, in ops, calls and spans of one's own."""

from .monitoring.profiler import *  # noqa: F403
from .monitoring.profiler import __all__ as __all__


def __dir__() -> list[str]:
    return __all__
