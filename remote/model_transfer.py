"""Sends a model to a worker, which need not see the client's files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..models.loading import load
from ..models.model import Model
from ..models.saved_models import save_model
from ..schemas import protos
from ..schemas.concurrency import Lock
from ..schemas.dtypes import Array
from .leases import ClientOptions


def files_of(model: Model) -> dict[str, Array]:
    """The files of the model as saved now, with any edits and its variables' current values."""
    with tempfile.TemporaryDirectory(prefix="opweave-") as scratch:
        save_model(model, folder := Path(scratch) / "model")
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return {x.relative_to(folder).as_posix(): np.fromfile(x, np.uint8) for x in paths}


class LoadedModel:
    """A model on a worker. It runs one batch at a time."""

    def __init__(
        self,
        files: Mapping[str, Array],
        signature: str,
        config: protos.ConfigProto,
        client_options: ClientOptions,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="opweave-")
        for name, data in files.items():
            path = Path(self._scratch.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            data.tofile(path)
        model = load(self._scratch.name)
        self._outputs = model.signatures[signature].outputs
        self._session = model.session(
            config, backend=client_options.backend, optimize=client_options.optimize
        )
        self._lock = Lock()
        # So that a worker that is killed leaves no weights behind.
        shutil.rmtree(Path(self._scratch.name, "variables"), ignore_errors=True)

    def run(self, feeds: Mapping[str, Any], check: Callable[[], None]) -> dict[str, Any]:
        with self._lock:
            return self._session.run_until(check, self._outputs, feeds)
