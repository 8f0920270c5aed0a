import re

import llvmlite.binding as llvm
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import jit
from opweave.backends.native.target import Target, describe, host_target
from support.native_checks import check, noise, run_both

HOST = "opweave.backends.native.target._host_target"
NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, 32)


def network(x):
    y = ops.silu(ops.depthwise_conv2d(x, noise(3, 3, 24, 1), 1, "SAME"))
    return ops.softmax(ops.conv2d(y, noise(3, 3, 24, 20, scale=0.1), 1, "SAME"))


def loop_gradient(x):
    def body(i, y):
        return i + 1, ops.where(y > 0, ops.tanh(y @ x), ops.transpose(y) * y[0, 1])

    return ow.gradients(ow.while_loop(lambda i, _: i < 3, body, (0, x))[1], x)


@pytest.mark.parametrize(("cpu", "lanes"), [("x86-64", 4), ("haswell", 8)])
def test_code_for_older_processors_gives_the_same_answers(cpu, lanes, monkeypatch):
    host = host_target()
    if "+avx2" not in host.features.split(","):
        pytest.skip("needs an x86 processor with AVX2")
    monkeypatch.setattr(HOST, lambda *_: Target(host.triple, cpu, "", lanes, 16))
    check(network, noise(1, 12, 13, 24))
    check(loop_gradient, noise(3, 3))
    # These need fused multiply-adds, which the oldest get from the C library.
    check(lambda x: ops.abs(x) ** ops.sin(x * 1e4), noise(9).astype("float64"), tolerance=1e-15)


def test_every_kind_of_kernel_compiles_to_neon(monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = jit.target_machine(NEON)
    except RuntimeError:
        pytest.skip("this llvmlite cannot compile for that processor")
    listings = []

    def only_compile(texts, target, check):
        listings.extend(machine.emit_assembly(jit.optimised(x, machine)) for x in set(texts))
        raise OSError("it is for another processor")

    monkeypatch.setattr(HOST, lambda *_: NEON)
    monkeypatch.setattr(jit, "load", only_compile)
    stranded = {"DepthwiseConv2dNative", "Sigmoid", "Mul", "Conv2D", "Softmax"}
    check(network, noise(1, 12, 13, 24), on_numpy=stranded)
    assert sum("fmla" in listing and ".4s" in listing for listing in listings) >= 3
    listings.clear()
    run_both(loop_gradient, noise(3, 3))
    assert any("fmla" in listing for listing in listings)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "illegal"),
    [
        (NEON.triple, "generic", {"neon": True, "sve": False, "sve2": True}, r"\bz\d+\.|ptrue"),
        (NEON.triple, "neoverse-v2", {}, r"\bz\d+\.|ptrue"),
        ("x86_64-linux-gnu", "x86-64", {"avx": False, "avx2": True, "avx512f": True}, "[yz]mm"),
    ],
)
def test_a_feature_is_not_used_without_the_one_that_it_builds_on(triple, cpu, features, illegal):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = jit.target_machine(describe(triple, cpu, features))
    except RuntimeError:
        pytest.skip("this llvmlite cannot compile for that processor")
    # NEON cannot multiply these, so LLVM would take SVE if it could.
    text = "define <4 x i64> @f(<4 x i64> %x) {\n%y = mul <4 x i64> %x, %x\nret <4 x i64> %y\n}"
    assert not re.search(illegal, machine.emit_assembly(jit.optimised(text, machine)))
