"""Run one model on many batches, on several workers at once."""

from __future__ import annotations

import collections
import contextlib
import heapq
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from ..eager.scope import check_cancellations
from ..models.model import Model
from ..models.signatures import DEFAULT_SIGNATURE, Signature
from ..schemas.arguments import explains_arguments
from ..schemas.errors import AbortedError, Error, InvalidArgumentError, UnavailableError
from ..session.plan.request import as_feed, fed_tensor
from ..session.plan.settings import backend_named
from .connection import RemoteHandle, first_ready, fresh_key
from .leases import ClientOptions, Lease, close_leases, lease_on
from .model_transfer import files_of
from .wire import LARGEST_INLINE_BYTES
from .workers import Cluster, Worker

_BATCHES_PER_WORKER = 2
"""One runs while the next is being sent."""
_RESULTS_AHEAD_PER_WORKER = 16
"""Bounds the results that are buffered while waiting for a slow worker."""
_LOSSES_PER_BATCH = 3
"""A batch that crashes its worker would otherwise crash them all."""
_LIVENESS_TIMEOUT_SECONDS = 5.0
_LOADING = -1


@explains_arguments
def map_batches(
    model: Model | Signature,
    batches: Iterable[Any],
    workers: Cluster | Iterable[Worker],
    *,
    backend: str = "auto",
    optimize: bool = True,
    progress: bool = True,
) -> Iterator[dict[str, Any]]:
    """The results of a signature for each batch, in order. A Model stands for its default one.

    A batch is a dict of the signature's inputs, or the value of its only one. Each worker loads the
    model once. The batches of one that is lost go to the others. With `progress`, a terminal shows
    a bar.
    """
    signature = model.signatures[DEFAULT_SIGNATURE] if isinstance(model, Model) else model
    if not isinstance(signature, Signature):
        raise InvalidArgumentError(f"expected a Model or a signature, not {model!r:.60}")
    chosen = workers.workers.values() if isinstance(workers, Cluster) else workers
    chosen = list(chosen) if isinstance(chosen, Iterable) else []
    if not chosen or not all(isinstance(worker, Worker) for worker in chosen):
        raise InvalidArgumentError(f"expected a Cluster or a list of Workers, not {workers!r:.60}")
    if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
        raise InvalidArgumentError(f"batches is an iterable of batches, not {batches!r:.60}")
    backend_named(backend)
    return _mapped(
        signature, batches, chosen, ClientOptions(backend=backend, optimize=optimize), progress
    )


def _mapped(
    signature: Signature,
    batches: Iterable[Any],
    workers: list[Worker],
    client_options: ClientOptions,
    shows: bool,
) -> Iterator[dict[str, Any]]:
    total = len(batches) if isinstance(batches, Sized) else None
    pool = _Pool(signature, batches)
    with contextlib.closing(pool), _progress_bar(total, shows) as advance:
        pool.load(workers, client_options)
        for result in pool.results():
            advance(len(pool.models))
            yield result


class _Pool:
    def __init__(self, signature: Signature, batches: Iterable[Any]) -> None:
        self._signature, self._fresh = signature, iter(batches)
        self.models: dict[Lease, RemoteHandle] = {}
        """The loaded model of each live worker."""
        self._loading: set[Lease] = set()
        self._sent: dict[Any, tuple[Lease, int]] = {}
        self._feeds: dict[int, Any] = {}
        """A batch is kept until its result has come: here, or if it is large, in Ray's store."""
        self._retries: list[int] = []
        self._losses: collections.Counter[int] = collections.Counter()
        self._done: dict[int, dict[str, Any] | Exception] = {}
        self._read = 0
        self._is_exhausted = False
        self._last_loss: Error | None = None

    def load(self, workers: list[Worker], client_options: ClientOptions) -> None:
        files = workers[0].connection.store(
            files_of(self._signature.model)
        )  # A node fetches it once.
        for worker in {worker.address: worker for worker in workers}.values():
            try:
                lease = lease_on(worker.connection, client_options)
                self.models[lease] = model = RemoteHandle(lease)
                arguments = fresh_key(), model.key, self._signature.name
                reference = lease.send("work", "load_model", *arguments, stored=files)
                self._sent[reference] = lease, _LOADING
                self._loading.add(lease)
            except UnavailableError as error:
                self._last_loss = error

    def results(self) -> Iterator[dict[str, Any]]:
        position = 0
        while True:
            self._send_batches()
            if position in self._done:
                if isinstance(result := self._done.pop(position), Exception):
                    raise result
                position += 1
                yield result
            elif self._is_exhausted and not self._feeds:
                return
            elif self._sent:
                connections = {reference: lease for reference, (lease, _) in self._sent.items()}
                for reference in first_ready(connections):
                    self._process_reply(reference)
                check_cancellations()
            else:
                raise UnavailableError(
                    f"every worker was lost before batch {position} was done. The last:\n"
                    f"  {self._last_loss}"
                )

    def close(self) -> None:
        close_leases(self.models)

    def _send_batches(self) -> None:
        busy = [lease for lease, _ in self._sent.values()]
        for depth in range(_BATCHES_PER_WORKER):
            for lease in [x for x in self.models if x not in self._loading]:
                if busy.count(lease) <= depth and (index := self._next_batch(lease)) is not None:
                    self._sent[self._send(lease, self._feeds[index])] = lease, index
                    busy.append(lease)

    def _send(self, lease: Lease, feeds: Any) -> Any:
        arguments = "work", "batch", fresh_key(), self.models[lease].key
        if isinstance(feeds, dict):
            return lease.send(*arguments, feeds)
        return lease.send(*arguments, stored=feeds)

    def _next_batch(self, lease: Lease) -> int | None:
        if self._retries:
            return heapq.heappop(self._retries)
        if self._is_exhausted or len(self._done) >= _RESULTS_AHEAD_PER_WORKER * len(self.models):
            return None
        index, self._read = self._read, self._read + 1
        try:
            for batch in self._fresh:
                self._feeds[index] = self._copy_of(batch, index, lease)
                return index
        except Exception as error:  # The results before it are still given.
            self._done[index] = error
        self._is_exhausted = True
        return None

    def _copy_of(self, batch: Any, index: int, lease: Lease) -> Any:
        """Copy a batch, since the iterator may reuse its buffer."""
        given = ((), dict(batch)) if isinstance(batch, Mapping) else ((batch,), {})
        try:
            graph, feeds = self._signature.model.graph, self._signature.feeds(*given)
            arrays = {x: as_feed(fed_tensor(graph, x), value) for x, value in feeds.items()}
            if sum(array.nbytes for array in arrays.values()) > LARGEST_INLINE_BYTES:
                return lease.store(arrays)
            return {name: array.copy() for name, array in arrays.items()}
        except Error as error:
            raise error.within(f"batch {index}") from None

    def _process_reply(self, reference: Any) -> None:
        lease, index = self._sent.pop(reference)
        try:
            result = lease.result(reference)
        except (UnavailableError, AbortedError) as error:
            if lease.is_alive(_LIVENESS_TIMEOUT_SECONDS) and index != _LOADING:
                result = error  # It is the model's own.
            else:
                self._lose(lease, index, error)
                return
        except Error as error:
            if index == _LOADING:
                raise error.within("cannot load the model") from None
            result = error
        self._loading.discard(lease)
        if index != _LOADING:
            self._settle(index, result)

    def _settle(self, index: int, result: dict[str, Any] | Error) -> None:
        self._done[index] = result.within(f"batch {index}") if isinstance(result, Error) else result
        del self._feeds[index], self._losses[index]

    def _lose(self, lease: Lease, index: int, error: Error) -> None:
        self._last_loss = error
        self.models.pop(lease, None)
        lease.close()
        if index == _LOADING:
            return
        self._losses[index] += 1
        if self._losses[index] < _LOSSES_PER_BATCH:
            heapq.heappush(self._retries, index)
        else:
            problem = f"{_LOSSES_PER_BATCH} workers were lost while they had it. The last:"
            self._settle(index, UnavailableError(f"{problem}\n  {error}"))


@contextlib.contextmanager
def _progress_bar(total: int | None, shows: bool) -> Iterator[Callable[[int], None]]:
    from rich import console, progress  # It is slow to import.

    terminal = console.Console(file=sys.stderr)
    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    is_hidden = not (shows and (terminal.is_terminal or terminal.is_jupyter))
    with progress.Progress(
        *columns, console=terminal, disable=is_hidden, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Loading the model", total=total)
        yield lambda workers: bar.update(
            task, advance=1, description=f"Batches on {workers} workers"
        )
