"""Write and merge checkpoints, so that an interruption leaves the old one or the new one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import protos
from ..attrs import attr_bytes
from ..dtypes import Array, DType
from ..errors import InvalidArgumentError, NotFoundError, UnimplementedError
from ..files import (
    draft_name,
    drafting,
    file_errors,
    finish,
    link_or_copy,
    matching_files,
    remove,
    rename,
    replacing,
    sync_folder,
    writing,
)
from ..shapes import Shape
from ..sorted_table import write_table
from ..tensors import write_typed_values
from .reading import CHECKPOINT_SUFFIX, Bundle, Permit
from .shards import shard_path, write_tensor
from .slices import Slice

Entries = dict[bytes, "protos.BundleEntryProto"]


class Item(NamedTuple):
    """A tensor to save under a name, or one `part` of it."""

    name: str
    array: Array
    dtype: DType
    part: Slice | None = None


def write_checkpoint(prefix: str, items: Iterable[Item], permit: Permit = lambda _: None) -> None:
    shard, index = shard_path(prefix, 0, 1), Path(f"{prefix}.index")
    permit(shard)
    entries: Entries = {}
    with file_errors("write", shard), writing(index), drafting(shard, index) as (file, draft):
        for item in items:
            key, part = _checked(item)
            entry = _described(write_tensor(file, item.array, item.dtype), item, item.array.shape)
            if part.shape != part.full_shape:
                whole = protos.BundleEntryProto(slices=[part.as_proto()])
                _add(entries, key, _described(whole, item, part.full_shape))
                key = part.key(key)
            _add(entries, key, entry)
        finish(file)
        _publish(prefix, [draft], entries, permit)


def merge_checkpoints(sources: Sequence[Bundle], prefix: str, permit: Permit) -> None:
    """Make one checkpoint of several, whose files are moved into it."""
    entries: Entries = {}
    shards: dict[Path, int] = {}
    for source in sources:
        permit(Path(f"{source.prefix}.index"))
        if source.header.endianness != protos.BundleHeaderProto.LITTLE:
            raise UnimplementedError(f"cannot merge the big-endian checkpoint {source.prefix!r}")
        count = source.header.num_shards
        for key, entry in source.entries().items():
            if not entry.slices:
                path = shard_path(source.prefix, entry.shard_id, count)
                entry.shard_id = shards.setdefault(path, len(shards))
            _add(entries, key, entry)
    for path in shards:
        permit(path)
        if not path.is_file():
            raise NotFoundError(f"cannot merge {str(path)!r}: there is no such file")
    with file_errors("write", Path(prefix)), writing(Path(f"{prefix}.index")):
        _publish(prefix, list(shards), entries, permit)
        for source in sources:
            if os.path.realpath(source.prefix) != os.path.realpath(prefix):
                _remove_files(source.prefix)


def write_v1_checkpoint(path: Path, items: Iterable[Item]) -> None:
    header = protos.SavedTensorSlices(meta={"versions": {"producer": 1}})
    table: dict[bytes, bytes] = {}
    tensors: dict[bytes, protos.SavedSliceMeta] = {}
    for item in items:
        key, part = _checked(item)
        if item.dtype.is_handle or (item.dtype.is_floating and item.array.itemsize == 1):
            raise UnimplementedError(f"{item.dtype} values cannot be written to a V1 checkpoint")
        name = key.decode(errors="replace")
        if name != item.name or part.key(key) in table:
            raise InvalidArgumentError(f"the name {item.name!r} is repeated, or is not UTF-8")
        if key not in tensors:
            tensors[key] = header.meta.tensor.add(
                name=name, shape=Shape(part.full_shape).as_proto()
            )
            tensors[key].type = item.dtype.enum
        tensors[key].slice.append(part.as_proto())
        saved = protos.SavedTensorSlices(data={"name": name, "slice": part.as_proto()})
        write_typed_values(item.array, item.dtype, saved.data.data)
        table[part.key(key)] = saved.SerializeToString()
    with replacing(path) as file:
        file.write(write_table({b"": header.SerializeToString(), **table}))


def _checked(item: Item) -> tuple[bytes, Slice]:
    if not isinstance(item.name, str) or item.name < "\1":
        raise InvalidArgumentError(f"a tensor in a checkpoint cannot be named {item.name!r}")
    part = item.part or Slice.whole(item.array.shape)
    if part.shape != item.array.shape:
        raise InvalidArgumentError(
            f"{item.name!r} has shape {list(item.array.shape)}, but its slice is {list(part.shape)}"
        )
    return attr_bytes(item.name), part


def _described(
    entry: protos.BundleEntryProto, item: Item, shape: tuple[int, ...]
) -> protos.BundleEntryProto:
    entry.dtype = item.dtype.enum
    entry.shape.CopyFrom(Shape(shape).as_proto())
    return entry


def _add(entries: Entries, key: bytes, entry: protos.BundleEntryProto) -> None:
    known = entries.setdefault(key, entry)
    if known is entry:
        return
    is_alike = (known.dtype, known.shape) == (entry.dtype, entry.shape)
    if not (known.slices and entry.slices and is_alike):
        raise InvalidArgumentError(f"two tensors are named {key.decode(errors='replace')!r}")
    known.slices.extend(entry.slices)


def _publish(prefix: str, drafts: Sequence[Path], entries: Entries, permit: Permit) -> None:
    """Make finished data files the checkpoint at `prefix`."""
    index, count = Path(f"{prefix}.index"), len(drafts)
    shards = [shard_path(prefix, number, count) for number in range(count)]
    for path in (index, *shards):
        permit(path)
    if not (index.exists() and any(map(os.path.lexists, shards))):
        _move(drafts, shards)
        _write_index(index, entries, count)
    else:
        # The old shards are in the way, and only one file can be replaced at a time. Shards are
        # named by their count, so go by way of an index that claims a larger one.
        spare = count + 1
        while matching_files(prefix, rf"\.data-\d{{5}}-of-{spare:05}"):
            spare += 1
        copies = [shard_path(prefix, number, spare) for number in range(count)]
        try:
            for draft, copy in zip(drafts, copies, strict=True):
                link_or_copy(draft, copy)
            _write_index(index, entries, spare)
        except OSError:
            for copy in copies:
                remove(copy)
            raise
        _move(drafts, shards)
        _write_index(index, entries, count)
    _remove_files(prefix, keep=[index, *shards])


def _move(drafts: Sequence[Path], shards: Sequence[Path]) -> None:
    # In a merge, the drafts may be those very shards, in another order.
    for draft, shard in zip(drafts, shards, strict=True):
        if draft != draft_name(shard):
            rename(draft, draft_name(shard))
    for shard in shards:
        rename(draft_name(shard), shard)


def _write_index(path: Path, entries: Mapping[bytes, protos.BundleEntryProto], count: int) -> None:
    """Commit. A link at `path` is replaced, since another checkpoint may share its target."""
    header = protos.BundleHeaderProto(num_shards=count, version={"producer": 1})
    table = {key: entry.SerializeToString() for key, entry in entries.items()}
    with drafting(path, path) as (file, draft):
        file.write(write_table({b"": header.SerializeToString(), **table}))
        finish(file)
        sync_folder(path.parent)
        rename(draft, path, may_step_aside=False)
    sync_folder(path.parent)


def _remove_files(prefix: str, keep: Sequence[Path] = ()) -> None:
    for path in matching_files(prefix, CHECKPOINT_SUFFIX):
        if path not in keep:
            remove(path)
