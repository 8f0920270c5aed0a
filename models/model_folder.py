"""Put a SavedModel's files in a folder: what they replace, what goes with it, and what stays."""

from __future__ import annotations

import contextlib
import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..schemas import dtypes, protos
from ..schemas.checkpoints.reading import CheckpointFiles, checkpoint_files
from ..schemas.checkpoints.writing import Item, write_checkpoint
from ..schemas.errors import AlreadyExistsError, Error, NotFoundError, PermissionDeniedError
from ..schemas.files import finish
from ..schemas.pinned_files import PinnedFile
from ..schemas.transactions import transaction
from .formats import read_model_file
from .metadata import (
    ASSETS,
    DESCRIPTIONS,
    EXTRA_ASSETS,
    SAVED_MODEL_CHECKPOINT,
    SAVED_MODEL_FILES,
    Metadata,
    escapes,
    files_at,
)
from .wire_format import Weights, saved_model_chunks

_ROOTS = (*SAVED_MODEL_FILES, "saved_model.cpb")
_DESCRIPTIONS = ("fingerprint.pb", *DESCRIPTIONS)
"""These would be untrue of the new model, unless it brings its own."""
_ELSEWHERE = "Save to another folder."


def write_model_folder(
    path: Path,
    saved_model: protos.SavedModel,
    weights: Weights,
    items: Sequence[Item],
    files: Mapping[Path, PinnedFile],
    source: Metadata,
) -> CheckpointFiles | None:
    """Commit a model with these other files. Over its `source`, return the new checkpoint.

    `weights` are what the outline of its graph leaves out.
    """
    with transaction(path, _ROOTS) as change:
        folder = change.folder
        own = os.path.realpath(Path(source.checkpoint).parent), Path(source.checkpoint).name
        prefix = folder / SAVED_MODEL_CHECKPOINT
        is_source = own == (os.path.realpath(prefix.parent), prefix.name)
        is_model = any((folder / name).exists() for name in _ROOTS)
        old = _meta_graphs(folder)
        others = _other_meta_graphs(old, saved_model.meta_graphs[0])
        obsolete = {x.relative_to(folder) for x in checkpoint_files(str(prefix))}
        obsolete |= {Path(x) for x in _ROOTS + _DESCRIPTIONS if os.path.lexists(folder / x)}
        if obsolete and not is_model:
            raise AlreadyExistsError(
                f"it is no SavedModel, and its {min(obsolete).as_posix()!r} would be lost"
            )
        obsolete |= _asset_files(folder, old) - _asset_files(folder, others)

        for name, file in files.items():
            is_extra, target = name.parts[0] == EXTRA_ASSETS, folder / name
            if is_extra and is_source:
                continue  # The user may have changed or removed it since.
            _write(change.new / name, file.content())
            if target.is_file() and filecmp.cmp(target, change.new / name, shallow=False):
                if not target.is_symlink():
                    (change.new / name).unlink()
                    obsolete.discard(name)
            elif target.exists() and name not in obsolete and not (is_extra and is_model):
                raise AlreadyExistsError(
                    f"its {name.as_posix()!r} belongs to something else, and would be lost",
                    hint=_ELSEWHERE,
                )
        if others:
            items = [*items, *_items_to_keep(str(prefix), items, others)]
            saved_model.meta_graphs.extend(others)
        if items:
            write_checkpoint(str(change.new / SAVED_MODEL_CHECKPOINT), items)
        _write(change.new / _ROOTS[0], saved_model_chunks(saved_model, weights))
        change.commit(obsolete)
        return CheckpointFiles(source.checkpoint) if is_source else None


def _write(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.writelines(chunks)
        finish(file)


def assets_of(source: Metadata) -> dict[Path, PinnedFile]:
    """The files to copy, by their names in a model's folder."""
    wanted = {source.asset_path(name) for name in source.assets().values()}
    if (snapshot := source.snapshot) is None:
        return {}
    folder, files, found = snapshot.assets_folder.parent, {}, set()
    for path, file in snapshot.assets.items():
        is_own, named = snapshot.owns(file.real_path), wanted.intersection([path, *path.parents])
        if named and not is_own:
            raise PermissionDeniedError(f"the asset {str(path)!r} lies outside the model's folder")
        if named or (is_own and path.is_relative_to(folder / EXTRA_ASSETS)):
            files[path.relative_to(folder)] = file
            found |= named
    if missing := wanted - found:
        raise NotFoundError(f"the asset {str(min(missing))!r} is missing")
    return files


def descriptions_of(source: Metadata) -> dict[Path, PinnedFile]:
    """The files that stay true of a model while only its values change."""
    if (snapshot := source.snapshot) is None:
        return {}
    found = {x: snapshot.assets.get(snapshot.assets_folder.parent / x) for x in DESCRIPTIONS}
    return {Path(x): file for x, file in found.items() if file and snapshot.owns(file.real_path)}


def pinned_assets(names: Mapping[Path, str]) -> dict[Path, PinnedFile]:
    """The files to copy, given the name that each file or folder should have as an asset."""
    files = {}
    for path, name in names.items():
        if not (found := files_at(Path(os.path.realpath(path)))):
            raise NotFoundError(f"the asset {str(path)!r} is missing")
        for file in found:
            inside = file.relative_to(os.path.realpath(path))
            files[Path(ASSETS, name, inside)] = PinnedFile(file, "name")
    return files


def _meta_graphs(folder: Path) -> Sequence[protos.MetaGraphDef]:
    """Those of the model in the folder. A damaged one has none, and can be saved over."""
    for name in SAVED_MODEL_FILES:
        if (folder / name).is_file():
            with contextlib.suppress(Error):
                return getattr(read_model_file(folder / name), "meta_graphs", [])
    return []


def _other_meta_graphs(
    old: Sequence[protos.MetaGraphDef], new: protos.MetaGraphDef
) -> list[protos.MetaGraphDef]:
    """A save replaces the only MetaGraph, or else the one that has its tags."""
    tags = set(new.meta_info_def.tags)
    return [x for x in old if len(old) > 1 and set(x.meta_info_def.tags) != tags]


def _asset_files(folder: Path, meta_graphs: Sequence[protos.MetaGraphDef]) -> set[Path]:
    names: set[str] = set()
    for meta_graph in meta_graphs:
        with contextlib.suppress(Error):
            names.update(Metadata(meta_graph).assets().values())
    paths = [folder / ASSETS / name for name in names if Path(name).parts and not escapes(name)]
    return {file.relative_to(folder) for path in paths for file in files_at(path)}


def _items_to_keep(
    prefix: str, items: Sequence[Item], others: Sequence[protos.MetaGraphDef]
) -> Iterator[Item]:
    """MetaGraphs share one checkpoint, and those that stay need their values."""
    if not (files := CheckpointFiles(prefix)).files:
        return
    new = {item.name: item.array for item in items}
    for name, array in files.open().items():
        if name not in new:
            yield Item(name, array, dtypes.of_numpy(array.dtype))
        elif not _are_same(array, new[name]):
            tags = " and ".join(str(sorted(x.meta_info_def.tags)) for x in others)
            raise AlreadyExistsError(
                f"it also holds the MetaGraph {tags}, whose value of {name!r} would change",
                hint=_ELSEWHERE,
            )


def _are_same(a: dtypes.Array, b: dtypes.Array) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return np.array_equal(a, b) if a.dtype == object else a.tobytes() == b.tobytes()
