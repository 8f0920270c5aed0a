"""The everyday ops, under TensorFlow's names. `ops.raw` reaches every registered op.

In a graph or a trace they add nodes; anywhere else they compute at once.
"""

from .graph.ops import *  # noqa: F403
from .graph.ops import __all__ as __all__


def __dir__() -> list[str]:
    return __all__
