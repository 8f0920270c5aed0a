import struct

import cramjam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave.schemas.sorted_table import MAGIC, extend_crc, masked, read_table, write_table
from opweave.schemas.varints import varint


def table_around(stored, compression=0, times=1):
    """A table of one block with a valid checksum, which its index lists `times` times."""

    def sealed(block, kind):
        return (
            block + bytes([kind]) + struct.pack("<I", masked(extend_crc(0, block + bytes([kind]))))
        )

    data, handle = sealed(stored, compression), varint(0) + varint(len(stored))
    index = (b"\0\1" + varint(len(handle)) + b"z" + handle) * times + struct.pack("<II", 0, 1)
    footer = b"\0\0" + varint(len(data)) + varint(len(index))
    return data + sealed(index, 0) + footer.ljust(40, b"\0") + MAGIC


BLOCK = b"\0\2\1abX" + b"\1\1\2cYZ" + struct.pack("<II", 0, 1)


def test_the_checksum_is_crc32c():
    assert extend_crc(0, b"123456789") == 0xE3069283
    assert extend_crc(extend_crc(0, b"1234"), b"56789") == 0xE3069283


def test_keys_share_prefixes():
    assert read_table(table_around(BLOCK)) == {b"ab": b"X", b"ac": b"YZ"}


def test_reads_snappy_blocks():
    compressed = bytes(cramjam.snappy.compress_raw(BLOCK))
    assert read_table(table_around(compressed, 1)) == {b"ab": b"X", b"ac": b"YZ"}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dictionaries(st.binary(max_size=6), st.binary(max_size=20), max_size=40))
def test_round_trip(table):
    assert read_table(write_table(table)) == table


def test_round_trip_over_many_blocks():
    table = {b"layer/%05d" % n: bytes(300) for n in range(3000)}
    assert read_table(write_table(table)) == table


def test_no_damage_goes_unnoticed():
    table = {b"": b"header", b"a": b"1", b"ab": b"22"}
    data = write_table(table)
    for at in range(len(data)):
        with pytest.raises(ow.DataLossError):
            read_table(data[:at])
        try:
            assert read_table(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]) == table
        except ow.DataLossError:
            continue


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.binary(max_size=24), st.binary(min_size=1, max_size=1), st.integers(0, 2))
def test_any_block_with_a_valid_checksum_is_read_or_refused(start, count, compression):
    try:
        table = read_table(table_around(start + count + b"\0\0\0", compression))
    except ow.Error:
        return
    assert isinstance(table, dict)


def test_a_block_cannot_claim_gigabytes():
    with pytest.raises(ow.ResourceExhaustedError, match="decompressed_bytes"):
        read_table(table_around(varint(3 << 30) + b"\0", 1))


def test_listing_a_block_again_counts_against_the_limit(monkeypatch):
    monkeypatch.setattr(ow.limits, "decompressed_bytes", 1000)
    with pytest.raises(ow.ResourceExhaustedError):
        read_table(table_around(BLOCK, times=500))
