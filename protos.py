"""The message classes, such as `protos.GraphDef`, with TensorFlow's field names and numbers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .schemas.protos import *  # noqa: F403
else:
    from .schemas.protos import __dir__, __getattr__  # noqa: F401
