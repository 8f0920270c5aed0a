import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave.graph.ops import raw
from opweave.opdefs.trie import Trie

FLOAT = {"element_dtype": "float32"}


def stack(handle, shape=()):
    return np.asarray(raw.TensorListStack(handle, np.int32(shape), **FLOAT)).tolist()


def list_of(*values):
    return raw.TensorListFromTensor(np.float32(values), np.int32(-1))


def test_every_version_of_a_trie_keeps_its_items():
    random = np.random.default_rng(0)
    versions = [(Trie.of(range(1100)), dict(enumerate(range(1100)))), (Trie(), {})]
    for step in range(200):
        trie, model = versions[random.integers(len(versions))]
        index = int(random.integers(1 << random.integers(1, 31)))
        versions.append((trie.with_item(index, step), model | {index: step}))
    for trie, model in versions:
        assert trie.items() == sorted(model.items())
        assert [trie.get(i) for i in (0, 33, 1099, 1 << 30)] == list(
            map(model.get, (0, 33, 1099, 1 << 30))
        )


def test_setting_an_item_does_not_copy_the_list():
    trie = Trie.of(range(200_000))
    tracemalloc.start()
    changed = trie.with_item(123_456, -1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (changed.get(123_456), trie.get(123_456)) == (-1, 123_456)
    assert peak < 20_000


def test_a_huge_reserved_list_takes_no_room():
    handle = raw.TensorListReserve(np.int32([]), 2**31 - 1, **FLOAT)
    handle = raw.TensorListSetItem(handle, 2**31 - 2, 5.0)
    chosen = raw.TensorListGather(handle, [2**31 - 2, 7], np.int32([]), **FLOAT)
    assert np.asarray(chosen).tolist() == [5, 0]


def test_an_index_to_read_may_be_a_vector_of_one():
    assert np.asarray(raw.TensorListGetItem(list_of(1, 2), [1], -1, **FLOAT)).tolist() == 2


@pytest.mark.parametrize(("given", "expected"), [([], [1, 1, 1]), ([2, 0, 2], [2, 0, 1])])
def test_given_lengths_decide_those_of_unset_elements(given, expected):
    handle = raw.TensorListSetItem(raw.TensorListReserve(-1, 3, **FLOAT), 2, [5.0])
    lengths = raw.TensorListConcatV2(handle, -1, np.int64(given), **FLOAT).lengths
    assert np.asarray(lengths).tolist() == expected


def test_lists_add_up_with_unset_elements_as_zeros():
    sparse = raw.TensorListSetItem(raw.TensorListReserve(-1, 3, **FLOAT), 1, 10.0)
    assert stack(raw.AddN([sparse, list_of(1, 2, 3), sparse])) == [1, 22, 3]
    assert stack(raw.ZerosLike(list_of(1, 2))) == [0, 0]
    with pytest.raises(ow.ShapeError, match="lists of 3 and 2 elements"):
        raw.AddN([sparse, list_of(1, 2)])


def test_lists_of_lists_add_up():
    nested = {"element_dtype": "variant"}
    blank = raw.TensorListReserve(np.int32([]), 1, **nested)
    outer = raw.TensorListSetItem(blank, 0, list_of(1, 2))
    total = raw.AddN([outer, raw.ZerosLike(outer), blank, outer])
    inner, unset = (raw.TensorListGetItem(x, 0, np.int32([]), **nested) for x in (total, blank))
    assert stack(raw.AddN([raw.ZerosLike(unset), inner, unset])) == [2, 4]


def test_optionals_add_up():
    some = raw.OptionalFromValue([np.float32([1, 2])])
    total = raw.AddN([some, raw.ZerosLike(some), some])
    (value,) = raw.OptionalGetValue(total, output_types=["float32"], output_shapes=[[2]])
    assert np.asarray(value).tolist() == [2, 4]
    with pytest.raises(ow.InvalidArgumentError, match="no value"):
        raw.AddN([some, raw.OptionalNone()])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: raw.TensorListGetItem(x, -1, -1, **FLOAT), "index -1 is out of range"),
        (lambda x: raw.TensorListSetItem(x, -1, 0.0), "index -1 is out of range"),
        (lambda x: raw.TensorListGather(x, [-1], -1, **FLOAT), "index -1 is out of range"),
        (lambda x: raw.TensorListPushBack(x, 1), "holds float32, not int32"),
        (lambda x: raw.OptionalHasValue(x), "OptionalValue, but got a TensorList"),
    ],
)
def test_misuse_of_a_list_is_named(use, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        use(list_of(1, 2))
