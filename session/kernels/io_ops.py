"""Printing, files and the clock."""

from __future__ import annotations

import itertools
import logging
import sys
import time

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.basic import summary
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.arrays import boxed
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.files import file_errors, replacing
from ...schemas.shapes import SCALAR, Shape

_LOG_LEVELS = {
    "log(info)": logging.INFO,
    "log(warning)": logging.WARNING,
    "log(error)": logging.ERROR,
}
_FILE_SCHEME = "file://"


@shape_rule("Print")
def _print_shape(value: Fact, data: list[Fact]) -> Shape:
    return value.shape


@kernel("Print", effects=Effect.EXTERNAL)
def _print(
    value: Array, data: list[Array], *, site: Site, message: str, first_n: int, summarize: int
) -> Array:
    if first_n < 0 or next(site.runtime.state_of(site, itertools.count)) < first_n:
        _show(message + "".join(summary(item, summarize) for item in data) + "\n", "stderr")
    return value


@shape_rule("PrintV2", "ReadFile", "WriteFile", "Timestamp")
def _scalars(*strings: Fact) -> Shape:
    for string in strings:
        string.shape.with_rank(0, "a string")
    return SCALAR


@kernel("PrintV2", effects=Effect.EXTERNAL)
def _print_v2(text: Array, *, site: Site, output_stream: str, end: str) -> None:
    if output_stream.startswith(_FILE_SCHEME):
        path = site.runtime.files.for_writing(output_stream.removeprefix(_FILE_SCHEME))
        with file_errors("write", path), path.open("ab") as file:
            file.write(text.item() + end.encode(errors="surrogateescape"))
    elif output_stream in _LOG_LEVELS:
        line = text.item().decode(errors="replace")
        logging.getLogger("opweave").log(_LOG_LEVELS[output_stream], "%s", line)
    elif output_stream in ("stdout", "stderr"):
        _show(text.item().decode(errors="replace") + end, output_stream)
    else:
        known = ", ".join(["stdout", "stderr", *_LOG_LEVELS, f"{_FILE_SCHEME}PATH"])
        raise InvalidArgumentError(f"cannot print to {output_stream!r}, only to {known}")


def _show(text: str, stream_name: str) -> None:
    stream = getattr(sys, stream_name)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(
        text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream, flush=True
    )


@kernel("ReadFile", effects=Effect.READS_FILE)
def read_file(name: Array, *, site: Site) -> Array:
    return boxed(site.runtime.files.read_bytes(name.item()))


@kernel("WriteFile", effects=Effect.WRITES_FILE)
def _write_file(name: Array, contents: Array, *, site: Site) -> None:
    with replacing(site.runtime.files.for_writing(name.item())) as file:
        file.write(contents.item())


@kernel("Timestamp", effects=Effect.EXTERNAL)
def _timestamp() -> Array:
    return np.array(time.time())
