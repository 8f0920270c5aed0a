"""Find the files of a model, and load it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...graph.tolerant_import import load_graph
from ...schemas import protos
from ...schemas.errors import Error, NotFoundError, did_you_mean
from ...schemas.files import as_path, file_errors
from ..access import PathLike
from .formats import decode_text, parse_text, read_model_file
from .model import Model

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_SUFFIX = r"\.(index|data-\d{5}-of-\d{5})$"


def load(path: PathLike, *, tags: str | Iterable[str] | None = None) -> Model:
    """Load a GraphDef, a MetaGraph with its checkpoint, or a SavedModel, binary or text.

    `path` is a file, a SavedModel's folder, a checkpoint's prefix or a folder of checkpoints.
    `tags` picks among a SavedModel's MetaGraphs; by default the only one, or else 'serve'.
    """
    given = as_path(path)
    with file_errors("load", given):
        file = _model_file(given)
    message = read_model_file(file)
    try:
        if isinstance(message, protos.GraphDef):
            return Model(load_graph(message))
        folder = file.parent.absolute()
        if isinstance(message, protos.SavedModel):
            meta_graph = _with_tags(message.meta_graphs, tags)
            checkpoint = folder / "variables" / "variables"
        else:
            meta_graph, checkpoint = message, folder / file.stem
        return Model(load_graph(meta_graph.graph_def), meta_graph, checkpoint, folder / "assets")
    except Error as error:
        raise error.within(f"cannot load {str(file)!r}") from None


def _model_file(path: Path) -> Path:
    if path.is_dir():
        return _model_file_in(path)
    prefix = re.sub(_CHECKPOINT_SUFFIX, "", str(path))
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
    for name in _SAVED_MODEL_FILES:
        if (folder / name).is_file():
            return folder / name
    if latest := _latest_meta_graph(folder):
        return latest
    models = [
        name
        for name in _names_in(folder)
        if name.lower().endswith((".pb", ".pbtxt", ".meta"))
        or any(os.path.isfile(folder / name / x) for x in _SAVED_MODEL_FILES)  # noqa: PTH113
    ]
    raise NotFoundError(
        f"cannot load {str(folder)!r}: the folder has no saved_model.pb or saved_model.pbtxt",
        hint=f"Did you mean {' or '.join(map(repr, models[-3:]))} inside it?" if models else "",
    )


def _latest_meta_graph(folder: Path) -> Path | None:
    """A training run names its newest checkpoint in a file, often by a path on another machine."""
    try:
        text = decode_text((folder / "checkpoint").read_bytes())
        prefix = parse_text(text, protos.CheckpointState()).model_checkpoint_path
    except (OSError, Error):
        return None
    meta = folder / (re.split(r"[/\\]", prefix)[-1] + ".meta")
    return meta if meta.is_file() else None


def _names_in(folder: Path) -> list[str]:
    return sorted(child.name for child in folder.iterdir())


def _with_tags(
    meta_graphs: Sequence[protos.MetaGraphDef], tags: str | Iterable[str] | None
) -> protos.MetaGraphDef:
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    wanted = {"serve"} if tags is None else {tags} if isinstance(tags, str) else set(tags)
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == wanted:
            return meta_graph
    present = " and ".join(str(sorted(x.meta_info_def.tags)) for x in meta_graphs) or "none"
    raise NotFoundError(
        f"it has no MetaGraph with the tags {sorted(wanted)}", hint=f"Its tag sets: {present}."
    )
