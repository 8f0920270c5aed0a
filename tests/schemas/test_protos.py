import subprocess
import sys
from pathlib import Path

import pytest

import opweave as ow
from opweave.schemas import protos
from opweave.schemas.attrs import coerce_attr, decode_attr, encode_attr
from opweave.schemas.devices import parse_device
from support.graphs import parsed, refused

ROOT = Path(__file__).parents[2]


def test_unknown_fields_survive():
    data = protos.NodeDef(name="n").SerializeToString() + b"\xf8\x3e\x07"
    assert protos.NodeDef.FromString(data).SerializeToString() == data


@pytest.mark.parametrize("value", [0, False, "", 0.0, []])
def test_an_empty_attr_value_is_still_present(value):
    proto = protos.AttrValue()
    encode_attr(coerce_attr(value), proto)
    copy = protos.AttrValue.FromString(proto.SerializeToString())
    assert copy.WhichOneof("value") and decode_attr(copy) == coerce_attr(value)


@pytest.mark.parametrize(
    ("text", "dims"), [("", ()), ("unknown_rank: true", None), ("dim { size: -1 }", (None,))]
)
def test_shapes_keep_scalar_unknown_rank_and_unknown_size_apart(text, dims):
    proto = parsed(text, "TensorShapeProto")
    assert ow.TensorShape.from_proto(proto).dims == dims
    assert ow.TensorShape(dims).as_proto() == proto


@pytest.mark.parametrize("name", ["CPU:0", "/cpu:0", "/device:CPU:0"])
def test_device_names_have_short_forms(name):
    assert parse_device(name).matches(parse_device("/job:a/replica:0/task:1/device:CPU:0"))
    assert not parse_device(name).matches(parse_device("/device:GPU:0"))


def test_a_malformed_device_name_is_refused():
    with refused("/task:x"):
        parse_device("/task:x")


@pytest.mark.tensorflow
def test_every_field_has_tensorflows_name_number_and_type(tf):
    from tensorflow.core.framework import summary_pb2
    from tensorflow.core.protobuf import config_pb2, saved_model_pb2, tensor_bundle_pb2

    pending = [
        (getattr(protos, theirs.DESCRIPTOR.name).DESCRIPTOR, theirs.DESCRIPTOR)
        for theirs in (
            saved_model_pb2.SavedModel,
            config_pb2.ConfigProto,
            config_pb2.RunOptions,
            config_pb2.RunMetadata,
            tensor_bundle_pb2.BundleEntryProto,
            summary_pb2.HistogramProto,
            tf.train.Example,
        )
    ]
    seen = set()
    for ours, theirs in pending:
        for field in ours.fields if ours.full_name not in seen else ():
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (
                other.number,
                other.type,
                other.is_repeated,
            ), field.full_name
            if field.enum_type:
                values = {value.name: value.number for value in other.enum_type.values}
                assert {x.name: x.number for x in field.enum_type.values}.items() <= values.items()
            if field.message_type:
                pending.append((field.message_type, other.message_type))
        seen.add(ours.full_name)
    assert len(seen) > 60


@pytest.mark.tensorflow
@pytest.mark.parametrize("order", [("opweave", "tensorflow"), ("tensorflow", "opweave")])
def test_both_libraries_work_in_one_process_in_either_order(order):
    uses = {"opweave": "opweave.protos.GraphDef()", "tensorflow": "tensorflow.compat.v1.GraphDef()"}
    code = "; ".join(f"import {name}; {uses[name]}" for name in order)
    code += """
with tensorflow.Graph().as_default() as theirs:
    tensorflow.add(1, 2, name="sum")
ours = opweave.Graph()
ours.import_graph_def(theirs.as_graph_def())
assert opweave.Session(ours).run("sum:0") == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, cwd="/")


@pytest.mark.tensorflow
def test_generated_files_are_fresh(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/compile_protos.py", tmp_path], check=True)
    script = ROOT / "scripts/extract_op_catalogue.py"
    subprocess.run(
        [sys.executable, script, tmp_path / "catalogue.binpb"], check=True, capture_output=True
    )
    for name in ("schemas/protos.binpb", "schemas/protos.pyi", "opdefs/catalogue.binpb"):
        assert (tmp_path / Path(name).name).read_bytes() == (ROOT / name).read_bytes(), name


def test_the_classes_of_nested_messages_outlive_a_collection():
    """Threads crash protobuf if they use a class while it is collected or made again."""
    code = """
import gc, weakref
from opweave import protos
message = protos.MetaGraphDef()
parts = message.saver_def, message.signature_def["a"].inputs["x"].tensor_shape
classes = [weakref.ref(type(part)) for part in parts]
del message, parts
gc.collect()
assert all(reference() for reference in classes)
"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
