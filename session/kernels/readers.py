"""TensorFlow 1's readers, which take file names from a queue and give their records."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas import dtypes, protos, record_files
from ...schemas.arrays import boxed
from ...schemas.attrs import attr_bytes
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ...schemas.shapes import SCALAR, Shape
from .dataset_files import records_in
from .handles import PAIR, Handle, behind, handle_of, locked, shared
from .queues import Queue

Numbered = Iterator[tuple[int, bytes]]


def _lines(file: BinaryIO, attrs: dict[str, Any]) -> Numbered:
    return itertools.islice(
        enumerate(record_files.lines(file), 1), attrs["skip_header_lines"], None
    )


def _fixed(file: BinaryIO, attrs: dict[str, Any]) -> Numbered:
    sizes = attrs["header_bytes"], attrs["record_bytes"], attrs["footer_bytes"]
    return enumerate(record_files.fixed_records(file, *sizes, hop=attrs["hop_bytes"]))


_FORMATS: dict[str, Callable[[BinaryIO, dict[str, Any]], Numbered] | None] = {
    "TextLineReader": _lines,
    "FixedLengthRecordReader": _fixed,
    "TFRecordReader": lambda file, attrs: record_files.tf_records(file),
    "WholeFileReader": None,
    "IdentityReader": None,
}
"""How each finds its records, and the numbers in their keys. None makes one record of a name."""


class Reader:
    def __init__(self, site: Site) -> None:
        self._kind, self._attrs = site.binding.spec.name.removesuffix("V2"), site.binding.attrs
        self.format = _FORMATS[self._kind]
        attrs = self._attrs
        self._compression = attr_bytes(attrs.get("compression_type") or attrs.get("encoding", ""))
        record_files.check_compression(self._compression)
        for name, value in attrs.items():
            if name.endswith(("_bytes", "_lines")) and value < (name == "record_bytes"):
                raise InvalidArgumentError(f"cannot read with {name} of {value}")
        self.lock = Lock()
        self.reset()

    def reset(self) -> None:
        self.records_produced = self.files_completed = 0
        self._records: Iterator[tuple[bytes, bytes]] | None = None

    def read(self, queue: Queue, count: int, site: Site) -> list[tuple[bytes, bytes]]:
        """Up to `count` keys and values, all from one file."""
        found: list[tuple[bytes, bytes]] = []
        with locked(self.lock, site):
            while count and not found:
                site.runtime.check_running()
                if self._records is None:
                    queue.check_types([dtypes.string])
                    self._records = self._open(queue.dequeue(1, 1, site)[0][0].item(), site)
                found += itertools.islice(self._records, count)
                if len(found) < count or not self.format:
                    self._records, self.files_completed = None, self.files_completed + 1
            self.records_produced += len(found)
        return found

    def _open(self, name: bytes, site: Site) -> Iterator[tuple[bytes, bytes]]:
        if find := self.format:
            records = records_in(site, name, self._compression, lambda x: find(x, self._attrs))
            return ((b"%b:%d" % (name, number), value) for number, value in records)
        is_file = self._kind == "WholeFileReader"
        return iter([(name, site.runtime.files.read_bytes(name) if is_file else name)])


def _versions(*names: str) -> list[str]:
    return [f"{name}{version}" for name in names for version in ("", "V2")]


shape_rule(*_FORMATS)(lambda: PAIR)
shape_rule(*(f"{name}V2" for name in _FORMATS))(lambda: SCALAR)


@kernel(*_versions(*_FORMATS), effects=Effect.CREATES_RESOURCE | Effect.READS_FILE)
def _reader(*, site: Site) -> Any:
    return handle_of(shared(site, Reader, functools.partial(Reader, site)), site, is_pair=False)


@shape_rule(*_versions("ReaderRead"))
def _record_shapes(reader: Fact, queue: Fact) -> tuple[Shape, Shape]:
    return SCALAR, SCALAR


@kernel(*_versions("ReaderRead"), effects=Effect.WRITES_RESOURCE | Effect.READS_FILE)
def _read(reader: Handle, queue: Handle, *, site: Site) -> list[Array]:
    return list(map(boxed, behind(reader, Reader).read(behind(queue, Queue), 1, site)[0]))


@shape_rule(*_versions("ReaderReadUpTo"))
def _records_shapes(reader: Fact, queue: Fact, count: Fact) -> list[Shape]:
    if (count.scalar("a count") or 0) < 0:
        raise InvalidArgumentError(f"cannot read {count.value} records")
    return [Shape([None])] * 2


@kernel(*_versions("ReaderReadUpTo"), effects=Effect.WRITES_RESOURCE | Effect.READS_FILE)
def _read_up_to(reader: Handle, queue: Handle, count: Array, *, site: Site) -> list[Array]:
    found = behind(reader, Reader).read(behind(queue, Queue), int(count), site)
    return [np.array([record[part] for record in found], object) for part in (0, 1)]


@shape_rule(*_versions("ReaderNumRecordsProduced", "ReaderNumWorkUnitsCompleted", "ReaderReset"))
@shape_rule(*_versions("ReaderSerializeState", "ReaderRestoreState"))
def _scalar(reader: Fact, state: Fact | None = None) -> Shape:
    return state.shape.with_rank(0, "a state") if state else SCALAR


@kernel(*_versions("ReaderNumRecordsProduced"), effects=Effect.READS_RESOURCE)
def _records_produced(reader: Handle) -> Array:
    return np.array(behind(reader, Reader).records_produced, np.int64)


@kernel(*_versions("ReaderNumWorkUnitsCompleted"), effects=Effect.READS_RESOURCE)
def _files_completed(reader: Handle) -> Array:
    return np.array(behind(reader, Reader).files_completed, np.int64)


@kernel(*_versions("ReaderReset"), effects=Effect.WRITES_RESOURCE)
def _reset(handle: Handle, *, site: Site) -> None:
    reader = behind(handle, Reader)
    with locked(reader.lock, site):
        reader.reset()


def _with_simple_state(handle: Handle) -> Reader:
    if (reader := behind(handle, Reader)).format:
        raise UnimplementedError("only a WholeFileReader or an IdentityReader has a state to save")
    return reader


@kernel(*_versions("ReaderSerializeState"), effects=Effect.READS_RESOURCE)
def _serialize(handle: Handle) -> Array:
    reader = _with_simple_state(handle)
    files, records = reader.files_completed, reader.records_produced
    state = protos.ReaderBaseState(
        work_started=files, work_finished=files, num_records_produced=records
    )
    return boxed(state.SerializeToString())


@kernel(*_versions("ReaderRestoreState"), effects=Effect.WRITES_RESOURCE)
def _restore(handle: Handle, data: Array) -> None:
    reader = _with_simple_state(handle)
    try:
        state = protos.ReaderBaseState.FromString(data.item())
    except DecodeError:
        raise InvalidArgumentError("cannot read the state of a reader from its input") from None
    if (
        state.work_started != state.work_finished
        or min(state.work_started, state.num_records_produced) < 0
    ):
        raise InvalidArgumentError("the counts in the reader's state are inconsistent")
    reader.files_completed, reader.records_produced = (
        state.work_finished,
        state.num_records_produced,
    )
