"""Checkpoints, as dicts of arrays or for Modules."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..schemas import protos
from ..schemas.arrays import as_array
from ..schemas.checkpoints.reading import CHECKPOINT_SUFFIX, open_checkpoint
from ..schemas.checkpoints.writing import Item, write_checkpoint
from ..schemas.dtypes import Array
from ..schemas.errors import Error, InvalidArgumentError, first_few
from ..schemas.files import as_path, file_errors
from ..schemas.transactions import recover
from ..session.access import PathLike
from .diagnosis import kind_of, not_a_model
from .formats import decode_text, parse_text
from .metadata import SAVED_MODEL_CHECKPOINT, SAVED_MODEL_FILES

if TYPE_CHECKING:
    from ..function.module import Module
    from .object_checkpoints import Unmatched


def load_checkpoint(path: PathLike) -> Mapping[str, Array]:
    """A checkpoint's tensors by name. Each is read and verified when it is asked for.

    `path` is its prefix, one of its files, a SavedModel's folder or a folder of checkpoints.
    """
    given = as_path(path).absolute()
    with file_errors("load", given):
        if given.is_dir():
            recover(given, SAVED_MODEL_FILES)
            variables = given / SAVED_MODEL_CHECKPOINT
            if Path(f"{variables}.index").is_file():
                given = variables
            else:
                given = latest_checkpoint(given) or _last_saved(given) or variables
        return open_checkpoint(re.sub(rf"({CHECKPOINT_SUFFIX}|\.meta)$", "", str(given)))


def save_checkpoint(values: Module | Mapping[str, Any], prefix: PathLike) -> None:
    """Write `prefix.index` and `prefix.data-00000-of-00001`.

    A dict of arrays or Variables is written by name. A Module, or a dict that holds one, is
    written as `tf.train.Checkpoint` would write it. If that fails or is interrupted, a checkpoint
    that was already there stays whole.
    """
    from .object_checkpoints import holds_objects, object_items  # Loading needs no tracing.

    path = str(as_path(prefix))
    if holds_objects(values):
        write_checkpoint(path, object_items(values))
    elif isinstance(values, Mapping):
        write_checkpoint(path, (_item(name, values[name]) for name in values))
    else:
        raise InvalidArgumentError(
            f"needs a dict from names to arrays, or a Module, not {values!r:.60}"
        )


def restore_checkpoint(
    target: Module | Mapping[str, Any], path: PathLike, *, partial: bool = False
) -> Unmatched:
    """Give the Variables and tables of a Module, or of a dict, the values in a checkpoint.

    If either side has something that the other lacks, the error names it and nothing changes.
    With `partial`, the rest is restored, and the result names what was not. `path` is as for
    `load_checkpoint`.
    """
    from .object_checkpoints import restore

    checkpoint = load_checkpoint(path)
    try:
        return restore(target, checkpoint, partial)
    except Error as error:
        raise error.within(f"cannot restore from {str(path)!r}") from None


def _item(name: str, value: Any) -> Item:
    try:
        return Item(name, *as_array(value))
    except Error as error:
        raise error.within(f"cannot save {name!r}") from None


def _last_saved(folder: Path) -> Path | None:
    """Of a numbered series the highest step, which survives copying, and otherwise the newest."""
    indexes = [x for x in folder.glob("*.index") if x.is_file() and not x.name.startswith("._")]
    series = {re.sub(r"[0-9]+$", "", x.stem) for x in indexes}
    steps = {x: x.stem[len(min(series)) :] for x in indexes}
    if len(series) == 1 and all(steps.values()):
        return max(indexes, key=lambda x: int(steps[x])).with_suffix("")
    times = {x: x.stat().st_mtime_ns for x in indexes}
    newest = sorted(x.stem for x in indexes if times[x] == max(times.values()))
    if len(newest) > 1:
        raise InvalidArgumentError(
            f"cannot tell which checkpoint in {str(folder)!r} is the latest",
            hint=f"Give the prefix of one: {first_few(newest)}.",
        )
    return folder / newest[0] if newest else None


def latest_checkpoint(folder: Path) -> Path | None:
    """Find the prefix of the newest checkpoint in a folder.

    A training run names its newest checkpoint in a file, often by a path on another machine.
    """
    if not (path := folder / "checkpoint").is_file():
        return None
    data = path.read_bytes()
    try:
        prefix = parse_text(decode_text(data), protos.CheckpointState()).model_checkpoint_path
    except Error as error:
        cause = not_a_model(kind) if (kind := kind_of(data)) and kind.is_wrapping else error
        raise cause.within(f"cannot read {str(path)!r}") from None
    return folder / re.split(r"[/\\\0]", prefix)[-1] if prefix else None
