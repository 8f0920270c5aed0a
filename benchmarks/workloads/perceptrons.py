"""Training steps and gradients of dense networks and linear models."""

from __future__ import annotations

from typing import Any

from workloads import Step, calling, core_workload, kernel, normal


@core_workload
def per_example_gradients(lib: Any) -> Step:
    last = kernel(256, 10)

    def norms(w: Any, examples: Any) -> Any:
        slope = lib.grad(lambda w, x: lib.reduce_sum((lib.tanh(x[None] @ w) @ last) ** 2))
        return lib.vmap(lambda x: lib.reduce_sum(slope(w, x) ** 2))(examples)

    return calling(lib, norms, kernel(128, 256), normal(256, 128))
