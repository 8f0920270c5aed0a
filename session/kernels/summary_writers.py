"""Summary writers, which append events to a file for TensorBoard.

A writer that has no file drops its events and logs why, since summaries must not stop training.
"""

from __future__ import annotations

import itertools
import logging
import os
import platform
import time
from pathlib import Path
from typing import Any

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families import summaries
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import held
from ...schemas import protos
from ...schemas.arrays import boxed
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array, DType
from ...schemas.errors import NotFoundError, PermissionDeniedError
from ...schemas.files import file_errors
from ...schemas.record_files import as_tf_record
from ...schemas.shapes import SCALAR, Shape
from .handles import shared

_WRITES = Effect.WRITES_RESOURCE | Effect.WRITES_FILE
_file_numbers = itertools.count()


class SummaryWriter:
    def __init__(self) -> None:
        self.path: Path | None = None
        self.is_closed = False
        self.warning = "its writer's CreateSummaryFileWriter node has not run"
        """Why it has no file, until that has been logged."""
        self._lock = Lock()

    def write(self, event: protos.Event, site: Site) -> None:
        if self.is_closed:
            raise NotFoundError("the summary writer is closed")
        with self._lock:
            if self.path:
                # The handle may have come from a Session that is allowed more.
                path = site.runtime.files.for_writing(self.path)
                with file_errors("write", path), path.open("ab") as file:
                    file.write(as_tf_record(event.SerializeToString()))
            elif self.warning:
                log = logging.getLogger("opweave")
                log.warning("the summaries of %r are dropped: %s", site.name, self.warning)
                self.warning = ""


def _write(handle: Array, step: Array, site: Site, **content: Any) -> None:
    event = protos.Event(wall_time=time.time(), step=step.item(), **content)
    held(handle, SummaryWriter).write(event, site)


@shape_rule("SummaryWriter", "CreateSummaryFileWriter", "FlushSummaryWriter", "CloseSummaryWriter")
@shape_rule("WriteScalarSummary", "WriteGraphSummary", "ImportEvent")
def _scalars(*inputs: Fact) -> Shape:
    for fact in inputs:
        fact.shape.with_rank(0)
    return SCALAR


@shape_rule("WriteSummary", "WriteHistogramSummary", "WriteImageSummary", "WriteAudioSummary")
@shape_rule("WriteRawProtoSummary")
def _with_step(writer: Fact, step: Fact, *rest: Fact) -> Shape:
    return _scalars(writer, step)


@kernel("SummaryWriter", effects=Effect.CREATES_RESOURCE)
def _writer(*, site: Site) -> Array:
    return boxed(shared(site, SummaryWriter, SummaryWriter))


@kernel("CreateSummaryFileWriter", effects=_WRITES)
def _create(
    handle: Array,
    folder: Array,
    max_queue: Array,
    flush_millis: Array,
    suffix: Array,
    *,
    site: Site,
) -> None:
    writer = held(handle, SummaryWriter)
    if writer.path:
        return
    writer.is_closed, now = False, time.time()
    name = f"events.out.tfevents.{now:010.0f}.{platform.node()}.{os.getpid()}.{next(_file_numbers)}"
    try:
        directory = site.runtime.files.for_writing(folder.item())
        path = site.runtime.files.for_writing(directory / (name + os.fsdecode(suffix.item())))
    except PermissionDeniedError as error:
        writer.warning = str(error)
        return
    with file_errors("write", path):
        directory.mkdir(parents=True, exist_ok=True)
    writer.path = path
    writer.write(protos.Event(wall_time=now, file_version="brain.Event:2"), site)


@kernel("FlushSummaryWriter", effects=_WRITES)
def _flush(handle: Array) -> None:
    """Each event is in the file as soon as it is written."""
    held(handle, SummaryWriter)


@kernel("CloseSummaryWriter", effects=_WRITES)
def _close(handle: Array) -> None:
    writer = held(handle, SummaryWriter)
    writer.path, writer.is_closed = None, True


@kernel("WriteSummary", effects=_WRITES)
def _write_tensor(
    handle: Array, step: Array, tensor: Array, tag: Array, metadata: Array, *, site: Site, T: DType
) -> None:
    _write(handle, step, site, summary=summaries.tensor_summary(tag, tensor, metadata, T))


@kernel("WriteScalarSummary", effects=_WRITES)
def _write_scalar(handle: Array, step: Array, tag: Array, value: Array, *, site: Site) -> None:
    _write(handle, step, site, summary=summaries.scalar_summary(tag, value))


@kernel("WriteHistogramSummary", effects=_WRITES)
def _write_histogram(handle: Array, step: Array, tag: Array, values: Array, *, site: Site) -> None:
    _write(handle, step, site, summary=summaries.histogram_summary(tag, values))


@kernel("WriteImageSummary", effects=_WRITES)
def _write_images(
    handle: Array,
    step: Array,
    tag: Array,
    images: Array,
    color: Array,
    *,
    site: Site,
    max_images: int,
) -> None:
    _write(handle, step, site, summary=summaries.image_summary(tag, images, color, max_images))


@kernel("WriteAudioSummary", effects=_WRITES)
def _write_audio(
    handle: Array,
    step: Array,
    tag: Array,
    clips: Array,
    rate: Array,
    *,
    site: Site,
    max_outputs: int,
) -> None:
    _write(
        handle, step, site, summary=summaries.audio_summary(tag, clips, rate.item(), max_outputs)
    )


@kernel("WriteRawProtoSummary", effects=_WRITES)
def _write_serialized(handle: Array, step: Array, parts: Array, *, site: Site) -> None:
    _write(handle, step, site, summary=summaries.parsed(protos.Summary, b"".join(parts.flat)))


@kernel("WriteGraphSummary", effects=_WRITES)
def _write_graph(handle: Array, step: Array, graph_def: Array, *, site: Site) -> None:
    _write(handle, step, site, graph_def=graph_def.item())


@kernel("ImportEvent", effects=_WRITES)
def _import_event(handle: Array, event: Array, *, site: Site) -> None:
    held(handle, SummaryWriter).write(summaries.parsed(protos.Event, event.item()), site)
