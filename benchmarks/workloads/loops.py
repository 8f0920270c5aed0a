"""Gradients of recurrent networks and simulations."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, calling, core_workload, kernel, normal


@core_workload
def rnn_gradient(lib: Any) -> Step:
    def loss_of(w: Any, inputs: Any) -> Any:
        states = lib.scan(lambda h, x: lib.tanh(h @ w + x), inputs, lib.zeros([32, 64], "float32"))
        return lib.reduce_sum(states**2)

    return calling(lib, lib.grad(loss_of), kernel(64, 64), normal(200, 32, 64))


@core_workload
def ode_gradient(lib: Any) -> Step:
    """Through 2,000 Runge-Kutta steps of predators and prey, in float64."""

    def final_total(p: Any) -> Any:
        def slope(s: Any) -> Any:
            return lib.stack([(p[0] - p[1] * s[1]) * s[0], (p[3] * s[0] - p[2]) * s[1]])

        def advance(s: Any, h: float = 0.005) -> Any:
            a = slope(s)
            b = slope(s + h / 2 * a)
            c = slope(s + h / 2 * b)
            return s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c))

        return lib.reduce_sum(lib.repeat(2000, advance, np.ones(2)))

    return calling(lib, lib.grad(final_total), np.array([1.5, 1.0, 3.0, 1.0]))
