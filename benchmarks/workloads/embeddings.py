"""Training steps that touch a few rows of large tables."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, core_workload, normal, rng


@core_workload
def embedding_step(lib: Any) -> Step:
    """512 rows of a million."""
    scores, ids = normal(256), rng.integers(0, 1_000_000, 512, np.int32)

    def loss_of(rows: Any) -> Any:
        return lib.reduce_mean((lib.reduce_sum(rows[:256] * rows[256:], 1) - scores) ** 2)

    return lib.table_trainer(loss_of, rng.random((1_000_000, 64), np.float32) / 4, ids)
