"""The public functions on nested containers."""

import collections

import pytest

import opweave as ow

Point = collections.namedtuple("Point", "x y")
VALUES = [1, "text", None, [], {"b": [1, (2, 3)], "a": Point(4, {"z": 5})}, ([1], [[2]])]


def test_leaves_come_by_sorted_key_and_containers_keep_their_order():
    value = VALUES[4]
    assert ow.nest.flatten(value) == [4, 5, 1, 2, 3]
    packed = ow.nest.pack_sequence_as(value, "vwxyz")
    assert list(packed.items()) == [("b", ["x", ("y", "z")]), ("a", Point("v", {"z": "w"}))]
    assert ow.nest.map_structure(divmod, {"a": 7, "b": 9}, {"b": 2, "a": 3}) == {
        "a": (2, 1),
        "b": (4, 1),
    }


def test_a_tensor_array_is_a_leaf():
    array = ow.TensorArray("int32")
    assert ow.nest.flatten([array]) == [array]
    assert not ow.nest.is_nested(array)


def test_other_structures_are_refused():
    assert ow.nest.map_structure(max, [1], (2,), check_types=False) == [2]
    for a, b in [([1], (1,)), ([1], [1, 2]), ({"a": 1}, {"b": 1}), (1, [1])]:
        with pytest.raises(ow.InvalidArgumentError, match="does not nest like"):
            ow.nest.map_structure(max, a, b)
    with pytest.raises(ValueError, match="has 2 leaves, but 1 were given"):
        ow.nest.pack_sequence_as([0, 0], [1])


@pytest.mark.tensorflow
@pytest.mark.parametrize("value", VALUES)
def test_tensorflow_agrees(value):
    import tensorflow as tf

    def answers(nest):
        return nest.is_nested(value), nest.flatten(value), repr(nest.map_structure(str, value))

    assert answers(ow.nest) == answers(tf.nest)
