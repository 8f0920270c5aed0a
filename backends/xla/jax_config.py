"""Keep the program's own jax settings away from opweave's code. Each holds for one thread only."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import jax
import numpy as np


@contextlib.contextmanager
def running() -> Iterator[None]:
    """The settings under which compiled code is called, and arrays move to and from it."""
    with (
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.no_execution(False),
        jax.transfer_guard_host_to_device("allow"),
        jax.transfer_guard_device_to_device("allow"),
        jax.transfer_guard_device_to_host("allow"),
    ):
        yield


@contextlib.contextmanager
def tensorflow_semantics(precision: str = "highest") -> Iterator[None]:
    """The settings under which code is traced and compiled, and run too if that may trace it."""
    with (
        running(),
        jax.no_tracing(False),
        jax.check_tracer_leaks(False),
        jax.allow_f16_reductions(True),
        jax.default_matmul_precision(precision),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        np.errstate(all="ignore"),
    ):
        yield
