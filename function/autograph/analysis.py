"""What the text of a function tells: its jumps, the names that it touches, and their liveness."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

Names = frozenset[str]
NO_NAMES: Names = frozenset()
JUMPS = (ast.Return, ast.Break, ast.Continue)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_INTROSPECTION = frozenset(("locals", "vars", "eval", "exec"))
_GROWERS = frozenset(("append", "extend", "insert", "add"))


@dataclasses.dataclass(frozen=True)
class Site:
    """What the run time needs to know of one branch or loop."""

    line: int
    mentioned: Names
    """The variables that appear in it."""
    live: Names
    """The variables whose values may be read after it."""
    exposed: Names = NO_NAMES
    """The variables that a loop may read before it assigns them."""
    assigned: Names = NO_NAMES
    counters: Names = NO_NAMES
    """The variables to which a loop adds a constant."""
    attributes: Names = NO_NAMES
    """The attributes that a loop assigns."""
    items: frozenset[tuple[str, Any]] = frozenset()
    """The containers whose items a loop assigns, each with the key, or ... if that varies."""
    collects: bool = False
    """Whether a loop yields, or adds its values to a list, which a While cannot do."""
    indexed: Names = NO_NAMES
    """What a `for` loop indexes with its target."""
    is_endless: bool = False
    """Whether only a return leaves a loop."""


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, without entering nested functions and classes."""
    pending = list(nodes)
    for node in pending:
        yield node
        pending += () if isinstance(node, SCOPES) else ast.iter_child_nodes(node)


def blocks_of(statement: Any) -> list[list[ast.stmt]]:
    if isinstance(statement, SCOPES):
        return []
    parts = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
    return [*own, *(part.body for part in parts)]


def jumps_out(block: Sequence[ast.stmt]) -> set[type]:
    """The kinds of jump that may leave a block."""
    found: set[type] = set()
    for statement in block:
        if isinstance(statement, JUMPS):
            found.add(type(statement))
        elif isinstance(statement, LOOPS):
            found |= (jumps_out(statement.body) & {ast.Return}) | jumps_out(statement.orelse)
        else:
            found = found.union(*map(jumps_out, blocks_of(statement)))
    return found


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, JUMPS)


class _Targets(NamedTuple):
    """What is live where each way out of a block leads."""

    after_break: Names = NO_NAMES
    after_continue: Names = NO_NAMES
    on_unwinding: Names = NO_NAMES


class Analysis:
    """The liveness of one function's variables. It errs on the side of live."""

    def __init__(self, body: list[ast.stmt], variables: Names, class_name: str) -> None:
        self._variables, self._prefix = variables, class_name.lstrip("_")
        nodes = list(own_nodes(body))
        consumed = {x for call in nodes if isinstance(call, ast.Call) for x in call.args}
        lazy = [x for x in nodes if isinstance(x, ast.GeneratorExp) and x not in consumed]
        self._captured = self._loaded([*lazy, *(x for x in nodes if isinstance(x, SCOPES))])
        if self._loaded(body) & _INTROSPECTION:
            self._captured |= variables
        self.after_return = self._loaded([y for x in nodes for y in getattr(x, "finalbody", ())])
        self.reads = self._reads(nodes)
        """The attributes and outer variables that it reads, other than to update them."""
        self.live_after: dict[ast.AST, Names] = {}
        """For a jump, what is live where it leads."""
        self._exposed: dict[ast.AST, Names] = {}
        self._block(body, NO_NAMES, _Targets())

    def site(self, node: Any, parts: Sequence[ast.AST], live: Names | None = None) -> Site:
        """`parts` are what may run under the condition."""
        live = self.live_after.get(node, self._variables) if live is None else live
        names = [x for part in parts for x in ast.walk(part) if isinstance(x, ast.Name)]
        mentioned = {self._mangled(x.id) for x in names}
        if "super" in mentioned:
            mentioned |= self._variables
        return Site(node.lineno, frozenset(mentioned), live | self._captured)

    def loop_site(self, loop: ast.For | ast.While) -> Site:
        parts = [loop.target if isinstance(loop, ast.For) else loop.test, *loop.body]
        nodes = list(own_nodes(parts))
        stores = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store | ast.Del)]
        is_endless = isinstance(loop, ast.While) and getattr(loop.test, "value", 0) in (True, 1)
        assigned = frozenset(self._label(x) for x in stores if isinstance(x, ast.Name))
        targets = self._bound(parts[:1])
        subscripts = [x for x in nodes if isinstance(x, ast.Subscript)]
        return dataclasses.replace(
            self.site(loop, parts, self.live_after[loop] | self._loaded(loop.orelse)),
            exposed=self._exposed[loop] | self._captured,
            assigned=assigned,
            counters=frozenset(self._label(x) for x in map(_counter, nodes) if x),
            attributes=frozenset(self._label(x) for x in stores if isinstance(x, ast.Attribute)),
            items=frozenset(
                (self._label(x), x.slice.value if isinstance(x.slice, ast.Constant) else ...)
                for x in stores
                if isinstance(x, ast.Subscript)
            ),
            collects=any(self._collects(x, assigned) for x in nodes),
            indexed=frozenset(
                self._label(x) for x in subscripts if self._loaded([x.slice]) & targets
            ),
            is_endless=is_endless and ast.Break not in jumps_out(loop.body),
        )

    def _mangled(self, name: str) -> str:
        is_private = self._prefix and name.startswith("__") and not name.endswith("__")
        return f"_{self._prefix}{name}" if is_private else name

    def _label(self, node: Any) -> str:
        """The last name in `a.b[0]`."""
        node = _container(node)
        return self._mangled(getattr(node, "id", None) or getattr(node, "attr", ""))

    def _collects(self, node: ast.AST, assigned: Names) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)) if method in _GROWERS:
                is_local = isinstance(_container(receiver), ast.Name)
                is_local = is_local and self._label(receiver) in self._variables
                is_module = method == "add" and len(node.args) != 1  # As in `ops.add(x, y)`.
                return not is_module and (is_local or bool(self._loaded(node.args) & assigned))
            case ast.AugAssign(value=ast.List()):
                return True
        return isinstance(node, ast.Yield | ast.YieldFrom)

    def _reads(self, nodes: list[ast.AST]) -> Names:
        updated = set()
        for node in nodes:
            match node:
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=target))):
                    updated.add(_container(target))
                case ast.Subscript(value=target, ctx=ast.Store()):
                    updated.add(_container(target))
        loads = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Load)]
        names = {self._label(x) for x in loads if isinstance(x, ast.Name) and x not in updated}
        attributes = [x for x in loads if isinstance(x, ast.Attribute) and x not in updated]
        return frozenset(map(self._label, attributes)) | (names - self._variables)

    def _loaded(self, nodes: Iterable[ast.AST | None]) -> Names:
        found: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                found.add(self._mangled(node.id))
            elif isinstance(node, ast.Nonlocal):
                found.update(map(self._mangled, node.names))
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found |= {self._label(node.target), *self._loaded([node.value])}
            elif isinstance(node, _COMPREHENSIONS):
                bound = self._bound(x.target for x in node.generators)
                found |= self._loaded(ast.iter_child_nodes(node)) - bound
                found |= self._loaded(x.iter for x in node.generators)
            elif node is not None:
                found |= self._loaded(ast.iter_child_nodes(node))
        return frozenset(found)

    def _bound(self, targets: Iterable[ast.AST]) -> Names:
        names = [x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)]
        return frozenset(self._mangled(x.id) for x in names if isinstance(x.ctx, ast.Store))

    def _block(self, block: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        """What is live before a block, given what is live after it."""
        for statement in reversed(block):
            self.live_after[statement] = live | targets.on_unwinding
            live = self._statement(statement, live | targets.on_unwinding, targets)
        return live

    def _statement(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.Assign():
                return (live - self._bound(node.targets)) | self._loaded([node])
            case ast.AnnAssign(value=ast.expr()):
                return (live - self._bound([node.target])) | self._loaded([node])
            case ast.Return():
                return self._loaded([node]) | targets.on_unwinding
            case ast.Break() | ast.Continue():
                live = (
                    targets.after_break if isinstance(node, ast.Break) else targets.after_continue
                )
                self.live_after[node] = live | targets.on_unwinding
                return self.live_after[node]
            case ast.If():
                arms = [self._block(x, live, targets) for x in (node.body, node.orelse)]
                return self._loaded([node.test]).union(*arms)
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.With():
                return self._block(node.body, live, targets) | self._loaded(node.items)
            case ast.Try() | ast.TryStar():
                live = self._block(node.finalbody, live, targets) | live
                used = targets.on_unwinding | self._loaded(node.finalbody)
                targets = targets._replace(on_unwinding=used)
                for handler in node.handlers:
                    used |= self._block(handler.body, live, targets) | self._loaded([handler.type])
                live = self._block(node.orelse, live, targets)
                return self._block(node.body, live, targets._replace(on_unwinding=used)) | used
        inner = [self._block(block, live, targets) for block in blocks_of(node)]
        return live.union(self._loaded([node]), *inner)

    def _loop(self, loop: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        header = loop.target if isinstance(loop, ast.For) else loop.test
        bound = self._bound([header]) if isinstance(loop, ast.For) else NO_NAMES
        exposed = self._block(loop.body, NO_NAMES, _Targets(on_unwinding=targets.on_unwinding))
        exposed = self._exposed[loop] = (exposed - bound) | self._loaded([header])
        head = exposed | self._block(loop.orelse, live, targets)
        self._block(loop.body, head, _Targets(live, head, targets.on_unwinding))
        return head | live | self._loaded([getattr(loop, "iter", None)])


def _container(node: ast.AST) -> ast.AST:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def _counter(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.AugAssign(target=target, value=ast.Constant(value=int())):
            return target
        case ast.Assign(targets=[target], value=ast.BinOp(right=ast.Constant(value=int()))):
            return target
    return None
