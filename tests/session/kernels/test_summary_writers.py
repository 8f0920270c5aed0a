import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.ops import raw
from opweave.schemas import record_files
from support.graphs import refused

STEP, RED = np.int64(7), np.uint8([255, 0, 0, 255])
IMAGES = np.float32([[[-2, 0, 1]], [[0, np.nan, 4]]])[..., None]


def writes(folder, suffix=".v2"):
    """The nodes that create a writer, write one event of each kind, and close it."""
    writer = raw.SummaryWriter(shared_name="writer")
    event = ow.protos.Event(step=9, file_version="imported").SerializeToString()
    return [
        raw.CreateSummaryFileWriter(writer, str(folder), 10, 1000, suffix),
        raw.WriteScalarSummary(writer, STEP, "loss", 0.5),
        raw.WriteSummary(writer, STEP, [1, 2], "tensor", b"\x12\x01x"),
        raw.WriteHistogramSummary(writer, STEP, "weights", [1.0, -2.0]),
        raw.WriteImageSummary(writer, STEP, "picture", IMAGES, RED),
        raw.WriteAudioSummary(writer, STEP, "sound", np.float32([[0, 0.5]]), 8000.0),
        raw.WriteRawProtoSummary(writer, STEP, raw.ImageSummary("raw", IMAGES, max_images=1)),
        raw.WriteGraphSummary(writer, STEP, b""),
        raw.ImportEvent(writer, event),
        raw.FlushSummaryWriter(writer),
        raw.CloseSummaryWriter(writer),
    ]


def events_in(folder):
    """Without their times, and with images as their pixels."""
    (path,) = folder.glob("events.out.tfevents.*.v2")
    with path.open("rb") as file:
        events = [ow.protos.Event.FromString(data) for _, data in record_files.tf_records(file)]
    for event in events:
        event.wall_time = 0
        for image in (x.image for x in event.summary.value if x.HasField("image")):
            with ow.Context().as_default():
                pixels = raw.DecodePng(image.encoded_image_string)
            image.encoded_image_string = pixels.numpy().tobytes()
    return events


def test_a_writer_appends_events_until_it_is_closed(graph, tmp_path):
    nodes = writes(tmp_path / "logs")
    with ow.Session(graph) as session:
        session.run(nodes)
        with refused("closed", code=ow.Code.NOT_FOUND):
            session.run(nodes[1])
    events = events_in(tmp_path / "logs")
    assert [x.step for x in events] == [0, *[7] * 7, 9]
    values = {x.tag: x for event in events for x in event.summary.value}
    assert values["loss"].simple_value == 0.5
    assert list(values["raw/image"].image.encoded_image_string) == [1, 128, 191]
    assert list(values["picture/image/1"].image.encoded_image_string) == [0, 255, 255]


@pytest.mark.parametrize(("allowed", "suffix"), [([], ".v2"), (["logs"], "/../../outside")])
def test_a_writer_that_may_not_write_lets_training_go_on(tmp_path, caplog, allowed, suffix):
    with ow.Graph().as_default() as graph:
        nodes = writes(tmp_path / "logs", suffix)
        with graph.control_dependencies(nodes):
            ops.identity(1.0, name="loss")
    ow.save(graph, tmp_path / "model" / "graph.pb")
    model = ow.load(tmp_path / "model" / "graph.pb")
    with model.session(allow_write=[tmp_path / x for x in allowed]) as session:
        assert session.run("loss:0") == 1
    assert [x.name for x in tmp_path.iterdir()] == ["model"]
    assert ["allow_write" in x for x in caplog.messages] == [True]
    with model.session(allow_write=[tmp_path]) as session:
        session.run("loss:0")
    assert len(list(tmp_path.iterdir())) > 1


@pytest.mark.tensorflow
def test_the_events_are_tensorflows(tmp_path):
    from support import oracle

    for name in ("ours", "theirs"):
        with ow.Graph().as_default() as graph:
            nodes = writes(tmp_path / name)
        for before, after in itertools.pairwise(nodes):
            after.set_control_inputs([before])
        ow.Session(graph).run(nodes) if name == "ours" else oracle.run(graph, nodes[-1].name)
    assert events_in(tmp_path / "ours")[1:] == events_in(tmp_path / "theirs")[1:]


def test_an_image_needs_one_three_or_four_channels():
    images = np.zeros([1, 1, 1, 2], np.uint8)
    with refused("channels"):
        raw.ImageSummary("picture", images)
    with refused("channels"):
        raw.WriteImageSummary(raw.SummaryWriter(), STEP, "picture", images, RED)
