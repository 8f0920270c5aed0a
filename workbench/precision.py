"""What a narrow precision costs a model's results, and which layers lose most."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..graph.editing.roles import NameList
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import Array
from ..schemas.shapes import ShapeLike
from ..session.plan.precision import Precision, as_precision, covers
from .comparing import ATOL, RTOL, Divergence, mismatches, with_seeds
from .ports import Source, all_nodes, as_model, ports_of, with_function
from .running import results_of
from .samples import samples_for

_is_product = re.compile(r"(?!Depthwise).*(MatMul|Conv(\dD|V\d|$)|Einsum|Dot).*").fullmatch
_MAX_SUGGESTED = 5
_SUGGESTED_SHARE = 0.9  # Of the squared error, since the layers' errors are nearly independent.


class LayerLoss(NamedTuple):
    """What one product or convolution costs."""

    name: str
    """A name that `keep_float32` accepts."""
    op_type: str
    error: float
    """The largest error among the outputs, when this layer alone is narrow."""


class PrecisionLoss(NamedTuple):
    """What `diff_precision` finds."""

    errors: dict[str, float]
    """For each output, the norm of its change over its own norm. For one that is not made of
    floats, the share of its elements that change."""
    outputs: list[Divergence]
    """Those that differ by more than the tolerances."""
    layers: list[LayerLoss]
    """Those that change an output, the worst first."""
    keep_float32: list[str]
    """A suggestion: the names that were kept already, and a few of the worst layers."""
    error_if_kept: float
    """The largest error among the outputs, measured with that suggestion."""


@explains_arguments
def diff_precision(
    source: Source,
    precision: str | Precision,
    feeds: Mapping[Any, Any] | None = None,
    outputs: NameList = (),
    *,
    signature: str | None = None,
    shapes: Mapping[Any, ShapeLike] | None = None,
    seed: int = 0,
    rtol: float = RTOL,
    atol: float = ATOL,
) -> PrecisionLoss:
    """Compare a model in float32 with itself in another precision, both as native code.

    The other arguments are those of `diff_values`. The model is compiled once more for each
    product, with only that one narrow.
    """
    precision = as_precision(precision)
    model = with_seeds(with_function(as_model(source), signature))
    ports = ports_of(model, signature, list(feeds or ()), outputs)
    values = samples_for(ports, ports.keyed(feeds), ports.keyed(shapes), seed)

    def run(precision: Precision) -> dict[str, Array]:
        return results_of(ports, values, backend="native", precision=precision)

    def largest_error(precision: Precision) -> float:
        return max(_errors(exact, run(precision)).values())

    nodes = all_nodes(ports.model.graph.as_graph_def())
    layers = _Layers({node.name: node.op for node in nodes if _is_product(node.op)})
    narrow, exact = run(_Filtered(precision, layers.record)), run(Precision("float32"))
    errors = _errors(exact, narrow)
    losses = [
        LayerLoss(layers.short_name(path), layers.op_type(path), error)
        for path in (layers.found if any(errors.values()) else ())
        if (error := largest_error(_Filtered(precision, layers.only(path))))
    ]
    losses.sort(key=lambda layer: -layer.error)
    kept, error = list(precision.keep_float32), max(errors.values())
    if worst := _worst(losses):
        error_if_kept = largest_error(Precision(precision.name, kept + worst))
        if error_if_kept < error:
            kept, error = kept + worst, error_if_kept
    return PrecisionLoss(errors, mismatches(exact, narrow, rtol, atol), losses, kept, error)


class _Filtered(Precision):
    """A precision under which a function may keep further operations in float32."""

    _may_narrow: Callable[[str], bool]

    def __init__(self, precision: Precision, may_narrow: Callable[[str], bool]) -> None:
        super().__init__(precision.name, precision.keep_float32)
        object.__setattr__(self, "_may_narrow", may_narrow)

    def _keeps(self, path: str) -> bool:
        return super()._keeps(path) or not self._may_narrow(path)


class _Layers:
    """The products that are compiled, by their paths: their names under those of their callers."""

    def __init__(self, op_types: Mapping[str, str]) -> None:
        self._op_types = op_types
        self.found: dict[str, str] = {}
        """For each path, the node's name in its own graph or function."""

    def record(self, path: str) -> bool:
        self.found.update(self._product_at(path))
        return True

    def only(self, wanted: str) -> Callable[[str], bool]:
        return lambda path: path.startswith(wanted) and wanted in self._product_at(path)

    def op_type(self, path: str) -> str:
        return self._op_types[self.found[path]]

    def short_name(self, path: str) -> str:
        """The node's own name, with as many callers as it takes to tell it from the others."""
        name = self.found[path]
        for caller in path.removesuffix(name).split("/")[-2::-1]:
            if sum(covers(name, other) for other in self.found) == 1:
                break
            name = f"{caller}/{name}"
        return name

    def _product_at(self, path: str) -> dict[str, str]:
        """Find the product that an operation is, or that it replaced and is named under."""
        parts = path.split("/")
        for stop in range(len(parts), 0, -1):
            for start in range(stop):
                if (name := "/".join(parts[start:stop])) in self._op_types:
                    return {"/".join(parts[:stop]): name}
        return {}


def _worst(losses: list[LayerLoss]) -> list[str]:
    """The first few layers, which account for most of the error."""
    totals = list(itertools.accumulate(layer.error * layer.error for layer in losses))
    count = 1 + sum(total < _SUGGESTED_SHARE * totals[-1] for total in totals)
    return [layer.name for layer in losses[: min(count, _MAX_SUGGESTED)]]


def _errors(exact: Mapping[str, Array], narrow: Mapping[str, Array]) -> dict[str, float]:
    return {key: _error(np.asarray(x), np.asarray(narrow[key])) for key, x in exact.items()}


def _error(exact: Array, narrow: Array) -> float:
    if exact.shape != narrow.shape:
        return 1.0
    dtype = dtypes.of_numpy(exact.dtype)
    if not (dtype.is_floating or dtype.is_complex):
        return float(np.count_nonzero(exact != narrow)) / max(exact.size, 1)
    x, y = (v.astype(np.complex128 if dtype.is_complex else np.float64) for v in (exact, narrow))
    is_finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~is_finite], y[~is_finite], equal_nan=True):
        return math.inf
    change, size = (float(np.linalg.norm(v)) for v in (x[is_finite] - y[is_finite], x[is_finite]))
    return change and (change / size if size else math.inf)
