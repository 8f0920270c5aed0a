import ctypes
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest

from opweave.backends.native import jit
from opweave.backends.native.launch import Kernel
from opweave.backends.native.target import Target, host_target

HALVES = ["bfloat16", "float16"]
PLAIN_X86 = Target("x86_64-unknown-linux-gnu", "x86-64", "", 4, 16)
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4, 32)


def conversion(target, source, result, lanes):
    kernel = Kernel(target)
    first, second, count, _ = kernel.arguments
    with kernel.loop(0, count, lanes or 1) as at:
        value = (kernel.pointer_at(first, source) + at).load(lanes)
        (kernel.pointer_at(second, result) + at).store(value)
    return kernel.text()


def converted(array, dtype, target, lanes):
    text = conversion(target, array.dtype.name, dtype, lanes)
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(jit.load([text], target, lambda: None)[text])
    result = np.zeros(array.shape, dtype)
    function(array.ctypes.data, result.ctypes.data, array.size, 0)
    return result


def assert_same_numbers(actual, expected):
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("is_plain", "lanes"), [(False, 16), (False, 0), (True, 4)])
def test_conversions_round_as_numpy_does(dtype, is_plain, lanes):
    if is_plain and platform.machine() != "x86_64":
        pytest.skip("needs an x86 processor")
    target = PLAIN_X86 if is_plain else host_target()
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        assert_same_numbers(converted(every, "float32", target, lanes), wide)
        ties = (wide[:-16].astype(np.float64) / 2 + wide[1:-15] / 2).astype(np.float32)
        near = [ties.view(np.int32) + step for step in (-1, 0, 1)]
        anything = np.random.default_rng(0).integers(-(2**31), 2**31, 1 << 16, np.int32)
        edges = np.int32([0x7F800001, 0x7FFFFFFF, -1, 0x7F7FFFFF, 0x7F7F8000, 0x477FF000, 1, 0] * 2)
        x = np.concatenate([wide.view(np.int32), *near, anything, edges]).view(np.float32)
        assert_same_numbers(converted(x, dtype, target, lanes), x.astype(dtype))


@pytest.mark.parametrize("target", [PLAIN_X86, NEON])
def test_conversions_call_no_library(target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = jit.target_machine(target)
    except RuntimeError:
        pytest.skip("this llvmlite cannot compile for that processor")
    for source, result in [HALVES, HALVES[::-1], ("float64", "float16"), ("float16", "int64")]:
        listing = machine.emit_assembly(
            jit.optimised(conversion(target, source, result, 3), machine)
        )
        assert not {"call", "callq", "bl", "blr"} & set(listing.split())
