"""The methods that rewritten code calls in place of Python's own control flow."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Sized
from types import TracebackType
from typing import Any, Self

from ...graph.seam import call
from ...graph.tensor import refusal
from .analysis import Site
from .branches import Branch
from .loops import Loop
from .operands import is_symbolic, truth
from .regions import Jumps, Variables
from .scope import ConversionError, Scope
from .sequences import as_indexed, python_iterable

_MOST_GUARDED_ITERATIONS = 1000
_MOST_REPEATS = 100
"""How deep one branch may nest in itself."""


class _Fork:
    """A branch that has begun. `taken` is the arm that Python chose, or the node being built."""

    __slots__ = ("taken", "tested")

    def __init__(self, taken: bool | Branch, tested: Any = None) -> None:
        self.taken, self.tested = taken, tested


class _Looping:
    """A loop that has begun."""

    def __init__(self, site: Site, regions: int) -> None:
        self.site, self.regions = site, regions
        self.staged: Loop | None = None
        self.is_broken = False


class Frame:
    """One call of a converted function.

    A jump is Python's own unless it would leave a region. Then it sets flags, on which the
    statements that it would have skipped are made to depend.
    """

    def __init__(self, variables: Variables, sites: Sequence[Site]) -> None:
        self._variables, self._sites, self._numbers = variables, sites, variables.scope.numbers
        self._stack: list[Any] = []
        self._regions = 0
        """How many of its branches and loops are being traced."""
        self._stopped: Any = False
        self._raised: Any = None
        self.held: Any = None

    def __enter__(self) -> Self:
        self._whole = self.protected()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._whole.__exit__(*exception)
        del self._whole, self._raised
        if exception[0] is None:
            self._variables.check_copies()

    def protected(self) -> _Protected:
        return _Protected(self, None)

    def finalizing(self) -> _Protected:
        """For a `finally` block, which runs whatever jump is pending."""
        pending, self._variables.jumps = self._variables.jumps, Jumps()
        return _Protected(self, pending)

    def fork(self, test: Any, site: int) -> bool:
        """Begin a branch, and tell whether to run its first arm."""
        if is_symbolic(test):
            self._check_depth(self._sites[site])
            return self._stage(Branch(self._variables, self._sites[site], truth(test)), test)
        taken = bool(test)
        self._stack.append(_Fork(taken, test))
        return taken

    def _check_depth(self, site: Site) -> None:
        regions = self._variables.scope.regions
        if len(regions) >= _MOST_REPEATS and sum(x.site is site for x in regions) >= _MOST_REPEATS:
            raise self._variables.refusal(
                site,
                "a function calls itself until a tensor says to stop, so its trace would not end",
                "Write a `while` loop.",
            )

    def fork_unless_jumped(self, site: int) -> bool:
        return self._fork_unless(self._variables.jumps.skip, site)

    def fork_unless_stopped(self, site: int) -> bool:
        return self._fork_unless(self._stopped, site)

    def _fork_unless(self, flag: Any, site: int) -> bool:
        if type(flag) is bool:
            return self.fork(not flag, site)
        return self._stage(
            Branch(self._variables, self._sites[site], call("LogicalNot", flag), flag)
        )

    def _stage(self, branch: Branch, tested: Any = None) -> bool:
        self._stack.append(_Fork(branch, tested))
        self._regions += 1
        return True

    def other(self) -> bool:
        """Whether to run the second arm."""
        taken = self._stack[-1].taken
        if type(taken) is bool:
            return not taken
        taken.switch()
        return True

    def join(self, first: Any = None, second: Any = None) -> Any:
        """End a branch, and give its value if it is an expression."""
        taken = self._stack[-1].taken
        if type(taken) is bool:
            value = first if taken else second
        else:
            value = taken.join((first, second))
            self._regions -= 1
        self._stack.pop()
        return value

    def tested(self) -> Any:
        return self._stack[-1].tested

    def hold(self, value: Any) -> Any:
        self.held = value
        return value

    def left(self, left: Any, right: Any) -> Any:
        """The left operand of an operator, whose right one is then `held`."""
        if self._numbers.tensors:
            left, right = self._numbers.promoted(left, right)
        self.held = right
        return left

    def right(self, left: Any, right: Any) -> Any:
        return self._numbers.promoted(left, right)[1]

    def start_while(self, site: int) -> None:
        self._stack.append(_Looping(self._sites[site], self._regions))

    def test(self, condition: Any) -> bool:
        """Whether to run the body. Python iterates until the condition is a tensor."""
        loop = self._stack[-1]
        if loop.staged:
            loop.staged.close(truth(condition))
            self._regions -= 1
            return False
        if not is_symbolic(condition):
            return bool(condition)
        loop.staged = Loop(self._variables, loop.site)
        self._regions += 1
        loop.staged.open_while(truth(condition))
        return True

    def start_for(self, iterable: Any, site: int, is_named: bool) -> Iterator[Any]:
        self.start_while(site)
        loop, indexed = self._stack[-1], as_indexed(iterable)
        if indexed is None or (indexed.length is not None and self._needs_unrolling(loop.site)):
            return self._python_items(python_iterable(iterable), loop.site, is_named)
        count, item_at = indexed.open()
        loop.staged = Loop(self._variables, loop.site, runs_once=bool(indexed.length))
        self._regions += 1
        return self._traced_item(loop.staged, item_at(loop.staged.open_for(count)))

    def _needs_unrolling(self, site: Site) -> bool:
        slots = self._variables.snapshot(site.mentioned).slots() if site.indexed else ()
        indexed = (value for slot, value in slots if slot.label in site.indexed)
        return site.collects or any(isinstance(x, list | tuple | dict) for x in indexed)

    def _traced_item(self, loop: Loop, item: Any) -> Iterator[Any]:
        yield item
        loop.close()
        self._regions -= 1

    def _python_items(self, iterable: Any, site: Site, is_named: bool) -> Iterator[Any]:
        variables, guarded = self._variables, 0
        check_not_shared(variables.scope, iterable)
        for item in iterable:
            yield item
            if variables.jumps.stop is True:
                return
            guarded += variables.jumps.stop is not False and not isinstance(iterable, Sized)
            if guarded > (0 if is_named else _MOST_GUARDED_ITERATIONS):
                raise variables.refusal(
                    site,
                    "a tensor ends a loop over an iterator, which the trace would have to use up",
                    "Loop over a list or ops.range, or write a `while` loop.",
                )

    def set_loop_options(
        self, *, maximum_iterations: Any = None, shape_invariants: Any = ()
    ) -> None:
        loops = [x for x in self._stack if type(x) is _Looping]
        if loops and loops[-1].staged:
            loops[-1].staged.set_options(maximum_iterations, shape_invariants)

    def end_iteration(self) -> None:
        jumps = self._variables.jumps
        if jumps.skip is not jumps.stop:
            self._variables.jumps = jumps._replace(skip=jumps.stop)

    def end_loop(self) -> None:
        loop, jumps = self._stack.pop(), self._variables.jumps
        self._stopped = loop.is_broken or jumps.stop
        returned = True if loop.site.is_endless and jumps.returned is not False else jumps.returned
        self._variables.jumps = Jumps(returned, returned, returned, jumps.result)

    def breaks(self, site: int) -> bool:
        """Whether Python is to make the jump."""
        return self._jump(site, stop=True)

    def continues(self, site: int) -> bool:
        return self._jump(site, stop=False)

    def _jump(self, site: int, *, stop: bool) -> bool:
        depth = max(i for i, x in enumerate(self._stack) if type(x) is _Looping)
        loop = self._stack[depth]
        if loop.regions == self._regions:
            del self._stack[depth + 1 :]
            loop.is_broken = stop
            return True
        self._variables.jumps = Jumps(True, stop, needed=self._sites[site].live)
        return False

    def returns(self, value: Any) -> bool:
        is_traced = self._regions > 0
        self._variables.jumps = Jumps(is_traced, is_traced, is_traced, value)
        return not is_traced

    def result(self) -> Any:
        return self._variables.jumps.result

    def raising(self, exception: Any) -> Any:
        self._raised = exception
        return exception

    def yielding(self, value: Any) -> Any:
        if self._regions:
            raise refusal(
                "a generator cannot yield in a branch or a loop on a tensor",
                "Assign the value there and yield it afterwards, or fill an opweave.TensorArray.",
            )
        return value


class _Protected:
    """Around each block whose exceptions the user's code may catch."""

    def __init__(self, frame: Frame, pending: Jumps | None) -> None:
        self._frame, self._pending = frame, pending
        self._depth, self._regions = len(frame._stack), frame._regions
        self._open = len(frame._variables.scope.regions)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType) -> None:
        variables = self._frame._variables
        if error is not None:
            self._unwind(error, traceback)
        elif self._pending is not None and variables.jumps.skip is False:
            variables.jumps = self._pending
        elif self._pending is not None and self._pending.skip is not False:
            raise refusal(
                "a `finally` block jumps while a jump that depends on a tensor is pending",
                "Move its return, break or continue out of the `finally` block.",
            )

    def _unwind(self, error: BaseException, traceback: TracebackType) -> None:
        frame, scope = self._frame, self._frame._variables.scope
        has_left_region = frame._regions > self._regions
        if has_left_region:
            abandon_regions(scope, self._open)
        del frame._stack[self._depth :]
        frame._regions = self._regions
        replacement: BaseException | None = None
        if isinstance(error, NameError) and (name := re.search(r"'(\w+)'", str(error))):
            replacement = scope.unbound.get(name[1])
        if has_left_region and (error is frame._raised or type(error) is frame._raised):
            replacement = ConversionError(
                f"a graph cannot raise {type(error).__name__} in a branch or a loop on a tensor, "
                f"at {frame._variables.filename}:{traceback.tb_lineno}",
                hint="Write `assert condition, message`, which is checked when the graph runs.",
            )
        if has_left_region or replacement:
            scope.failure = scope.failure or replacement or error
        if replacement:
            raise replacement.with_traceback(traceback) from error


def abandon_regions(scope: Scope, kept: int = 0) -> None:
    while len(scope.regions) > kept:
        scope.regions[-1].close()


def check_not_shared(scope: Scope, iterable: Any) -> None:
    """An iterator from outside a region would advance once, however often the region ran."""
    is_shared = scope.regions and id(iterable) in scope.regions[-1].reached.objects
    if is_shared and isinstance(iterable, Iterator):
        raise refusal(
            "a Python iterator cannot advance in a branch or a loop on a tensor",
            "Put its items in a tensor, and index that.",
        )
