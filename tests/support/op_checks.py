"""Run a generated case in each of opweave's ways, and hold it to TensorFlow's answer.

An answer is a list of arrays, or None where TensorFlow refuses the inputs.
"""

import functools
import gzip
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave.schemas import protos
from opweave.schemas.attrs import decode_attr, encode_attr
from opweave.schemas.tensors import Literal

RECORDED_SEEDS = range(6)
_ANSWERS = Path(__file__).parents[1] / "opdefs" / "answers"
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}

# How much of its inputs a graph knows while it is built.
KNOWLEDGE = {
    "nothing": lambda x, index: ow.ops.placeholder(x.dtype, None),
    "some sizes": lambda x, index: ow.ops.placeholder(
        x.dtype, [None if (axis + index) % 2 == 0 else n for axis, n in enumerate(x.shape)]
    ),
    "shapes": lambda x, index: ow.ops.placeholder(x.dtype, x.shape),
    "values": lambda x, index: ow.ops.constant(x),
}


class Built:
    """A case as a graph, with its stateful ops chained in program order."""

    def __init__(self, case, knowledge):
        with ow.Graph().as_default() as self.graph:
            inputs = [KNOWLEDGE[knowledge](x, index) for index, x in enumerate(case.inputs)]
            self.outputs = flat(case.program(*inputs))
        pairs = zip(inputs, case.inputs, strict=True)
        self.feeds = {} if knowledge == "values" else {x.name: np.asarray(v) for x, v in pairs}
        self.targets = []
        for op in self.graph:
            if op.op_def.is_stateful or any(x.dtype.is_ref for x in op.inputs):
                op.set_control_inputs([*op.control_inputs, *self.targets])
                self.targets = [op]
        self.has_refs = any(x.dtype.is_ref for op in self.graph for x in op.outputs)

    def run(self, **options):
        with ow.Session(self.graph, **options) as session:
            return session.run([self.outputs, self.targets], self.feeds)[0]


def flat(results):
    if isinstance(results, list | tuple):
        return [tensor for item in results for tensor in flat(item)]
    return [results]


def assert_same(actual, expected, tolerance=None):
    actual = np.asarray(actual, object if isinstance(actual, bytes) else None)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    dtype = ow.as_dtype(expected.dtype)
    if not (dtype.is_floating or dtype.is_complex):
        np.testing.assert_array_equal(actual, expected)
        return
    if tolerance != 0:
        tolerance = max(tolerance or 0, _TOLERANCES.get(dtype.name, 1e-10))
    actual, expected = (
        x.astype(np.complex128 if dtype.is_complex else float) for x in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    if tolerance == 0:
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(actual.real[zeros]), np.signbit(expected.real[zeros])
        )


def check_case(case, answer, **options):
    """Eagerly, and in graphs that know more and more of the inputs."""
    ways = [functools.partial(_run_in_graph, case, knowledge, options) for knowledge in KNOWLEDGE]
    if not options and not Built(case, "nothing").has_refs:
        ways.append(functools.partial(_run_eagerly, case))
    for way in ways:
        if answer is None:
            with pytest.raises(ow.Error) as refusal:
                way()
            assert refusal.value.code != ow.Code.INTERNAL, refusal.value
        else:
            for actual, expected in zip(way(), answer, strict=True):
                assert_same(actual, expected, case.tolerance)


def _run_eagerly(case):
    with ow.Context() as context, context.as_default():
        return [np.asarray(tensor) for tensor in flat(case.program(*case.inputs))]


def _run_in_graph(case, knowledge, options):
    built = Built(case, knowledge)
    results = built.run(**{"backend": "numpy", "optimize": knowledge != "nothing", **options})
    for tensor, result in zip(built.outputs, results, strict=True):
        assert tensor.shape.is_compatible_with(np.shape(result)), f"inferred {tensor}"
    return results


@functools.cache
def recorded_answers(family):
    path = _ANSWERS / f"{family}.binpb.gz"
    stored = protos.NameAttrList.FromString(gzip.decompress(path.read_bytes())).attr
    answers = {key: decode_attr(value) for key, value in stored.items()}
    return {k: None if v is None else [x.array for x in v] for k, v in answers.items()}


def record_answers(family, answers):
    stored = protos.NameAttrList(name=family)
    for key, answer in answers.items():
        encode_attr(None if answer is None else tuple(map(Literal.of, answer)), stored.attr[key])
    data = gzip.compress(stored.SerializeToString(deterministic=True), mtime=0)
    (_ANSWERS / f"{family}.binpb.gz").write_bytes(data)
