"""How a lower layer reaches an upper one: by asking for a service, whose provider it never names.

The root `__init__.py` fills the table. The caller declares the type that it expects.
"""

from __future__ import annotations

import functools
from typing import Any

from .concurrency import import_module

PROVIDERS: dict[str, str] = {}
"""For each service, 'module' or 'module:attribute', from the package's root."""


@functools.cache
def provider(service: str) -> Any:
    """The object that provides a service, imported on first use."""
    path, _, name = PROVIDERS[service].partition(":")
    module = import_module(f"..{path}", __package__)
    return getattr(module, name) if name else module
