"""Rewrite one function, so that its control flow asks a `Frame` what to do.

Statements stay in the function's own frame and on their own lines. `if test: a` with `else: b` is

    if frame.fork(test, site): a
    if frame.other(): b
    frame.join()

For a Python value one arm runs. For a tensor both do, each into a graph of its own.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
from types import CodeType
from typing import Any

from .analysis import Analysis, Site, always_jumps, blocks_of, jumps_out, own_nodes
from .source import Definition, compile_quietly

RUNTIME = "opweave__"
"""The free variable through which rewritten code reaches its `Conversion`. It starts all others."""
_FRAME, _ITEM, _VALUE = (f"{RUNTIME}{name}" for name in ("frame", "item", "value"))
_SEQUENCE_BUILDERS = frozenset(("range", "enumerate", "zip", "reversed"))


class Rewritten:
    """A function's new code, and the sites that it refers to by number."""

    def __init__(self, definition: Definition, code: CodeType) -> None:
        node = copy.deepcopy(definition.node)
        body = (
            [_at(node.body, ast.Return(node.body))] if isinstance(node, ast.Lambda) else node.body
        )
        kinds = ast.Global | ast.Nonlocal
        declarations = [copy.copy(x) for x in own_nodes(body) if isinstance(x, kinds)]
        last = node.end_lineno or node.lineno
        end = ast.Pass(lineno=last, end_lineno=last, col_offset=0, end_col_offset=0)
        body = _simplified(body if always_jumps(body) else [*body, _at(end, ast.Return(None))])
        variables = [x for x in (*code.co_varnames, *code.co_cellvars) if x.isidentifier()]
        self.analysis = Analysis(body, frozenset(variables), definition.class_name)
        rewriter = _Rewriter(self.analysis)
        self.sites = rewriter.sites
        body = [*rewriter.block(body), _at(end, ast.Return(_frame("result")))]
        # A lambda that names the variables makes them cells, which the Frame can read and write.
        names = [*variables, *(x for x in code.co_freevars if x != "__class__")]
        cells = ast.Lambda(_no_arguments(), ast.Tuple([_name(x) for x in names], ast.Load()))
        item = ast.withitem(_runtime("enter", cells), ast.Name(_FRAME, ast.Store()))
        body = [*declarations, _at(node, ast.With([item], body))]
        self.code = _compiled(node, body, definition.class_name, code)


def _compiled(node: Any, body: list[Any], class_name: str, original: CodeType) -> CodeType:
    """Compile a function amid the free variables and the class that the original had."""
    free = ", ".join([RUNTIME, *(x for x in original.co_freevars if x != "__class__")])
    holder = class_name or "_"
    declaration = "pass" if holder in original.co_freevars else f"global {holder}"
    text = f"def outer({free}):\n {declaration}\n class {holder}:\n  def function(): pass"
    module: Any = ast.parse(text)
    function = ast.copy_location(module.body[0].body[1].body[0], node)
    function.args, function.body = node.args, body
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    ast.fix_missing_locations(module)
    futures = original.co_flags & __future__.annotations.compiler_flag
    code = compile_quietly(module, futures)
    for name in ("outer", holder, "function"):
        code = next(x for x in code.co_consts if getattr(x, "co_name", None) == name)
    return _renamed(code, code.co_qualname, original).replace(co_name=original.co_name)


def _renamed(value: Any, old: str, original: CodeType) -> Any:
    """Give code, or one of its constants, the original's file and qualified name."""
    if isinstance(value, CodeType):
        constants = tuple(_renamed(x, old, original) for x in value.co_consts)
        name = _renamed(value.co_qualname, old, original)
        return value.replace(
            co_qualname=name, co_consts=constants, co_filename=original.co_filename
        )
    is_name = type(value) is str and value.startswith(old)
    return original.co_qualname + value[len(old) :] if is_name else value


def _simplified(block: list[Any]) -> list[ast.stmt]:
    """Make `if` of a `match` on values, and an `else` of what follows an arm that jumps."""
    block = [y for x in block for y in (_as_ifs(x) if isinstance(x, ast.Match) else [x])]
    for index, statement in enumerate(block):
        for inner in blocks_of(statement):
            inner[:] = _simplified(inner)
        if isinstance(statement, ast.If) and (rest := block[index + 1 :]):
            open_arms = [x for x in (statement.body, statement.orelse) if not always_jumps(x)]
            if len(open_arms) == 1:
                open_arms[0] += _simplified(rest)
                return block[: index + 1]
    return block


def _as_ifs(match: ast.Match) -> list[ast.stmt]:
    def test(pattern: ast.pattern) -> Any:
        match pattern:
            case ast.MatchValue(value=value):
                return ast.Compare(_name(_VALUE), [ast.Eq()], [value])
            case ast.MatchOr(patterns=patterns) if all(tests := [*map(test, patterns)]):
                return _at(pattern, ast.BoolOp(ast.Or(), tests))
            case ast.MatchAs(pattern=None, name=None):
                return ast.Constant(True)
            case ast.MatchAs(pattern=None, name=str(name)):
                bound = ast.NamedExpr(ast.Name(name, ast.Store()), _name(_VALUE))
                return ast.Compare(bound, [ast.Is()], [_name(_VALUE)])
        return None

    tests = [test(case.pattern) for case in match.cases]
    if not all(tests):
        return [match]
    chain: list[ast.stmt] = []
    for case, condition in reversed([*zip(match.cases, tests, strict=True)]):
        if case.guard:
            condition = ast.BoolOp(ast.And(), [condition, case.guard])
        chain = [_at(case.pattern, ast.If(condition, case.body, chain))]
    return [_at(match.subject, _assignment(_VALUE, match.subject)), *chain]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.sites: list[Site] = []

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """What follows a statement that may jump runs only if it did not."""
        result: list[ast.stmt] = []
        for index, statement in enumerate(block):
            rest, may_jump = block[index + 1 :], jumps_out([statement])
            rewritten = self.visit(statement)
            result += rewritten if isinstance(rewritten, list) else [rewritten]
            if rest and may_jump:
                return result + self._guarded("fork_unless_jumped", statement, rest)
        return result

    def _guarded(self, method: str, place: Any, block: list[ast.stmt]) -> list[ast.stmt]:
        site = self._site(self._analysis.site(place, block, self._analysis.live_after[block[-1]]))
        return _fork(place, _frame(method, site), self.block(block), [])

    def _site(self, site: Site) -> ast.expr:
        self.sites.append(site)
        return ast.Constant(len(self.sites) - 1)

    def _protected(self, block: list[ast.stmt], method: str = "protected") -> list[ast.stmt]:
        """So that an exception closes the open branches before the user's handlers see it."""
        return block and [_at(block[0], ast.With([ast.withitem(_frame(method))], block))]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        site = self._site(self._analysis.site(node, [*node.body, *node.orelse]))
        test = _frame("fork", self._condition(node.test), site)
        return _fork(node.test, test, self.block(node.body), self.block(node.orelse))

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        site = self._site(self._analysis.loop_site(node))
        guard = self._site(self._analysis.site(node, [node.test]))
        test = self._condition(node.test)
        if jumps_out(node.body):
            test = _choice(_frame("fork_unless_jumped", guard), test, ast.Constant(False))
        loop = ast.While(_frame("test", test), self.block(node.body), [])
        return [_statement(node.test, "start_while", site), *self._ended(node, node.test, loop)]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        site = self._analysis.loop_site(node)
        is_named = ast.Constant(not isinstance(node.iter, ast.Call | ast.GeneratorExp))
        items = _frame("start_for", self._sequence(node.iter), self._site(site), is_named)
        if jumps_out(node.body) - {ast.Continue}:
            # The remaining iterations of a Python loop do nothing once a tensor has ended it.
            body = [_at(node.target, ast.Assign([node.target], _name(_ITEM))), *node.body]
            body = self._guarded("fork_unless_jumped", node.iter, body)
            target = ast.Name(_ITEM, ast.Store())
        else:
            target, body = self.visit(node.target), self.block(node.body)
        return self._ended(node, node.iter, ast.For(target, items, body, []))

    def _ended(self, node: ast.For | ast.While, place: ast.expr, loop: Any) -> list[ast.stmt]:
        loop.body.append(_statement(place, "end_iteration"))
        orelse = node.orelse and self._guarded("fork_unless_stopped", place, node.orelse)
        return [_at(place, loop), _statement(place, "end_loop"), *orelse]

    def _sequence(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in _SEQUENCE_BUILDERS:
                function = _at(node.func, _runtime("sequence_builder", node.func))
                arguments = [self._sequence(x) for x in node.args]
                return _at(node, ast.Call(function, arguments, [*map(self.visit, node.keywords)]))
        return self.visit(node)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return _at(node, ast.If(_frame("returns", value), [ast.Return(_frame("result"))], []))

    def visit_Break(self, node: ast.Break | ast.Continue) -> ast.stmt:
        site = self._site(self._analysis.site(node, []))
        method = "breaks" if isinstance(node, ast.Break) else "continues"
        return _at(node, ast.If(_frame(method, site), [node], []))

    visit_Continue = visit_Break  # noqa: N815

    def visit_With(self, node: ast.With) -> ast.stmt:
        node.items = [self.visit(x) for x in node.items]
        node.body = self._protected(self.block(node.body))
        return node

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        is_guarded = node.orelse and jumps_out(node.body)
        node.body = self._protected(self.block(node.body))
        for handler in node.handlers:
            handler.body = self._protected(self.block(handler.body))
        if is_guarded:
            node.orelse = self._guarded("fork_unless_jumped", node.orelse[0], node.orelse)
        else:
            node.orelse = self.block(node.orelse)
        node.orelse = self._protected(node.orelse)
        node.finalbody = self._protected(self.block(node.finalbody), "finalizing")
        return node

    visit_TryStar = visit_Try  # noqa: N815

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        node.subject = self.visit(node.subject)
        for case in node.cases:
            case.body = self.block(case.body)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        value = _assignment(_VALUE, self._condition(node.test))
        message = node.msg and self.visit(node.msg)
        arguments = _name(_VALUE), ast.Constant(node.lineno), message or ast.Constant("")
        staged = ast.Expr(_runtime("add_assertion", *arguments))
        plain = ast.Assert(_name(_VALUE), message)
        choice = ast.If(_runtime("is_symbolic", _name(_VALUE)), [staged], [plain])
        return _at(node, ast.If(_name("__debug__"), [value, choice], []))

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        node.exc = node.exc and _at(node.exc, _frame("raising", self.visit(node.exc)))
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return _at(node, ast.Pass())  # It has moved to the top.

    visit_Nonlocal = visit_Global  # noqa: N815

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        """It is converted as it is defined, since code that is not converted may call it."""
        node.decorator_list.append(_at(node, ast.Attribute(_name(RUNTIME), "callee", ast.Load())))
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return _at(node, _runtime("callee", node))

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> ast.stmt:
        return node

    visit_AsyncFunctionDef = visit_ClassDef  # noqa: N815

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _at(node.func, _runtime("callee", node.func))
        return node

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> ast.expr:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        node.value = _at(node, _frame("yielding", value))
        return node

    visit_YieldFrom = visit_Yield  # noqa: N815

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        site = self._site(self._analysis.site(node, [node.body, node.orelse]))
        test = _frame("fork", self._condition(node.test), site)
        return _at(node, _choice(test, self.visit(node.body), self.visit(node.orelse)))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left = _frame("left", self.visit(node.left), self.visit(node.right))
        node.left, node.right = _at(node, left), _at(node, _held())
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name):
            node.value = _at(node, _frame("right", _name(node.target.id), node.value))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _at(node, _runtime("negation", self._condition(node.operand)))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp, *, is_condition: bool = False) -> ast.expr:
        first, *rest = node.values
        other = rest[0] if len(rest) == 1 else _at(node, ast.BoolOp(node.op, rest))
        site = self._site(self._analysis.site(node, rest))
        if is_condition:
            test, last = self._condition(first), _runtime("truth", self._condition(other))
            settled: ast.expr = ast.Constant(isinstance(node.op, ast.Or))
        else:
            test, last, settled = self.visit(first), self.visit(other), _frame("tested")
        arms = (last, settled) if isinstance(node.op, ast.And) else (settled, last)
        return _at(node, _choice(_frame("fork", test, site), *arms))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `a < b and b < c`, with `b` evaluated once."""
        if len(node.ops) == 1:
            return self._comparison(node, self.visit(node.left), self.visit(node.comparators[0]))
        site = self._site(self._analysis.site(node, node.comparators[1:]))
        held = _frame("hold", self.visit(node.comparators[0]))
        test = _frame("fork", self._comparison(node, self.visit(node.left), held), site)
        rest = self.visit(_at(node, ast.Compare(_held(), node.ops[1:], node.comparators[1:])))
        return _at(node, _choice(test, rest, _frame("tested")))

    def _comparison(self, node: ast.Compare, left: ast.expr, right: ast.expr) -> ast.expr:
        match node.ops[0], right:
            case ast.In(), _:
                return _at(node, _runtime("is_member", left, right))
            case ast.NotIn(), _:
                return _at(node, _runtime("negation", _runtime("is_member", left, right)))
            case ast.Is() | ast.IsNot(), ast.Constant(value=bool()):
                left = _runtime("with_identity", left)
            case _ if len(node.ops) == 1 and not isinstance(node.ops[0], ast.Is | ast.IsNot):
                left, right = _frame("left", left, right), _held()
        return _at(node, ast.Compare(left, node.ops[:1], [right]))

    def _condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self.visit_BoolOp(node, is_condition=True)
        return self.visit(node)


def _fork(place: Any, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> list[Any]:
    second = ast.If(_frame("other"), orelse, []) if orelse else ast.Expr(_frame("other"))
    return [_at(place, ast.If(test, body, [])), _at(place, second), _statement(place, "join")]


def _choice(test: ast.expr, first: ast.expr, second: ast.expr) -> ast.expr:
    arms = (test, first), (_frame("other"), second)
    return _frame("join", *(ast.IfExp(x, y, ast.Constant(None)) for x, y in arms))


def _at(place: Any, node: Any) -> Any:
    """The node, with the position of `place` wherever it has none."""
    pending = [node]
    for item in pending:
        if not hasattr(item, "lineno"):
            ast.copy_location(item, place)
            if place.end_lineno != place.lineno:  # A debugger would stop at the last line too.
                item.end_lineno, item.end_col_offset = place.lineno, place.col_offset
            pending += ast.iter_child_nodes(item)
    return node


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _held() -> ast.expr:
    return ast.Attribute(_name(_FRAME), "held", ast.Load())


def _assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _method_call(receiver: str, method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(_name(receiver), method, ast.Load()), list(arguments), [])


_frame = functools.partial(_method_call, _FRAME)
_runtime = functools.partial(_method_call, RUNTIME)


def _statement(place: Any, method: str, *arguments: ast.expr) -> ast.stmt:
    return _at(place, ast.Expr(_frame(method, *arguments)))


def _no_arguments() -> ast.arguments:
    return ast.arguments([], [], None, [], [], None, [])
