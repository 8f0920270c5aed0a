import ctypes
import gc
import mmap
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opweave as ow
from opweave import ops
from opweave.schemas.dlpack import header_of
from support.eager import running, value
from support.graphs import refused

STANDARD = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
STANDARD += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
BEYOND_NUMPY = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


def sample(dtype, shape=(2, 3)):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 4
    return ops.constant(numbers.astype(ow.as_dtype(dtype).numpy))


def test_a_tensor_shows_its_buffer():
    x = ops.transpose(sample("int16"))
    assert x.nbytes == 12
    assert x.address == x.address == np.asarray(x).ctypes.data
    assert ctypes.string_at(x.address, x.nbytes) == np.int16([0, 3, 1, 0, 2, 1]).tobytes()
    with refused("string"):
        _ = ops.constant("text").address


def test_outside_memory_is_wrapped_and_released_once_after_its_last_use():
    memory, releases = mmap.mmap(-1, 16), []
    memory.write(np.float32([1, 2, 3, 4]).tobytes())

    def release():
        memory.close()
        releases.append(True)

    x = ow.eager.from_buffer(memory, "float32", [2, 2], release=release)
    assert x.address == np.frombuffer(memory, np.uint8).ctypes.data
    total, flat, variable = ops.reduce_sum(x), ops.reshape(x, [4]), ow.Variable(x)
    capsule = flat.__dlpack__()
    del x, flat
    gc.collect(0)
    assert not releases
    del capsule
    assert releases == [True]
    assert (value(total), value(variable)) == (10, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("buffer", "dtype", "shape"),
    [
        (bytes(8), "float32", [3]),
        (bytes(8), "float32", [None]),
        (bytes(8), "string", [1]),
        (np.zeros(4, np.float32)[::2], "float32", [2]),
        (1234, "uint8", [1]),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused(buffer, dtype, shape):
    with refused():
        ow.eager.from_buffer(buffer, dtype, shape)


@pytest.mark.parametrize("shape", [(), (2, 1, 3), (0, 2)])
@pytest.mark.parametrize("dtype", STANDARD + BEYOND_NUMPY)
def test_dlpack_round_trips_without_a_copy(dtype, shape):
    x = sample(dtype, shape)
    for source in (x, x.__dlpack__(), x.__dlpack__(max_version=(1, 0))):
        back = ow.from_dlpack(source)
        assert (back.dtype, back.shape, value(back)) == (dtype, shape, value(x))
        assert back.address == x.address or 0 in shape


@pytest.mark.parametrize("dtype", STANDARD)
def test_numpy_shares_memory_both_ways(dtype):
    x = sample(dtype)
    array = np.from_dlpack(x)
    assert (array.ctypes.data, array.dtype, array.flags.writeable) == (x.address, dtype, False)
    own = array.copy()
    assert ow.from_dlpack(own).address == own.ctypes.data and own.flags.writeable


def test_an_export_is_on_the_cpu_and_row_major():
    x = ops.transpose(sample("float32", (2, 1, 3)))
    capsule = x.__dlpack__()
    header = header_of(capsule)
    assert x.__dlpack_device__() == (header.device_type, header.device_id) == (1, 0)
    assert (header.sizes[:3], header.data) == ([3, 1, 2], x.address)
    assert not header.strides or header.strides[:3] == [2, 2, 1]  # Null also means row-major.


def test_a_pending_tensor_is_exported_when_it_is_ready():
    with running(asynchronous=True), ow.device("CPU:1"):
        assert np.from_dlpack(sample("int32") + 1).tolist() == [[1, 2, 3], [4, 1, 2]]


def test_a_capsule_is_consumed_once():
    capsule = sample("float32").__dlpack__()
    ow.from_dlpack(capsule)
    with refused("already been consumed"):
        ow.from_dlpack(capsule)
    with refused("no DLPack capsule"):
        ow.from_dlpack([1.0])


def test_strings_resources_and_variants_are_not_exported():
    empty = ops.raw.EmptyTensorList([1], -1, element_dtype="float32")
    for tensor in (ops.constant("a"), ow.Variable(1.0).handle, empty, ops.constant(1, "qint8")):
        with refused(str(tensor.dtype)):
            tensor.__dlpack__()


def test_compact_or_absent_strides_are_accepted():
    numbers = np.arange(8, dtype=np.float32)
    odd = as_strided(numbers, (4, 1, 2), (8, 0, 4))
    assert value(ow.from_dlpack(odd)) == numbers.reshape(4, 1, 2).tolist()
    assert ow.from_dlpack(as_strided(numbers, (3, 0), (4, 400))).shape == [3, 0]
    capsule = numbers.reshape(2, 4).__dlpack__()
    header_of(capsule).strides = None
    assert value(ow.from_dlpack(capsule)) == numbers.reshape(2, 4).tolist()


@pytest.mark.parametrize("view", [np.transpose, lambda x: x[:, ::2], lambda x: x[::-1]])
def test_other_layouts_are_refused(view):
    with refused("row-major"):
        ow.from_dlpack(view(np.zeros((2, 4))))


@pytest.mark.parametrize("sizes", [(-1, 2), (1 << 40, 1 << 40)])
def test_impossible_sizes_are_refused(sizes):
    capsule = np.zeros((2, 2)).__dlpack__()
    header_of(capsule).sizes[0], header_of(capsule).sizes[1] = sizes
    with refused("sizes"):
        ow.from_dlpack(capsule)


@pytest.mark.parametrize(("field", "number"), [("device_type", 2), ("lanes", 4), ("code", 3)])
def test_other_devices_and_element_types_are_refused(field, number):
    capsule = np.zeros(4).__dlpack__()
    setattr(header_of(capsule), field, number)
    with refused("DLPack"):
        ow.from_dlpack(capsule)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_shared_memory_is_never_changed_or_reused(backend):
    array = np.linspace(0, 1, 4096, dtype=np.float32)
    original, x = array.copy(), ow.from_dlpack(array)
    with running(backend=backend):
        variable = ow.Variable(x)

        @ow.trace
        def step(x):
            variable.assign_add(x)
            return ops.tanh(x * 2 + 1) * x - variable

        exported = [(view := np.from_dlpack(step(x)), view.copy()) for _ in range(40)]
    np.testing.assert_array_equal(array, original)
    assert len({view.ctypes.data for view, _ in exported}) == 40
    for view, snapshot in exported:
        np.testing.assert_array_equal(view, snapshot)


@pytest.mark.peers
@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("dtype", STANDARD + BEYOND_NUMPY)
def test_pytorch_shares_memory_both_ways(dtype, shape):
    import torch

    x = sample(dtype, shape)
    theirs = torch.from_dlpack(x)
    assert (theirs.dtype, theirs.data_ptr()) == (getattr(torch, dtype), x.address)
    assert theirs.tolist() == value(x)
    own = theirs.clone()
    for source in (own, torch.utils.dlpack.to_dlpack(own)):
        back = ow.from_dlpack(source)
        assert (back.dtype, back.address, value(back)) == (dtype, own.data_ptr(), value(x))


@pytest.mark.peers
def test_what_pytorch_cannot_share_is_refused():
    import torch

    for theirs in (torch.ones(2, 3).T, torch.ones(2, requires_grad=True)):
        with refused():
            ow.from_dlpack(theirs)


@pytest.mark.peers
@pytest.mark.parametrize("dtype", STANDARD + BEYOND_NUMPY)
def test_jax_shares_memory_both_ways(dtype):
    import jax

    x = sample(dtype)
    with jax.enable_x64(True):
        theirs = jax.numpy.from_dlpack(x)
        assert (theirs.dtype, theirs.tolist()) == (x.dtype.numpy, value(x))
        # jax copies memory that is not aligned as its own is.
        own = jax.device_put(x.numpy(), jax.devices("cpu")[0]).copy()
        ours = ow.from_dlpack(own)
        assert (ours.dtype, value(ours)) == (dtype, value(x))
        again = jax.numpy.from_dlpack(ours)
        assert ours.address == own.unsafe_buffer_pointer() == again.unsafe_buffer_pointer()


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "complex64"])
def test_an_array_that_came_from_a_pickle_exports(dtype):
    array = pickle.loads(pickle.dumps(np.ones(2, dtype)))
    exported = np.from_dlpack(ow.ops.constant(array))
    assert (exported.dtype, exported.tolist()) == (array.dtype, [1, 1])
