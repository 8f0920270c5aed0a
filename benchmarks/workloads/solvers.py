"""Numerical methods in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, calling, core_workload, rng


@core_workload
def newton(lib: Any) -> Step:
    matrix, target = rng.standard_normal((32, 32)) / 8, rng.standard_normal(32)

    def residual(x: Any) -> Any:
        return x + lib.tanh((x[None] @ matrix)[0]) - target

    def improve(x: Any) -> Any:
        return x - lib.solve(lib.jacobian(residual)(x), residual(x))

    return calling(lib, lambda x: lib.repeat(8, improve, x), np.zeros(32))
