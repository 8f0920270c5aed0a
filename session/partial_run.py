"""A run in several steps, which share their intermediate values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from ..graph.operation import Operation
from ..graph.order import needed_by
from ..graph.rewrites.draft import UNCHANGED
from ..schemas.concurrency import Lock
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from .plan.functions import Functions, as_live_arrays
from .plan.program import run_steps
from .plan.request import Plan, Request


@public()
class PartialRun:
    """The handle that `Session.partial_run_setup` returns."""

    def __init__(self, owner: object, request: Request, functions: Functions) -> None:
        self.owner = owner
        self._graph = request.body.graph
        # Left unchanged, each declared target is one operation of the program.
        program = Plan(request, functions, UNCHANGED).executable.general
        body = program.body
        self._steps = {step.origin: step for step in program.steps}
        self._values: dict[Hashable, Any] = dict(program.constants)
        self._unfed = dict(zip(request.fed, body.inputs, strict=True))
        self._unfetched: dict[Any, Any] = dict(zip(request.body.outputs, body.outputs, strict=True))
        for op in request.body.targets:
            self._unfetched[op] = body.graph.nodes.by_name.get(op.name)
        self._declared = {"feed": set(self._unfed), "fetch": set(self._unfetched)}
        self._inputs = set(body.inputs)
        self._lock = Lock()

    def step(self, fetches: Any, feeds: Mapping[Any, Any]) -> Any:
        request = Request(self._graph, fetches, feeds)
        arrays = [array.copy() for array in request.arrays(feeds.values())]
        with self._lock:
            if not self._unfed and not self._unfetched:
                raise InvalidArgumentError("the partial run is over: all is fed and fetched")
            self._check_pending(request.fed, self._unfed, "feed")
            self._check_pending(request.fetched, self._unfetched, "fetch")
            operations = self._needed(request)
            for tensor, array in zip(request.fed, arrays, strict=True):
                self._values[self._unfed.pop(tensor)] = array
            for op in operations:
                if op in self._steps:
                    run_steps([(self._steps[op], ())], self._values)
                    del self._steps[op]  # One that fails stays, and fails again if it is needed.
            results = [self._values[self._unfetched[x]] for x in request.body.outputs]
            for item in request.fetched:
                self._unfetched.pop(item, None)
        results = as_live_arrays(results, [repr(x.name) for x in request.body.outputs])
        return request.packed(results, results)

    def __repr__(self) -> str:
        return f"<PartialRun with {len(self._unfed)} to feed and {len(self._unfetched)} to fetch>"

    def _check_pending(self, items: Any, pending: Mapping[Any, Any], verb: str) -> None:
        for item in items:
            if item not in pending:
                reason = "a second time" if item in self._declared[verb] else "without declaring it"
                raise InvalidArgumentError(f"a partial run cannot {verb} {item.name!r} {reason}")

    def _needed(self, request: Request) -> list[Operation]:
        wanted = [x for item in request.fetched if (x := self._unfetched[item]) is not None]
        roots = [getattr(x, "op", x) for x in wanted if x not in self._inputs]
        operations = needed_by(roots, self._inputs)
        read = {*wanted, *(tensor for op in operations for tensor in op.inputs)}
        for tensor, copy in self._unfed.items():
            if copy in read and not any(tensor is other for other in request.fed):
                raise InvalidArgumentError(
                    f"the fetches need {tensor.name!r}, which is not fed yet"
                )
        return operations
