"""The rewrite of sparse embedding lookups."""

from __future__ import annotations

from ..operation import Operation
from ..seam import call
from ..tensor import Tensor
from .folding import literal_of
from .local import has_single_use, rewrite

_FORMS = ("", "WithNumSegments")


@rewrite(*(f"SparseSegment{name}{form}" for name in ("Sum", "Mean", "SqrtN") for form in _FORMS))
def skip_unique_rows(segment: Operation) -> Tensor | None:
    """segment(gather(table, unique(ids).y), unique(ids).idx) -> segment(table, ids)"""
    rows, places, *rest = segment.inputs
    gather, unique = rows.op, places.op
    if (gather.type, unique.type) != ("GatherV2", "Unique") or not has_single_use(rows):
        return None
    table, distinct, axis = gather.inputs
    if distinct is not unique.outputs[0] or places is not unique.outputs[1]:
        return None
    if unique.defect or unique.control_inputs or distinct.dtype.name not in ("int32", "int64"):
        return None
    number = literal_of(axis)
    if number is None or number.array.tolist() != 0 or gather.attrs["batch_dims"]:
        return None
    return call(segment.type, table, unique.inputs[0], *rest)
