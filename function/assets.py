"""Asset: a file that a model reads, and that is saved with it."""

from __future__ import annotations

import os

from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.arrays import as_array
from ..schemas.files import as_path
from ..schemas.public import public
from .tracing import PassedTensor


@public("__init__ asset_path")
class Asset:
    """A file that `save_model` copies into the model. As a tensor, it is its path."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path).absolute()
        self._tensor = AssetPath(*as_array(os.fsencode(self.path), dtypes.string))

    @property
    def asset_path(self) -> Tensor:
        """The path as a string tensor. In a saved function, it is that of the model's copy."""
        return self._tensor

    def as_tensor(self) -> Tensor:
        return self._tensor

    def __repr__(self) -> str:
        return f"Asset({str(self.path)!r})"


class AssetPath(PassedTensor):
    __slots__ = ()
