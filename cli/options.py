"""The arguments that several subcommands share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..models.loading import load
from ..models.model import Model
from ..schemas.errors import AlreadyExistsError, InvalidArgumentError
from ..session.plan.precision import Precision


def option(*names: str, metavar: str | None = None, text: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The model's file or folder.", show_default=False)
]
Out = Annotated[
    Path,
    option("--out", "-o", metavar="OUT", text="A .pb or .pbtxt file, or a SavedModel's folder."),
]
Force = Annotated[bool, option("--force", "-f", text="Allow OUT to overwrite an input.")]
AsJson = Annotated[bool, option("--json", text="Print JSON.")]
Tags = Annotated[str | None, option("--tags", metavar="A,B", text="Which MetaGraph to load.")]
SignatureName = Annotated[
    str | None,
    option(
        "--signature", "--function", "-s", metavar="NAME", text="A signature or saved function."
    ),
]
Inputs = Annotated[
    list[str] | None, option("--inputs", metavar="A,B", text="The tensors at which to start.")
]
Outputs = Annotated[
    list[str] | None,
    option("--outputs", metavar="A,B", text="Tensors or keys. By default, those `inspect` lists."),
]
Feeds = Annotated[
    list[str] | None,
    option(
        "--feed",
        metavar="NAME=VALUE",
        text="JSON, or a .npy, JSON, image or TFRecord file. A .npz file alone gives several.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    option("--shape", metavar="NAME=1,28,28", text="The shape of an input's random value."),
]
PrecisionName = Annotated[
    str | None,
    option("--precision", metavar="TYPE", text="bfloat16 or int8: round the operands of products."),
]
KeepFloat32 = Annotated[
    list[str] | None,
    option("--keep-float32", metavar="A,B", text="Nodes or scopes that --precision leaves alone."),
]
Seed = Annotated[int, typer.Option(min=0, help="The seed for the inputs that are not fed.")]


def names(values: Iterable[str] | None) -> list[str]:
    """Those of an option that may be repeated, and may hold several."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def precision_of(name: str | None, kept: Iterable[str] | None) -> Precision:
    if kept and name is None:
        raise InvalidArgumentError("--keep-float32 needs --precision")
    return Precision("float32" if name is None else name, names(kept))


def loaded(path: Path, tags: str | None) -> Model:
    return load(path, tags=None if tags is None else names([tags]))


def protect(out: Path, force: bool, model: Model, *given: Path) -> None:
    """Refuse to write over a file that was read, or over a folder that holds one."""
    read = [*given, *filter(None, [model.metadata.file]), *(model.graph.own_files or ())]
    target = Path(os.path.realpath(out))
    for path in () if force or not os.path.exists(target) else read:  # noqa: PTH110
        source = Path(os.path.realpath(path))
        is_saved_over = target == source.parent and source.name.startswith("saved_model.")
        if (
            target == source
            or is_saved_over
            or (source.name == "assets" and source in target.parents)
        ):
            raise AlreadyExistsError(
                f"writing {str(out)!r} would overwrite the input {str(path)!r}",
                hint="Choose another name, or pass --force.",
            )
