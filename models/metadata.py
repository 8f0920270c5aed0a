"""What a MetaGraph says about its graph: assets, variables, and how to initialize it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..schemas import protos
from ..schemas.checkpoints.reading import CheckpointFiles
from ..schemas.errors import DataLossError, InvalidArgumentError, PermissionDeniedError
from ..schemas.files import is_present
from ..schemas.messages import unknown_fields
from ..schemas.pinned_files import PinnedFile
from ..session.access import Snapshot

INIT_SIGNATURE = "__saved_model_init_op"
TRAIN_SIGNATURE = "__saved_model_train_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
ASSETS_COLLECTION = "saved_model_assets"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
SAVED_MODEL_CHECKPOINT = Path("variables", "variables")
DESCRIPTIONS = ("keras_metadata.pb", "debug/saved_model_debug_info.pb")
"""The files that describe a SavedModel's objects and functions."""
ASSETS, EXTRA_ASSETS = "assets", "assets.extra"
_MAX_HELD_ASSETS = 128


class Metadata:
    """A MetaGraph, and where its other files lie. With no arguments, that of a bare graph."""

    def __init__(
        self,
        proto: protos.MetaGraphDef | None = None,
        file: Path | None = None,
        prefix: Path | str = "",
    ) -> None:
        self.proto = protos.MetaGraphDef() if proto is None else proto
        self.file = file and file.absolute()
        self.checkpoint = str(self.file.parent / prefix) if self.file else ""
        self.is_stored_by_node = not self.proto.saver_def.restore_op_name
        """Whether the checkpoint's keys are the names of nodes, and no saver knows better."""
        self.node_keys: dict[str, list[str]] = {}
        """After a save over its own folder, the checkpoint keys of each node."""
        self.outer_fields = b""
        """The unknown fields of the SavedModel that holds it, serialized."""
        self.snapshot: Snapshot | None = None
        """Its other files, as they were at loading."""

    @property
    def has_checkpoint(self) -> bool:
        return bool(self.snapshot and self.snapshot.checkpoint.files)

    def copy_unknown_fields(self, saved_model: protos.SavedModel) -> None:
        """Give a model that is being saved the fields of this one that the schema does not know."""
        old, new = self.proto, saved_model.meta_graphs[0]
        saved_model.MergeFromString(self.outer_fields)
        pairs: list[Any] = [(old, new), (old.meta_info_def, new.meta_info_def)]
        pairs.append((old.saver_def, new.saver_def))
        pairs += [
            (old.signature_def[name], signature)
            for name, signature in new.signature_def.items()
            if name in old.signature_def and name != TRAIN_SIGNATURE  # That is copied whole.
        ]
        assets = {asset.filename: asset for asset in old.asset_file_def}
        pairs += [(assets[x.filename], x) for x in new.asset_file_def if x.filename in assets]
        for source, target in pairs:
            if fields := unknown_fields(source):  # TensorFlow refuses an empty SaverDef.
                target.MergeFromString(fields)

    def collection(self, name: str) -> protos.CollectionDef:
        collections = self.proto.collection_def  # Indexing would add a missing key.
        return collections[name] if name in collections else protos.CollectionDef()

    def init_op(self) -> str | None:
        """Exporters have named it in three ways."""
        if INIT_SIGNATURE in self.proto.signature_def:
            for info in self.proto.signature_def[INIT_SIGNATURE].outputs.values():
                return info.name
        names = [x for key in INIT_COLLECTIONS for x in self.collection(key).node_list.value]
        return names[0] if names else None

    def variables(self, collection: str = "variables") -> list[protos.VariableDef]:
        values = self.collection(collection).bytes_list.value
        return [self._parsed(protos.VariableDef, value) for value in values]

    def assets(self) -> dict[str, str]:
        """For each tensor that stands for an asset's path, the asset's name in its folder."""
        packed = self.collection(ASSETS_COLLECTION).any_list.value
        assets = self.proto.asset_file_def or [
            self._parsed(protos.AssetFileDef, item.value) for item in packed
        ]
        return {asset.tensor_info.name: asset.filename for asset in assets}

    @property
    def assets_folder(self) -> Path | None:
        return self.file and self.file.parent / ASSETS

    def asset_path(self, name: str) -> Path:
        if self.assets_folder is None or escapes(name):
            raise PermissionDeniedError(f"the asset {name!r} lies outside the model's folder")
        return self.assets_folder / name

    def take_snapshot(self) -> None:
        """Pin the checkpoint and the assets. Large files are opened, and read when needed."""
        if self.file is None:
            return
        folder = self.file.parent
        # Download caches keep every file as a link into one store, which counts as the model's.
        homes = Path(os.path.realpath(folder)), Path(os.path.realpath(self.file)).parent
        names = [name for name in self.assets().values() if not escapes(name)]
        paths = [path for name in names for path in files_at(self.asset_path(name))]
        others = files_at(folder / ASSETS)  # A graph may work out their names.
        if Path(self.checkpoint) == folder / SAVED_MODEL_CHECKPOINT:
            paths += [x for name in (*DESCRIPTIONS, EXTRA_ASSETS) for x in files_at(folder / name)]
        held = set(paths[:_MAX_HELD_ASSETS])  # Descriptors are scarce.
        assets = {
            path: PinnedFile(path, "open" if path in held else "name", checksum=True)
            for path in dict.fromkeys(paths + others)
        }
        self.snapshot = Snapshot(CheckpointFiles(self.checkpoint), folder / ASSETS, assets, homes)

    def _parsed(self, message_class: Any, data: bytes) -> Any:
        from google.protobuf.message import DecodeError  # See protos.py on start-up.

        try:
            return message_class.FromString(data)
        except DecodeError:
            kind = message_class.DESCRIPTOR.name
            raise DataLossError(f"a {kind} in {str(self.file)!r} is damaged") from None


def tag_list(tags: Any) -> list[str]:
    listed = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    if not all(isinstance(tag, str) for tag in listed):
        raise InvalidArgumentError(f"tags are strings, such as ['serve'], not {tags!r:.60}")
    return listed


def files_at(path: Path) -> list[Path]:
    """The file itself, or those in the folder at any depth. Links to folders are not followed."""
    found = [path]
    if os.path.isdir(path) and not path.is_symlink():  # noqa: PTH112 (Path's method may raise.)
        found = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    return sorted(x for x in found if is_present(x) and not os.path.isdir(x))  # noqa: PTH112


def escapes(name: str) -> bool:
    return "\0" in name or bool(Path(name).anchor) or ".." in Path(name).parts
