"""Making many nodes at once."""

from ..schemas.concurrency import collector_paused

__all__ = ["collector_paused"]
