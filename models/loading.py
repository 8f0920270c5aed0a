"""Find the files of a model, and load it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..graph.tolerant_import import load_graph
from ..schemas import protos
from ..schemas.checkpoints.reading import CHECKPOINT_SUFFIX
from ..schemas.errors import Error, NotFoundError, did_you_mean
from ..schemas.files import as_path, file_errors
from ..schemas.messages import unknown_fields
from ..schemas.pinned_files import between_saves, stamp
from ..schemas.transactions import recover
from ..session.access import PathLike
from .checkpoints import latest_checkpoint
from .diagnosis import kind_of_file
from .formats import read_model_file
from .metadata import SAVED_MODEL_CHECKPOINT, SAVED_MODEL_FILES, Metadata, tag_list
from .model import Model
from .saved_gradients import annotate_gradients

if TYPE_CHECKING:
    from ..function.compiling import Options
    from ..session.plan.precision import Precision

_MAX_EXAMINED = 100


def load(
    path: PathLike,
    *,
    tags: str | Iterable[str] | None = None,
    config: Any = None,
    backend: str | Options = "auto",
    precision: str | Precision = "float32",
) -> Model:
    """Load a GraphDef, a MetaGraph with its checkpoint, or a SavedModel, binary or text.

    `path` is a file, a SavedModel's folder, a checkpoint's prefix or a folder of checkpoints.
    `tags` picks among a SavedModel's MetaGraphs; by default the only one, 'serve' or none.
    `config`, `backend` and `precision` are those of the Session that runs its functions.
    The model is a snapshot: what happens to its files later does not change its answers.
    """
    given, options = as_path(path), dict[str, Any]()
    if config is not None or backend != "auto" or precision != "float32":
        from ..session.plan.settings import Settings, as_config  # Inspecting needs no planner.

        options = {"config": as_config(config), "backend": backend, "precision": precision}
        Settings.of(options["config"], backend, True, precision)  # It refuses what is wrong.
    file, graph_def, metadata = between_saves(
        lambda: _read(given, tags), lambda: _version(given), given
    )
    try:
        annotate_gradients(metadata.proto)
        graph = load_graph(graph_def)
        if options:
            from ..session.plan.precision import as_precision, check_kept_names

            check_kept_names(as_precision(precision), graph)
        graph.own_files = metadata.snapshot or ()
        return Model(graph, metadata, options)
    except Error as error:
        raise error.within(f"cannot load {str(file)!r}") from None


def _version(path: Path) -> object:
    """What a save to a SavedModel changes both before and after it changes anything else."""
    folder = path.parent if path.name in SAVED_MODEL_FILES else path
    return [stamp(folder / name) for name in SAVED_MODEL_FILES]


def _read(path: Path, tags: str | Iterable[str] | None) -> tuple[Path, protos.GraphDef, Metadata]:
    with file_errors("load", path):
        recover(path.parent if path.name in SAVED_MODEL_FILES else path, SAVED_MODEL_FILES)
        file = _model_file(path)
    message = read_model_file(file)
    if isinstance(message, protos.GraphDef):
        return file, message, Metadata()
    try:
        if isinstance(message, protos.SavedModel):
            metadata = Metadata(_with_tags(message.meta_graphs, tags), file, SAVED_MODEL_CHECKPOINT)
            metadata.outer_fields = unknown_fields(message)
        else:
            metadata = Metadata(message, file, file.stem)
        metadata.take_snapshot()
    except Error as error:
        raise error.within(f"cannot load {str(file)!r}") from None
    return file, metadata.proto.graph_def, metadata


def _model_file(path: Path) -> Path:
    # Unlike `is_dir` in later versions of Python, `stat` tells why a path cannot be reached.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
    if path.is_dir():
        return _model_file_in(path)
    prefix = re.sub(f"({CHECKPOINT_SUFFIX})$", "", str(path))
    meta = Path(f"{prefix}.meta")
    if meta.is_file() and (prefix != str(path) or not path.exists()):
        return meta
    if path.exists():
        return path
    if Path(f"{prefix}.index").exists():
        raise NotFoundError(
            f"cannot load {str(path)!r}: the checkpoint has no {meta.name!r} to give its graph"
        )
    siblings = _names_in(path.parent) if path.parent.is_dir() else []
    raise NotFoundError(
        f"cannot load {str(path)!r}: there is no such file or folder",
        hint=did_you_mean(path.name, siblings),
    )


def _model_file_in(folder: Path) -> Path:
    for name in SAVED_MODEL_FILES:
        if (folder / name).is_file():
            return folder / name
    names = _names_in(folder)
    for name in names:
        if name.lower() in SAVED_MODEL_FILES and (folder / name).is_file():
            return folder / name
    if (latest := latest_checkpoint(folder)) and Path(f"{latest}.meta").is_file():
        return Path(f"{latest}.meta")
    raise NotFoundError(
        f"cannot load {str(folder)!r}: the folder has no saved_model.pb or saved_model.pbtxt",
        hint=_contents_described(folder, names),
    )


def _contents_described(folder: Path, names: list[str]) -> str:
    models = [
        name
        for name in names
        if name.lower().endswith((".pb", ".pbtxt", ".meta"))
        or any(os.path.isfile(folder / name / x) for x in SAVED_MODEL_FILES)  # noqa: PTH113
    ]
    if models:
        return f"Did you mean {' or '.join(map(repr, models[-3:]))} inside it?"
    files = [folder / name for name in names if (folder / name).is_file()]
    for file in sorted(files, key=lambda file: -file.stat().st_size)[:_MAX_EXAMINED]:
        if kind := kind_of_file(file):
            return f"It holds {file.name!r}, which is {kind.name}."
    return ""


def _names_in(folder: Path) -> list[str]:
    return sorted(child.name for child in folder.iterdir())


def _with_tags(
    meta_graphs: Sequence[protos.MetaGraphDef], tags: str | Iterable[str] | None
) -> protos.MetaGraphDef:
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    wanted = {"serve"} if tags is None else set(tag_list(tags))
    # The inference graph of a TensorFlow Hub module has no tags.
    for tag_set in (wanted, set()) if tags is None else (wanted,):
        for meta_graph in meta_graphs:
            if set(meta_graph.meta_info_def.tags) == tag_set:
                return meta_graph
    present = " and ".join(str(sorted(x.meta_info_def.tags)) for x in meta_graphs) or "none"
    raise NotFoundError(
        f"it has no MetaGraph with the tags {sorted(wanted)}", hint=f"Its tag sets: {present}."
    )
