"""The contract between a plan and a back end.

A back end turns a body into a Schedule. The body is pruned, inlined and folded, and its facts are
as exact as the shapes of this run's feeds make them, except that the compiler's have the sizes that
may change left open. The functions of its If, Case and While nodes are prepared likewise:
`function.bodies.body_of` gives them. A back end takes the operations that it can do better, and
leaves the rest to their kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ...function.compiling import Options
from ...graph.body import Body
from ...graph.operation import GraphTensor, Operation
from ...schemas.dtypes import Array
from .background import Compiler
from .precision import FLOAT32, Precision


class Planning(NamedTuple):
    threads: int
    """How many threads the user allows, or 0 for as many as the process may use."""
    jit: Options | None = None
    """What the user asked of the `jit` back end."""
    device: str = ""
    """The device for regions whose nodes ask for none."""
    hidden_types: frozenset[str] = frozenset()
    """The types of device that the config's `device_count` rules out."""
    inputs: Sequence[Any] = ()
    """Those of the run that the plan is made for. With `runtime`, they lead to its variables."""
    runtime: Any = None
    is_optional: bool = False
    """Whether the user named no compiler. If `schedule` then raises, the interpreter runs."""
    weights: Sequence[Array] = ()
    """The values of the variables that the body holds as constants, or does not use."""
    compiler: Compiler = Compiler()
    """What a region hands any later compilation to, and what tells long work to stop."""
    precision: Precision = FLOAT32

    @property
    def must_compile(self) -> bool:
        return bool(self.jit and self.jit.must_compile)


class Region(NamedTuple):
    """Operations without effects that a back end computes as one step."""

    operations: Sequence[Operation]
    """In an order in which they can run."""
    inputs: Sequence[GraphTensor]
    """What `run` takes. It leaves out constants that the region holds for itself."""
    outputs: Sequence[GraphTensor]
    run: Callable[..., Sequence[Array] | None]
    """Gives arrays that it will not touch again, and never writes to its inputs.

    It may be called from several threads at once. None declines the call, for a bad index say:
    the operations' kernels then run in its place, and raise the error. A region that has by then
    run ops with effects declines by raising `journal.DeclinedAfterEffects`.
    """
    label: str
    """One line for `Session.explain`, starting with the back end's name."""
    details: Callable[[], Sequence[str]] = tuple
    """Further lines for `Session.explain`."""
    work: Callable[[], Mapping[str, float]] = dict
    """The time that its runs so far spent on each operation, by name, in any unit."""


class Substitute(NamedTuple):
    """What a back end runs in the place of one operation's kernel."""

    backend: str
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
    """Takes the kernel, to fall back on, and gives a function with the same convention.

    A value that only other substitutes read need not be an array, but has a `shape`.
    """


class Schedule(NamedTuple):
    steps: Sequence[Operation | Region]
    """In running order. Constants may be left out."""
    reasons: Mapping[Operation, str]
    """Why operations were left to their kernels."""
    substitutes: Mapping[Operation, Substitute] = {}


class Backend(Protocol):
    name: str
    compiles_on_first_run: bool
    """Whether its regions, and not only `schedule`, may fail to compile."""

    def is_installed(self) -> bool:
        """Whether it is worth trying. This imports nothing."""

    def load(self) -> object:
        """Import it, or raise an error that says what is wrong with the package it needs."""

    def schedule(self, body: Body, planning: Planning) -> Schedule: ...

    def warn_of_failure(self, error: Exception) -> None:
        """Say that the interpreter stands in for it, once in a process."""


class Backends(NamedTuple):
    """Every back end, by the part that it plays."""

    interpreter: Backend
    """Always works. `auto` starts on it, and it stands in for a compiler that fails."""
    compiler: Backend
    """What `auto` moves a hot plan to."""
    jit: Backend
    """What `jit_compile` and `global_jit_level` ask for."""
