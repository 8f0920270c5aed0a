"""The workloads of steps.py, in one module for each subject. Every module here is imported.

A workload takes a library (see step_libraries.py) and returns a function that runs one step and
returns an array. Each process builds one workload, so `rng` gives every library the same data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[[], Any]
Weights = dict[str, Any]
Workload = Callable[[Any], Step]
WORKLOADS: dict[str, Workload] = {}
CORE: list[str] = []
RANDOM: set[str] = set()
rng = np.random.default_rng(0)


def workload(function: Workload) -> Workload:
    WORKLOADS[function.__name__] = function
    return function


def core_workload(function: Workload) -> Workload:
    """Register a workload that runs when none is named."""
    CORE.append(function.__name__)
    return workload(function)


def random_workload(function: Workload) -> Workload:
    """Register a workload with random numbers. jax's differ, so its results go unchecked."""
    RANDOM.add(function.__name__)
    return workload(function)


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def kernel(*shape: int) -> np.ndarray:
    return normal(*shape, scale=float(np.prod(shape[:-1])) ** -0.5)


def calling(lib: Any, function: Any, *arguments: Any) -> Step:
    traced = lib.jit(function)
    return lambda: traced(*arguments)
