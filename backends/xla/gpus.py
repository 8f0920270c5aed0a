"""The GPUs that jax sees."""

from __future__ import annotations

import os
from typing import Any

import jax

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"

gpus: list[Any] = []
"""jax's device for each /device:GPU:n."""


def visible_gpus() -> list[Any]:
    """List the GPUs that jax sees.

    Memory is taken as it is needed, as with `allow_growth`, unless jax is told otherwise.
    """
    is_ours = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return jax.local_devices(backend="gpu")
    except RuntimeError:
        return []
    finally:
        if is_ours:
            del os.environ[_PREALLOCATE]
