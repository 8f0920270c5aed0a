"""What the generated cases leave out of the ops that read and write strings."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.schemas import protos
from support.text_cases import strings

raw = ops.raw


def record(**features):
    example = protos.Example()
    for key, values in features.items():
        example.features.feature[key].int64_list.value.extend(values)
    return example.SerializeToString()


def parse(data, default):
    attrs = {"num_sparse": 0, "sparse_keys": [], "sparse_types": [], "dense_shapes": [[2]]}
    return raw.ParseSingleExample(strings(data), [default], dense_keys=["age"], **attrs)


def test_of_two_records_joined_the_later_feature_wins():
    (ages,) = parse(record(age=[1, 2]) + record(age=[3, 4]), np.int64([]))[3]
    assert np.asarray(ages).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("data", "offsets"),
    [(b"\xff\xfea\0b\0", [0, 4]), (b"\xfe\xff\0a\0b", [0, 4]), (b"\0a\0b", [0, 2])],
)
def test_a_byte_order_mark_settles_utf16(data, offsets):
    _, points, starts = raw.UnicodeDecodeWithOffsets(strings([data]), input_encoding="UTF-16")
    assert (np.asarray(points).tolist(), np.asarray(starts).tolist()) == ([97, 98], offsets)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda: raw.StringToNumber(strings([b"1", b"1_0"])), "cannot read '1_0' as float32"),
        (lambda: raw.StringToNumber(strings(b"9" * 5000), out_type="int64"), r"9'\.\.\. as int64"),
        (
            lambda: raw.StaticRegexFullMatch(strings(b"a"), pattern="(a"),
            r"pattern '\(a': missing \)",
        ),
        (
            lambda: raw.StaticRegexReplace(strings(b"a"), pattern="a", rewrite=r"\n"),
            "needs a digit",
        ),
        (lambda: raw.UnicodeDecode(strings([b"a"]), input_encoding="zlib"), "not a known encoding"),
        (lambda: raw.AsString(1, fill="%"), "one of printf's flags"),
        (lambda: raw.AsString(1, width=1 << 40), "characters wide"),
        (lambda: raw.DecodeCSV(strings(b"1,2"), [np.int32(0)]), "1 fields, but found 2 in '1,2'"),
        (
            lambda: parse(record(), np.int64([])),
            "no default for feature 'age', which record 0 lacks",
        ),
        (lambda: parse(record(age=[1]), np.int64([])), "2 values for feature 'age'.* has 1"),
        (lambda: parse(record(age=[1, 2]), np.float32([])), "needs a float_list for feature 'age'"),
        (lambda: parse(record(age=[1, 2])[:-1], np.int64([0, 0])), "cannot read record 0"),
    ],
)
def test_a_refusal_names_its_cause(apply, message):
    with pytest.raises(ow.Error, match=message) as refusal:
        apply()
    assert refusal.value.code != ow.Code.INTERNAL
