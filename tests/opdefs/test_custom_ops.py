import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

_numbers = itertools.count()


def new_op(**options):
    name = f"TestOp{next(_numbers)}"
    ow.register_op(name, **options)
    return name


def unary_op(kernel, **options):
    name = new_op(inputs=["x: float"], outputs=["y: float"], **options)
    ow.register_kernel(name)(kernel)
    return getattr(ops.raw, name)


def test_the_registry_has_tensorflows_ops():
    assert len(ow.list_ops()) >= 1911
    assert ow.get_op_def("AssignAddVariableOp").is_stateful
    assert not ow.get_op_def("Identity").is_stateful
    with refused("Did you mean 'MatMul'", code=ow.Code.NOT_FOUND):
        ow.get_op_def("Matmul")


def test_spec_strings_become_an_op_def():
    name = new_op(
        inputs=["x: float", "xs: N * T", "r: Ref(T)"],
        outputs=["y: T"],
        attrs=["T: {float, double}", "N: int >= 2", 's: string = "hi"', "l: list(int) = []"],
        stateful=True,
        commutative=True,
        aggregate=True,
        allows_uninitialized_input=True,
        deprecated=(9000, "too new"),
    )
    op_def = ow.get_op_def(name)
    x, xs, r = op_def.input_arg
    assert (x.type, xs.number_attr, xs.type_attr, r.is_ref) == (1, "N", "T", True)
    types, count, text, numbers = op_def.attr
    assert list(types.allowed_values.list.type) == [1, 2]
    assert (count.minimum, text.default_value.s) == (2, b"hi")
    assert numbers.default_value.HasField("list")
    assert op_def.is_stateful and op_def.is_commutative and op_def.is_aggregate
    assert op_def.allows_uninitialized_input and op_def.deprecation.version == 9000
    assert name in ow.list_ops()


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": ["x float"]},
        {"inputs": ["x: T"]},
        {"attrs": ["n: int >= 2 = 1"]},
        {"attrs": ["T: {float} = DT_INT32"]},
        {"attrs": ["n: integer"]},
    ],
)
def test_a_malformed_spec_is_refused(options):
    with refused("cannot register"):
        new_op(**options)


def test_a_name_is_registered_once():
    with refused("MatMul", code=ow.Code.ALREADY_EXISTS):
        ow.register_op("MatMul")


def test_a_new_op_works_eagerly_in_traces_and_in_imported_graphs():
    scale = unary_op(lambda x, *, by: x * np.float32(by), attrs=["by: float = 2"])
    assert float(scale(3.0)) == 6
    assert float(ow.trace(lambda x: scale(x, by=3))(np.float32(2))) == 6
    with ow.Graph().as_default() as graph:
        assert scale(4.0, name="y").shape.rank is None
    copy = ow.Graph()
    copy.import_graph_def(graph.as_graph_def())
    assert ow.Session(copy).run("y:0") == 8


def test_a_shape_function_sees_shapes_attrs_and_values(graph):
    def shape_fn(x, size, *, extra):
        return x.shape.with_rank_at_least(2)[1:-1] + ow.TensorShape([size.scalar(), extra])

    name = new_op(
        inputs=["x: float", "size: int32"],
        outputs=["y: float"],
        attrs=["extra: int"],
        shape_fn=shape_fn,
    )
    op = getattr(ops.raw, name)
    assert op(ops.placeholder("float32", [10, 20, 30, 40, 50]), 7, extra=8).shape == [
        20,
        30,
        40,
        7,
        8,
    ]
    assert op(ops.placeholder("float32"), 7, extra=8).shape.rank is None
    with refused(name, "rank 2"):
        op(ops.placeholder("float32", [10]), 7, extra=8)


def test_a_kernel_cannot_change_its_input():
    def spoil(x):
        x[...] = 0
        return x

    with refused("read-only", code=ow.Code.UNKNOWN) as refusal:
        unary_op(spoil)([1.0])
    assert isinstance(refusal.value.__cause__, ValueError)


def test_a_kernels_coded_error_keeps_its_code():
    def fail(x):
        raise ow.AbortedError("not today")

    with refused("not today", code=ow.Code.ABORTED):
        unary_op(fail)(1.0)


@pytest.mark.parametrize("kernel", [lambda x: None, lambda x: x.astype(np.float64)])
def test_a_missing_or_mistyped_result_is_the_kernels_fault(kernel):
    with refused(code=ow.Code.INTERNAL):
        unary_op(kernel)(1.0)


def test_a_kernel_registered_later_is_used_by_an_open_session(graph):
    name = new_op(inputs=["x: float"], outputs=["y: float"])
    y, session = getattr(ops.raw, name)(2.0, name="y"), ow.Session(graph)
    with refused(name, "'y'", "register_kernel", code=ow.Code.NOT_FOUND):
        session.run(y)
    ow.register_kernel(name)(lambda x: -x)
    assert session.run(y) == -2


def test_shapes_can_be_inferred_without_a_graph():
    assert ow.infer_shapes("Reshape", [[2, 3], [2]], input_values={1: [1, 6]}) == [[1, 6]]
    assert ow.infer_shapes("Fill", [[3], []], input_values={0: [1, 1, 6]}) == [[1, 1, 6]]
