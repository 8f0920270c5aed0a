"""The namespace's dtypes, devices and writable copies, and libraries that use it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from einops import array_api as einops

import opweave as ow
from opweave import array_api as xp
from opweave import ops
from support.graphs import refused
from support.traced_calls import assert_same

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_tensors_and_variables_give_the_namespace():
    for x in (ops.constant(1), ow.Variable(1.0)):
        assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match="no known version"):
        x.__array_namespace__(api_version="2019.01")


def test_dtypes_promote_within_their_kind():
    assert xp.result_type(xp.int8, xp.uint8) is xp.int16
    assert xp.result_type(xp.ones(1, dtype=xp.float64), 1j) is xp.complex128
    assert xp.result_type(xp.uint8, 1) is xp.uint8
    assert xp.can_cast(xp.float32, xp.complex64) and not xp.can_cast(xp.int32, xp.float64)
    assert xp.isdtype(xp.uint8, ("bool", "integral")) and not xp.isdtype(xp.bool, "numeric")
    assert (xp.finfo(xp.complex64).eps, xp.iinfo(xp.ones(1, dtype=xp.int8)).min) == (2**-23, -128)
    for pair in ((xp.int32, xp.float32), (xp.int64, xp.uint64)):
        with refused("no common dtype", "astype"):
            xp.result_type(*pair)


def test_logarithms_of_exact_powers_are_whole():
    for function, base in ((xp.log2, 2.0), (xp.log10, 10.0)):
        assert function(base ** np.arange(23.0)).numpy().tolist() == list(range(23))
    assert float(ow.grad(xp.log2)(8.0)) == pytest.approx(1 / (8 * np.log(2)))


def test_arrays_go_to_their_device_and_stay_there():
    with ow.Context(cpus=2).as_default():
        info = xp.__array_namespace_info__()
        first, second = info.devices()
        x = xp.ones(2, device=second)
        assert info.default_device() == first == x.to_device(first).device
        assert xp.zeros_like(x).device == x.device == second
    assert list(info.dtypes(kind="complex floating")) == ["complex64", "complex128"]


def test_unknown_sizes(graph):
    x = ops.placeholder("float32", [None, 4])
    assert (x.size, x.T.shape, x.device) == (None, [4, None], "")
    assert xp.reshape(x, (x.shape[0], 2, 2)).shape == [None, 2, 2]
    assert xp.zeros((ops.shape(x)[0], 2)).shape == [None, 2]
    assert xp.broadcast_shapes(x.shape, (2, 1, 1)) == (2, None, 4)
    with refused("not known while tracing", "ops.shape"):
        xp.zeros(x.shape)


def assigned(x):
    library = x.__array_namespace__()
    y, z = library.asarray(x, copy=True), library.empty_like(x)
    y[x > 20] = 0
    y[:, 1] += x[:, 0]
    y[[0, 1], [2, 0]] = x[0, 0]
    z[...] = y
    return z


def test_a_copy_can_be_assigned_to_eagerly_and_in_a_trace():
    x = ops.constant(X)
    traced = ow.trace(assigned, input_signature=[ow.TensorSpec([None, 3, 4], "float32")])
    assert_same([assigned(x), traced(x), x], [assigned(X), assigned(X), X])
    assert ow.grad(lambda x: xp.sum(assigned(x)))(x).numpy()[..., 0].tolist() == [
        [4, 1, 0],
        [1, 1, 1],
    ]


def test_an_assignment_that_a_trace_would_miss_is_refused():
    copy = xp.empty(2)
    with refused("another trace"):
        ow.trace(lambda x: copy.__setitem__(0, x))(ops.constant(1.0))
    copy[0] = 1
    assert ow.trace(lambda x: x + copy)(ops.constant(1.0)).numpy().tolist() == [2, 1]
    with refused("has captured"):
        copy[0] = 2


def test_what_comes_from_a_writable_array_is_writable_and_works_as_a_tensor():
    x = ops.constant([1.0, 2.0])
    with ow.GradientTape() as tape:
        tape.watch(x)
        y = xp.linalg.svd(xp.square(xp.asarray(x))[None].T, full_matrices=False).S * x
        y[0] = 0
    assert isinstance(xp.square(x), ow.Tensor) and xp.asarray(x, copy=False) is x
    assert_same(tape.gradient(y, x), np.float32([4, 49]) / 17**0.5)
    doubled = ow.trace(lambda x: x * 2)
    for value in (1, 2):
        y[1] = value
        assert doubled(y).numpy().tolist() == [0, 2 * value]
    with ow.Graph().as_default() as graph:
        z = xp.asarray(ops.constant([1, 2])) + 1
    assert z.op.type == "AddV2" and ow.Session(graph).run(z).tolist() == [2, 3]


@pytest.mark.parametrize("name", xp.special.__all__)
def test_special_functions_are_scipys(name):
    theirs = getattr(scipy.special, name)
    args = [np.float64(2), np.float64([[3], [0.5]]), np.float64([0, 1e-9, 0.5 + 1e-9, 0.9])][
        -theirs.nin :
    ]
    args[-1] += name in ("psi", "digamma")  # At their pole, libraries disagree.
    np.testing.assert_allclose(getattr(xp.special, name)(*args), theirs(*args), 1e-10, strict=True)


def test_einops_traces():
    def mix(x):
        packed, _ = einops.pack([x, einops.repeat(x, "a b c -> a (b 2) c")], "a * c")
        return einops.reduce(
            einops.rearrange(packed, "a b (c d) -> b (a c) d", d=2), "b e d -> e b", "max"
        )

    assert_same(ow.trace(mix)(X), mix(X))


SCIPY = """
import numpy as np
import opweave as ow
from scipy import integrate, special, stats

x = np.random.default_rng(0).uniform(1, 2, (3, 5))
for function in (special.logsumexp, integrate.trapezoid, stats.zscore, stats.entropy):
    traced = ow.trace(lambda x: function(x, axis=1))
    np.testing.assert_allclose(traced(x), function(x, axis=1), strict=True)
gradient = ow.trace(ow.grad(lambda x: special.logsumexp(x)))
np.testing.assert_allclose(gradient(x), special.softmax(x))
"""


def test_scipy_traces(tmp_path):
    pytest.importorskip("scipy", "1.17")
    # scipy reads this setting once, when it is imported.
    (tmp_path / "program.py").write_text(SCIPY)
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "program.py"], cwd=tmp_path, env=environment, check=True)
