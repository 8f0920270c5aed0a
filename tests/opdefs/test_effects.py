import subprocess
import sys

import pytest

import opweave as ow
from opweave import ops
from opweave.graph.importer import opaque_binding
from opweave.opdefs import kernels
from opweave.opdefs.effects import Effect, effects_of, has_only, is_known_to
from opweave.opdefs.registry import find_spec, get_spec


def test_every_stateful_op_with_a_kernel_declares_its_effects():
    specs = filter(None, map(find_spec, kernels.ops_with_kernels()))
    undeclared = [
        spec.name
        for spec in specs
        if effects_of(spec) is Effect.UNKNOWN
        # A call has the effects of its functions, and RefSwitch and the like hand their ref on.
        and not any("func" in attr.kind for attr in spec.attrs.values())
        and not spec.name.startswith("Ref")
    ]
    assert not undeclared, "give their @kernel an `effects=`"


@pytest.mark.parametrize(
    ("op_type", "effects"),
    [
        ("AddV2", Effect.NONE),
        ("StatelessRandomUniform", Effect.NONE),
        ("RandomGammaGrad", Effect.NONE),
        ("TensorListStack", Effect.NONE),
        ("RandomUniform", Effect.RANDOM),
        ("ResourceGather", Effect.READS_VARIABLE),
        ("ApplyAdam", Effect.WRITES_VARIABLE),
        ("ReadFile", Effect.READS_FILE),
        ("While", Effect.UNKNOWN),
        ("EagerPyFunc", Effect.UNKNOWN),
    ],
)
def test_effects(op_type, effects):
    assert effects_of(get_spec(op_type)) is effects


def test_an_unknown_op_may_do_anything_and_is_known_to_do_nothing():
    spec = opaque_binding("ReadVariableOp", {}).spec
    assert all(effect in effects_of(spec) for effect in Effect)
    assert not is_known_to(spec, Effect.READS_VARIABLE)
    assert not has_only(spec, Effect.READS_VARIABLE)


def test_asking_imports_only_the_family_of_the_op():
    program = """
import sys
from opweave.opdefs.effects import effects_of
from opweave.opdefs.registry import get_spec
for name in ("Assert", "EagerPyFunc"):
    effects_of(get_spec(name))
print(*[name.rpartition(".")[2] for name in sys.modules if ".opdefs.families." in name])
"""
    output = subprocess.check_output([sys.executable, "-P", "-c", program], text=True)
    assert "basic" in output.split()
    assert len(output.split()) < 5


def test_a_traced_function_reads_a_file_before_it_overwrites_it(tmp_path):
    path = tmp_path / "note"
    path.write_text("old")
    read = ow.trace(lambda name: ops.raw.ReadFile(filename=name))

    @ow.trace
    def swap(name):
        before = read(name)
        ops.raw.WriteFile(filename=name, contents="new")
        return before, read(name)

    assert [x.numpy() for x in swap(ops.constant(str(path)))] == [b"old", b"new"]


def test_a_variable_that_is_written_through_a_stack_is_no_constant():
    with ow.Graph().as_default() as graph:
        handle = ops.raw.VarHandleOp(dtype="float32", shape=[], shared_name="v")
        start = ops.raw.AssignVariableOp(resource=handle, value=0.0)
        stack = ops.raw.StackV2(max_size=1, elem_type=handle.dtype)
        with graph.control_dependencies([ops.raw.StackPushV2(handle=stack, elem=handle)]):
            alias = ops.raw.StackPopV2(handle=stack, elem_type=handle.dtype)
        with graph.control_dependencies([ops.raw.AssignAddVariableOp(resource=alias, value=1.0)]):
            count = ops.raw.ReadVariableOp(resource=handle, dtype="float32")
    session = ow.Session(graph)
    session.run(start)
    assert [session.run(count) for _ in range(8)] == [1, 2, 3, 4, 5, 6, 7, 8]
