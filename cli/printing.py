"""Terminal output.

Data goes to stdout, and everything else to stderr. Text from a file is only ever text.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import typer

from ..schemas.errors import printable

FOUND_SOMETHING = 1
USAGE_ERROR = 2


def say(line: str = "", **style: Any) -> None:
    typer.secho(printable(line), **style)


def note(line: str) -> None:
    typer.echo(printable(line), err=True)


def complain(message: str, label: str = "error") -> None:
    color = "red" if label == "error" else "yellow"
    text = "\n".join(map(printable, message.split("\n")))
    typer.echo(f"{typer.style(f'{label}:', fg=color, bold=True)} {text}", err=True)


def table(rows: Iterable[Sequence[object]], title: str = "", right: Sequence[int] = ()) -> None:
    """Print aligned columns. Names are never cut short or wrapped, so that they can be copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    if title and cells:
        say()
        say(title, bold=True)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [(x.rjust if i in right else x.ljust)(widths[i]) for i, x in enumerate(row)]
        say(("  " * bool(title) + "  ".join(padded)).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    units = ("bytes", "kB", "MB", "GB", "TB")
    power = min(int(math.log10(max(count, 1))) // 3, len(units) - 1)
    return f"{count / 1000**power:.{min(power, 1)}f} {units[power]}"


def as_json(value: Any) -> str:
    return json.dumps(_jsonable(value), allow_nan=False)


def print_json(value: Any) -> None:
    typer.echo(as_json(value))


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _jsonable(value.tolist())
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # JSON has no such numbers, so they go as strings.
    return value if value is None or isinstance(value, str | int | float) else repr(value)
