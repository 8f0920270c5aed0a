"""Saving and restoring tensors. Each file is checked against what the Session may touch."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.checkpoints.reading import Bundle, Checkpoint, CheckpointFiles
from ...schemas.checkpoints.slices import Slice
from ...schemas.checkpoints.writing import (
    Item,
    merge_checkpoints,
    write_checkpoint,
    write_v1_checkpoint,
)
from ...schemas.dtypes import Array, DType
from ...schemas.errors import NotFoundError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape


def _file_name(name: Array) -> str:
    return os.fsdecode(name.flat[0])


def _texts(strings: Array) -> list[str]:
    return [item.decode("utf-8", "surrogateescape") for item in strings.flat]


def _check_counts(prefix: Fact, count: int, *lists: Fact) -> None:
    if prefix.shape.size not in (None, 1):
        raise ShapeError(f"needs one file name, but got shape {prefix.shape}")
    for strings in lists:
        if strings.shape.size not in (None, count):
            raise ShapeError(f"needs {count} names and slices, but got shape {strings.shape}")


def _slice_shapes(slices: Fact, count: int) -> list[Shape]:
    specs = slices.value
    parts = [None] * count if specs is None else map(Slice.parse, _texts(specs))
    return [UNKNOWN if part is None else Shape(part.shape) for part in parts]


@shape_rule("SaveV2", "SaveSlices")
def _save_slices_shape(prefix: Fact, names: Fact, slices: Fact, tensors: Sequence[Fact]) -> None:
    _check_counts(prefix, len(tensors), names, slices)


@shape_rule("Save")
def _save_shape(prefix: Fact, names: Fact, tensors: Sequence[Fact]) -> None:
    _check_counts(prefix, len(tensors), names)


def _items(
    names: Array, slices: Array | None, tensors: Sequence[Array], dtypes: Sequence[DType]
) -> list[Item]:
    parts = [None] * len(tensors) if slices is None else map(Slice.parse, _texts(slices))
    return list(map(Item, _texts(names), tensors, dtypes, parts))


@kernel("SaveV2", effects=Effect.WRITES_FILE)
def _save_v2(
    prefix: Array,
    names: Array,
    slices: Array,
    tensors: Sequence[Array],
    *,
    dtypes: Sequence[DType],
    site: Site,
) -> None:
    items = _items(names, slices, tensors, dtypes)
    write_checkpoint(_file_name(prefix), items, site.runtime.files.for_writing)


@kernel("SaveSlices", effects=Effect.WRITES_FILE)
def _save_slices(
    name: Array,
    names: Array,
    slices: Array | None,
    tensors: Sequence[Array],
    *,
    T: Sequence[DType],
    site: Site,
) -> None:
    path = site.runtime.files.for_writing(_file_name(name))
    write_v1_checkpoint(path, _items(names, slices, tensors, T))


@kernel("Save", effects=Effect.WRITES_FILE)
def _save(
    name: Array, names: Array, tensors: Sequence[Array], *, T: Sequence[DType], site: Site
) -> None:
    _save_slices(name, names, None, tensors, T=T, site=site)


class _LastOpened:
    """Caches the last checkpoint opened, since old graphs have a Restore node for each variable."""

    checkpoint: Checkpoint | None = None


def _opened(prefix: Array, site: Site) -> Checkpoint:
    last = site.runtime.resource(_LastOpened, "", "", _LastOpened)
    checkpoint = site.runtime.files.checkpoint(_file_name(prefix), last.checkpoint)
    last.checkpoint = checkpoint
    return checkpoint


@shape_rule("RestoreV2")
def _restore_v2_shape(
    prefix: Fact, names: Fact, slices: Fact, *, dtypes: Sequence[DType]
) -> list[Shape]:
    _check_counts(prefix, len(dtypes), names, slices)
    return _slice_shapes(slices, len(dtypes))


@kernel("RestoreV2", effects=Effect.READS_FILE)
def _restore_v2(
    prefix: Array, names: Array, slices: Array, *, dtypes: Sequence[DType], site: Site
) -> list[Array]:
    parts = map(Slice.parse, _texts(slices))
    return list(map(_opened(prefix, site).read, _texts(names), dtypes, parts))


@shape_rule("Restore", "RestoreSlice")
def _restore_shape(pattern: Fact, name: Fact, *part: Fact) -> Shape:
    _check_counts(pattern, 1, name, *part)
    return _slice_shapes(part[0], 1)[0] if part else UNKNOWN


@kernel("Restore", "RestoreSlice", effects=Effect.READS_FILE)
def _restore(pattern: Array, name: Array, *part: Array, dt: DType, site: Site) -> Array:
    wanted = Slice.parse(_texts(part[0])[0]) if part else None
    return _opened(pattern, site).read(_texts(name)[0], dt, wanted)


@shape_rule("MergeV2Checkpoints")
def _merge_shape(sources: Fact, destination: Fact) -> None:
    sources.shape.with_rank(1, "checkpoint_prefixes")
    destination.shape.with_rank(0, "destination_prefix")


@kernel("MergeV2Checkpoints", effects=Effect.WRITES_FILE)
def _merge(
    sources: Array,
    destination: Array,
    *,
    delete_old_dirs: bool,
    allow_missing_files: bool,
    site: Site,
) -> None:
    files, prefix = site.runtime.files, _file_name(destination)
    bundles = []
    for source in map(os.fsdecode, sources.flat):
        if files.for_writing(f"{source}.index").exists() or not allow_missing_files:
            bundles.append(Bundle(CheckpointFiles(source), files.for_writing))
    if not bundles:
        raise NotFoundError("needs at least one checkpoint that exists")
    merge_checkpoints(bundles, prefix, files.for_writing)
    for bundle in bundles if delete_old_dirs else ():
        with contextlib.suppress(OSError):  # A folder that holds anything else stays.
            Path(f"{bundle.prefix}.index").parent.rmdir()


@shape_rule("ShardedFilename", "ShardedFilespec")
def _sharded_name_shape(*inputs: Fact) -> Shape:
    for fact in inputs:
        fact.shape.with_rank(0)
    return SCALAR


@kernel("ShardedFilename")
def _sharded_filename(base: Array, shard: Array, count: Array) -> bytes:
    return b"%s-%05d-of-%05d" % (base.item(), int(shard), int(count))


@kernel("ShardedFilespec")
def _sharded_filespec(base: Array, count: Array) -> bytes:
    return b"%s-?????-of-%05d" % (base.item(), int(count))
