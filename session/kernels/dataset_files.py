"""Datasets that read files, which they open only as far as the Session allows."""

from __future__ import annotations

import functools
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import checked_kernel, shape_rule
from ...schemas import record_files
from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType
from ...schemas.errors import Error, InvalidArgumentError, NotFoundError
from ...schemas.files import as_path, file_errors
from ...schemas.limits import limits
from ...schemas.shapes import Shape
from .datasets import Cursor, Dataset, Element, cursor_over, dataset_op, positive

T = TypeVar("T")


def records_in(
    site: Site, name: bytes, compression: bytes, read: Callable[[BinaryIO], Iterator[T]]
) -> Iterator[T]:
    """What `read` finds in a file. Errors name the file."""
    with site.runtime.files.open(name) as file, file_errors("read", as_path(name)):
        try:
            yield from read(record_files.decompressed(file, compression))
        except Error as error:
            raise error.within(repr(os.fsdecode(name))) from None


def _names(filenames: Array) -> list[bytes]:
    Shape(filenames.shape).with_rank_at_most(1, "file names")
    return filenames.ravel().tolist()


def _from_files(
    site: Site, filenames: Array, compression: bytes, read: Callable[..., Iterator[bytes]]
) -> Dataset:
    """`read` takes a file's position in the list, and the file. A bad file is passed over."""
    record_files.check_compression(compression)
    names = _names(filenames)

    def start() -> Cursor:
        records = itertools.chain.from_iterable(
            records_in(site, name, compression, functools.partial(read, index))
            for index, name in enumerate(names)
        )
        return cursor_over(zip(map(boxed, records)))

    return Dataset(start)


def _not_negative(**values: int) -> None:
    for name, value in values.items():
        if value < 0:
            raise InvalidArgumentError(f"needs {name} of 0 or more, but got {value}")


@dataset_op("TextLineDataset", reads_files=True)
def _text_lines(site: Site, filenames: Array, compression_type: bytes, buffer_size: int) -> Dataset:
    _not_negative(buffer_size=buffer_size)
    return _from_files(site, filenames, compression_type, lambda _, x: record_files.lines(x))


@dataset_op("TFRecordDataset", "TFRecordDatasetV2", reads_files=True)
def _tf_records(
    site: Site, filenames: Array, compression_type: bytes, byte_offsets: Array | None = None
) -> Dataset:
    offsets = [0] * filenames.size if byte_offsets is None else byte_offsets.ravel().tolist()
    if len(offsets) != filenames.size:
        raise InvalidArgumentError(f"has {len(offsets)} offsets for {filenames.size} files")
    _not_negative(byte_offsets=min(offsets, default=0))

    def read(index: int, file: BinaryIO) -> Iterator[bytes]:
        return (data for _, data in record_files.tf_records(file, offsets[index]))

    return _from_files(site, filenames, compression_type, read)


@dataset_op("FixedLengthRecordDataset", "FixedLengthRecordDatasetV2", reads_files=True)
def _fixed_records(
    site: Site,
    filenames: Array,
    header_bytes: int,
    record_bytes: int,
    footer_bytes: int,
    buffer_size: int,
    compression_type: bytes = b"",
) -> Dataset:
    _not_negative(header_bytes=header_bytes, footer_bytes=footer_bytes, buffer_size=buffer_size)
    sizes = header_bytes, positive(record_bytes, "record_bytes"), footer_bytes

    def read(index: int, file: BinaryIO) -> Iterator[bytes]:
        return record_files.fixed_records(file, *sizes, is_exact=True)

    return _from_files(site, filenames, compression_type, read)


def _csv_records(file: BinaryIO, delimiter: bytes, has_quotes: bool) -> Iterator[bytes]:
    """Split at line breaks of any kind, except inside quoted fields."""
    text = io.TextIOWrapper(file, "latin-1", newline="")
    inside = rb'(?:[^"]|"")*+'
    fields = rb'(?:(?:"%b"|(?!"))[^%b]*+%b)*+' % (inside, *[re.escape(delimiter)] * 2)
    ends_in_quotes = re.compile(rb'%b"%b' % (fields, inside)).fullmatch
    record, is_open = bytearray(), False
    while line := text.readline(limits.tensor_bytes + 1).encode("latin-1"):
        record += line
        record_files.check_record_size(len(record))
        if has_quotes and b'"' in line:
            is_open = bool(ends_in_quotes(b'"' * is_open + line))
        if not is_open:
            yield bytes(record.rstrip(b"\r\n"))
            record.clear()
    if record:
        raise InvalidArgumentError("it ends inside a quoted field")


@dataset_op("CSVDataset", "CSVDatasetV2", "ExperimentalCSVDataset", reads_files=True)
def _csv(
    site: Site,
    filenames: Array,
    compression_type: bytes,
    header: bool,
    field_delim: bytes,
    use_quote_delim: bool,
    na_value: bytes,
    select_cols: Array,
    record_defaults: list[Array],
    output_types: tuple[DType, ...],
    exclude_cols: Array | None = None,
) -> Dataset:
    if len(field_delim) != 1:
        raise InvalidArgumentError(f"needs a delimiter of one byte, but got {field_delim!r}")
    columns: Sequence[int] = select_cols.ravel().tolist()
    if exclude_cols is not None and (excluded := set(exclude_cols.ravel().tolist())):
        if columns:
            raise InvalidArgumentError("takes select_cols or exclude_cols, but not both")
        _not_negative(exclude_cols=min(excluded))
        others = itertools.filterfalse(excluded.__contains__, itertools.count())
        columns = list(itertools.islice(others, len(output_types)))
    attrs: dict[str, Any] = {"OUT_TYPE": output_types, "select_cols": tuple(columns)}
    decode = checked_kernel(
        "DecodeCSV",
        **attrs,
        field_delim=field_delim.decode(errors="surrogateescape"),
        use_quote_delim=use_quote_delim,
        na_value=na_value.decode(errors="surrogateescape"),
    )
    decode_quoted = checked_kernel("DecodeCSV", **attrs)

    def read(index: int, file: BinaryIO) -> Iterator[bytes]:
        records = _csv_records(file, field_delim, use_quote_delim)
        if header and next(records, None) is None:
            raise InvalidArgumentError("it has no header")
        return records

    def parse(record: Element) -> Element:
        if record[0].item():
            return decode(*record, *record_defaults)
        return decode_quoted(boxed(b'""'), *record_defaults)  # An empty line is one empty field.

    records = _from_files(site, filenames, compression_type, read)

    def start() -> Cursor:
        pull = records.start()
        return lambda: None if (record := pull()) is None else parse(record)

    return Dataset(start)


@shape_rule("MatchingFiles")
def _matches_shape(pattern: Fact) -> Shape:
    pattern.shape.with_rank_at_most(1, "patterns")
    return Shape([None])


@kernel("MatchingFiles", effects=Effect.READS_FILE)
def _matching_files(patterns: Array, *, site: Site) -> Array:
    names = [name for x in patterns.flat for name in site.runtime.files.matching(x)]
    return np.array(sorted(names), object)


@dataset_op("MatchingFilesDataset", "ExperimentalMatchingFilesDataset", reads_files=True)
def _matching_files_dataset(site: Site, patterns: Array) -> Dataset:
    def elements() -> Iterator[Element]:
        names = [name for x in patterns.flat for name in site.runtime.files.matching(x)]
        if not names:
            raise NotFoundError(f"no file matches {list(map(os.fsdecode, patterns.flat))}")
        yield from zip(map(boxed, names))

    return Dataset(lambda: cursor_over(elements()))
