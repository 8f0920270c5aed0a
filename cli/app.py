"""The command's entry point, and its handling of errors."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.limits import limits
from . import changing, looking
from .printing import USAGE_ERROR, complain

app = typer.Typer(
    name="opweave",
    help="Inspect, run, check, optimize, convert, compare and draw TensorFlow models.",
    epilog="MODEL is a GraphDef, a MetaGraph or checkpoint, or a SavedModel, binary or text. "
    "The exit status is 0 if all is well, 1 for problems or differences found, and 2 for an error. "
    "For examples: opweave COMMAND --help",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"opweave {sys.modules[__name__.partition('.')[0]].__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="Change one of opweave.limits, such as tensor_bytes."),
    ] = None,
) -> None:
    """Only these come before a subcommand."""
    _guarded(_set_limits)(items=limit or ())


def _set_limits(items: Iterable[str]) -> None:
    for item in items:
        name, _, number = item.partition("=")
        if not re.fullmatch(r"[0-9][0-9_,]{0,40}", number):
            raise InvalidArgumentError(
                f"--limit needs something like call_depth=5000, not {item!r}"
            )
        setattr(limits, name, int(re.sub("[_,]", "", number)))


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Error as error:
            complain(str(error))
            sys.exit(USAGE_ERROR)
        except MemoryError:
            complain("there is not enough memory")
            sys.exit(USAGE_ERROR)

    return guarded


def _register(command: Callable[..., None]) -> None:
    """Register a subcommand.

    The lines of its docstring that start with the command's name are its examples.
    """
    lines = (inspect.getdoc(command) or "").splitlines()
    examples = [line for line in lines if line.startswith("opweave ")]
    text = "\n".join(line for line in lines if line not in examples).strip()
    text = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    app.command(help=text, epilog="\n\n".join(["Examples:", *examples]))(_guarded(command))


for _command in (
    looking.inspect,
    looking.run,
    changing.check,
    changing.optimize,
    changing.freeze,
    changing.convert,
    looking.diff,
    looking.draw,
):
    _register(_command)


def main() -> None:
    match sys.argv[1:]:
        # Setting up typer's parser takes longer than inspecting most models.
        case ["inspect", path] if not path.startswith("-"):
            with contextlib.suppress(BrokenPipeError):
                _guarded(looking.inspect)(path=Path(path))
        case _:
            app(prog_name="opweave")
