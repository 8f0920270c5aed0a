"""Session: runs parts of one graph, and holds its variables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

from ..function import nest
from ..function.compiling import Options
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.memory import Reclaimer, constant_bytes, reclaim
from ..graph.tensor import Tensor
from ..opdefs.failures import as_error
from ..opdefs.kernels import quiet_context, replacement_listeners
from ..schemas import activity
from ..schemas.arguments import explains_arguments
from ..schemas.attrs import FunctionRef
from ..schemas.concurrency import Lock
from ..schemas.devices import DeviceAttributes
from ..schemas.errors import (
    CancelledError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from ..schemas.providers import provider
from ..schemas.public import public
from .access import FileAccess, PathLike
from .colocation import GraphPlacement
from .explain import explain, stand_in_feeds, step_seconds
from .interrupts import current_check
from .observed import observe_locally, run_observed
from .partial_run import PartialRun
from .plan.cache import PlanCache
from .plan.functions import Functions
from .plan.precision import Precision, check_kept_names
from .plan.program import Program
from .plan.request import Plan, Request
from .plan.settings import Settings, as_config

_epoch = 0
"""A counter that each new kernel or limit raises, to invalidate the plans of every Session."""


@replacement_listeners.append
def _start_epoch() -> None:
    global _epoch
    _epoch += 1


class RemoteCluster(Protocol):
    """The workers behind a Session's `target`."""

    devices: list[DeviceAttributes]

    def plan(self, request: Request, placement: GraphPlacement) -> Any:
        """A plan like the Session's own, that also has `observe` and `explain`."""

    def close(self) -> None: ...


@public(
    "__init__ graph run make_callable partial_run_setup partial_run explain extend",
    "warm_up list_devices close",
)
class Session:
    """Runs parts of a graph. Several threads may use one Session at once.

    `config` is a ConfigProto or its bytes. `backend` is 'numpy', 'native', 'xla', `xla.Options`, or
    'auto', which starts on numpy and compiles what proves hot. A `precision` of 'bfloat16' or
    'int8' lets compiled products round their float32 operands to that type. With `optimize=False`,
    every node runs as it is written. A graph that was loaded from a file may touch only its own
    checkpoint and assets, and the paths in `allow_read` and `allow_write`. With a worker's
    `target`, the graph runs on that worker's cluster.
    """

    @explains_arguments
    def __init__(
        self,
        graph: Graph,
        config: Any = None,
        *,
        backend: str | Options = "auto",
        precision: str | Precision = "float32",
        optimize: bool = True,
        allow_read: Iterable[PathLike] = (),
        allow_write: Iterable[PathLike] = (),
        target: str = "",
    ) -> None:
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(f"a Session needs a Graph, not a {type(graph).__name__}")
        graph.versions.check_readable()
        self.graph = graph
        """The graph that it runs. Edits and new nodes count from the next run."""
        self._config = as_config(config)
        self._timeout_ms = self._config.operation_timeout_in_ms if self._config else 0
        settings = Settings.of(self._config, backend, optimize, precision)
        check_kept_names(settings.planning.precision, graph)
        files = _file_access(graph, allow_read, allow_write)
        self._functions = Functions(settings, files)
        self.runtime = self._functions.runtime
        self.cluster: RemoteCluster | None = None
        if target:
            self.cluster = provider("session_cluster")(
                target, self._config, backend, optimize, precision, files
            )
        self._placement = GraphPlacement(
            graph, self._config, self.cluster.devices if self.cluster else None
        )
        self._plans = PlanCache()
        self._version: Hashable = None
        self.missing_checkpoint = ""
        """The file that would have given a loaded model's variables their values."""
        self._is_closed = False
        self._lock = Lock()
        runtime = self.runtime
        self._reclaimer = Reclaimer(lambda: constant_bytes(graph) + runtime.held_bytes())

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """Compute tensors and run operations, given as objects or names, alone or nested.

        The result nests alike, with an array for each tensor and None for each operation.
        `options` is a RunOptions, and `run_metadata` a RunMetadata to fill.
        """
        if not (feed_dict is None or type(feed_dict) is dict or isinstance(feed_dict, Mapping)):
            kind = type(feed_dict).__name__
            raise InvalidArgumentError(f"feeds should map tensors to values, and not be a {kind}")
        plan = self._plan(fetches, tuple(feed_dict or ()))
        return self._execute(plan, feed_dict.values() if feed_dict else (), options, run_metadata)

    @explains_arguments
    def make_callable(self, fetches: Any, feed_list: Sequence[Any] = ()) -> Callable[..., Any]:
        """A function from a value for each of `feed_list` to what `run` would return."""
        feeds = _listed_feeds(feed_list)
        self._plan(fetches, feeds)

        def call(*values: Any) -> Any:
            if len(values) != len(feeds):
                raise InvalidArgumentError(f"expected {len(feeds)} feeds, but got {len(values)}")
            return self._execute(self._plan(fetches, feeds), values, None, None)

        return call

    @explains_arguments
    def partial_run_setup(self, fetches: Any, feeds: Sequence[Any] = ()) -> PartialRun:
        """Declare everything that the steps of one run will feed and fetch."""
        self._check_open()
        if self.cluster:
            raise UnimplementedError("a Session with a target has no partial runs")
        request = Request(self.graph, fetches, _listed_feeds(feeds))
        self._placement.check(request.body)
        return PartialRun(self, request, self._functions)

    @explains_arguments
    def partial_run(
        self, handle: PartialRun, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        """One step of a partial run. It shares intermediate values with the earlier steps."""
        self._check_open()
        if not isinstance(handle, PartialRun) or handle.owner is not self:
            raise InvalidArgumentError("the handle is not from this Session's partial_run_setup")
        return quiet_context().run(handle.step, fetches, feed_dict or {})

    @explains_arguments
    def explain(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, *, profile: bool = False
    ) -> str:
        """What a run with these feeds does: the optimized steps, and the back end of each.

        A placeholder with no feed counts as zeros, with 1 for each unknown size. With `profile` it
        also does the run, effects included, and times each step.
        """
        feeds = dict(feed_dict or {})
        feeds |= stand_in_feeds(Request(self.graph, fetches, feeds).body)
        plan = self._plan(fetches, tuple(feeds))
        if self.cluster:
            return plan.explain()
        inputs = plan.request.arrays(feeds.values())
        return quiet_context().run(explain, plan, inputs, self._functions.settings, profile)

    @explains_arguments
    def warm_up(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> None:
        """Compile now, so that runs with these fetches and feeds are fast from the first.

        The values are an example, which stands for all sizes that the graph leaves open. Nothing
        runs, so it has no effects.
        """
        feeds = dict(feed_dict or {})
        plan = self._plan(fetches, tuple(feeds))
        if not self.cluster:
            quiet_context().run(plan.executable.warm_up, plan.request.arrays(feeds.values()))

    def run_timed(self, fetches: Any, feeds: Mapping[Any, Any]) -> tuple[Program, list[float]]:
        """Do a local run. Return the program that did it, and the seconds of each of its steps."""
        plan, context = self._plan(fetches, tuple(feeds)), quiet_context()
        inputs = plan.request.arrays(feeds.values())
        program = context.run(plan.executable.program_for, inputs)
        return program, context.run(step_seconds, program, inputs)

    def run_until(self, check: Callable[[], None], fetches: Any, feeds: Mapping[Any, Any]) -> Any:
        """A run that ends early if `check` raises."""
        plan, context = self._plan(fetches, tuple(feeds)), quiet_context()
        inputs = plan.request.arrays(feeds.values())
        context.run(current_check.set, check)
        return plan.finish(context.run(plan.executable, *inputs), inputs)

    def run_function(self, function: Definition, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run a function with this Session's options, state and files, on arrays of its types."""
        with self._lock:
            self._drop_stale_plans()
            if (run := self._plans.get(function)) is None:
                run = self._functions.prepare(FunctionRef("", None, function))
                self._plans.add(function, run)
        activity.session_runs.tick()
        if self._timeout_ms <= 0:
            return quiet_context().run(run, *inputs)
        arguments = inputs, self._timeout_ms, None, None
        return quiet_context().run(run_observed, lambda given, *_: run(*given), *arguments)

    def extend(self, graph_def: Any) -> None:
        """Add the nodes of a GraphDef, which may read those already in the graph."""
        self._check_open()
        self.graph.extend(graph_def)

    def list_devices(self) -> list[DeviceAttributes]:
        """Every device on which it can place nodes."""
        self._check_open()
        return list(self._placement.devices)

    def close(self) -> None:
        """Free the variables and plans. Closing again does nothing."""
        with self._lock:
            self._is_closed, self._version = True, None
            size = self.runtime.held_bytes()
            self._plans.clear()
            self._functions.clear()
            self._functions.runtime.clear()
            if self.cluster:
                self.cluster.close()
        reclaim(size)

    def __repr__(self) -> str:
        return f"<Session {'closed ' * self._is_closed}on {self.graph!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise CancelledError("the Session is closed")

    def _plan(self, fetches: Any, feeds: tuple[Any, ...]) -> Any:
        graph = self.graph
        version = graph.nodes.edit_count, graph.library.edit_count, _epoch
        key = (fetches if type(fetches) is str else _fetch_key(fetches)), feeds
        if version == self._version and (plan := self._plans.get(key)):
            activity.plan_cache_hits.tick()
            return plan
        with self._lock:
            self._drop_stale_plans()
            if (plan := self._plans.get(key)) is None:
                request = Request(graph, fetches, feeds)
                self._placement.check(request.body)
                with activity.span("plan", "compile"):
                    plan = (
                        self.cluster.plan(request, self._placement)
                        if self.cluster
                        else Plan(request, self._functions)
                    )
                self._plans.add(key, plan)
                activity.plans.tick()
            return plan

    def _drop_stale_plans(self) -> None:
        self._check_open()
        version = self.graph.nodes.edit_count, self.graph.library.edit_count, _epoch
        if version != self._version:
            self._plans.clear()
            self._functions.clear()
            self._version = version

    def _execute(self, plan: Any, values: Iterable[Any], options: Any, run_metadata: Any) -> Any:
        try:
            inputs = plan.request.arrays(values)
            activity.session_runs.tick()
            is_plain = options is None and self._timeout_ms <= 0
            if is_plain and not activity.recording:
                return plan.finish(quiet_context().run(plan.executable, *inputs), inputs)
            observe = (
                plan.observe if self.cluster else partial(observe_locally, plan, self._placement)
            )
            arguments = observe, inputs, self._timeout_ms, options, run_metadata
            call: Any = (plan.executable, *inputs) if is_plain else (run_observed, *arguments)
            with activity.span("Session.run", "run"):
                return plan.finish(quiet_context().run(*call), inputs)
        except MemoryError as error:  # In converting a feed, compiling, or copying a result.
            raise as_error(error).within("cannot finish the run") from None
        except FailedPreconditionError as error:
            if not (self.missing_checkpoint and "variable" in error.message):
                raise
            hint = f"The model came without its checkpoint: {self.missing_checkpoint!r} is missing."
            raise FailedPreconditionError(error.message, hint=hint) from None


def _listed_feeds(feeds: Any) -> tuple[Any, ...]:
    if isinstance(feeds, str | Tensor):  # Iterating would give its characters, or its rows.
        raise InvalidArgumentError(f"expected a list of the tensors to feed, not {feeds!r:.60}")
    return tuple(feeds)


def _fetch_key(fetches: Any) -> Hashable:
    leaves, structure = nest.flatten(fetches)
    # A plan holds what it fetches, so these ids stay taken. Anything else is refused by Request.
    return structure, *[x if isinstance(x, str) else _identity(x) for x in leaves]


def _identity(item: Any) -> int:
    return id(item.as_graph_element() if hasattr(item, "as_graph_element") else item)


def _file_access(graph: Graph, read: Iterable[PathLike], write: Iterable[PathLike]) -> FileAccess:
    if isinstance(read, str | bytes) or isinstance(write, str | bytes):
        raise InvalidArgumentError("allow_read and allow_write each take a list of paths")
    if graph.own_files is None:
        return FileAccess()
    written = list(write)
    return FileAccess([*read, *written], written, graph.own_files)
