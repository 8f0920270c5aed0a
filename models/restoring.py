"""Give a new Session a model's values: restore its checkpoint, and then run its init op.

A stage that fails is split into steps. Those that cannot run block the variables and tables that
they would have set, and nothing else.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..graph.operation import Operation
from ..schemas.errors import (
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from .metadata import Metadata

if TYPE_CHECKING:
    from ..session.session import Session

FATAL = DataLossError, ResourceExhaustedError, DeadlineExceededError, CancelledError
"""These tell of a damaged file or of this moment, and not of one step."""

Stage = Callable[["Session"], object]


def restored_session(new_session: Callable[[], Session], metadata: Metadata) -> Session:
    session, done, is_clean = new_session(), list[Stage](), True
    try:
        for stage in _stages(session, metadata):
            try:
                stage(session)
                done.append(stage)
            except Error as error:
                if isinstance(error, FATAL) or not isinstance(stage, _Run):
                    raise
                if is_clean and not stage.is_optional:
                    _check_files(session, metadata)
                done.append(stage.without_failures(session, error))
                is_clean = False
        if not is_clean:  # Some steps have now run more than once.
            session.close()
            session = new_session()
            for stage in done:
                stage(session)
    except Error as error:
        session.close()
        raise error.within(f"cannot restore {str(metadata.file)!r}") from None
    if metadata.checkpoint and not metadata.has_checkpoint:
        session.missing_checkpoint = f"{metadata.checkpoint}.index"
    return session


def _check_files(session: Session, metadata: Metadata) -> None:
    """A checkpoint that lacks a file, or an asset that leads elsewhere, is no fault of one step."""
    files = session.runtime.files
    if metadata.snapshot and metadata.has_checkpoint:
        files.checkpoint(metadata.snapshot.prefix).check_files()
    for name in metadata.assets().values():
        with contextlib.suppress(NotFoundError, InvalidArgumentError, FailedPreconditionError):
            files.read_bytes(metadata.asset_path(name))


class _Run:
    def __init__(self, name: str, feeds: Mapping[str, Any], *, is_optional: bool = False) -> None:
        self._name, self._feeds, self.is_optional = name, feeds, is_optional

    def __call__(self, session: Session) -> None:
        session.run(self._name, self._feeds)

    def without_failures(self, session: Session, error: Error) -> Stage:
        from .restoring_steps import runnable_part  # Few models need it.

        if not session.cluster and self._name in session.graph:
            return runnable_part(session, self._name, self._feeds)
        if self.is_optional:
            return lambda session: None
        raise error


def _stages(session: Session, metadata: Metadata) -> Iterator[Stage]:
    feeds = {
        tensor: os.fsencode(metadata.asset_path(name))
        for tensor, name in metadata.assets().items()
        if tensor in session.graph
    }
    if metadata.snapshot and metadata.has_checkpoint:
        prefix, saver = metadata.snapshot.prefix, metadata.proto.saver_def
        if metadata.is_stored_by_node:
            yield lambda session: _restore_by_node(session, prefix, metadata)
        else:
            file = {saver.filename_tensor_name: os.fsencode(prefix)}
            yield _Run(saver.restore_op_name, feeds | file)
    if init_op := metadata.init_op():
        yield _Run(init_op, feeds)
    else:
        for name in metadata.collection("table_initializer").node_list.value:
            yield _Run(name, feeds, is_optional=True)


def _restore_by_node(session: Session, prefix: str, metadata: Metadata) -> None:
    """With no saver, the keys are the nodes' names, or those of the variables they are parts of."""
    from ..schemas.checkpoints.slices import Slice  # Few models have no saver.
    from .state import block, holds_state, keys_of, set_value

    checkpoint = session.runtime.files.checkpoint(prefix)
    parts = {
        x.variable_name.partition(":")[0]: x.save_slice_info_def
        for x in metadata.variables()
        if x.HasField("save_slice_info_def")
    }

    def stored(op: Operation) -> Sequence[Any]:
        (own, types), part = zip(*keys_of(op), strict=True), parts.get(op.name)
        if (keys := metadata.node_keys.get(op.name, own))[0] in checkpoint:
            return list(map(checkpoint.read, keys, types))
        if part is None or part.full_name not in checkpoint:
            return []
        extents = ":".join(map("{},{}".format, part.var_offset, part.var_shape))
        spec = " ".join([*map(str, part.full_shape), extents]).strip()
        return [checkpoint.read(part.full_name, types[0], Slice.parse(spec))]

    for op in filter(holds_state, session.graph):
        try:
            if arrays := stored(op):
                set_value(session, op, arrays)
        except FATAL:
            raise
        except Error as error:
            checkpoint.check_files()
            block(session, op, error)
