"""Every public name, member and command option, read from the package."""

import ast
import enum
import functools
import inspect
import itertools
import textwrap
import types
from typing import Any, NamedTuple

import typer

import opweave as ow
from opweave.cli.app import app
from opweave.schemas.public import declared

# Special methods that say nothing of what can be done with an object.
_PLUMBING = {
    *("__init__", "__new__", "__dir__", "__repr__", "__str__", "__format__", "__hash__", "__eq__"),
    *("__ne__", "__reduce__", "__copy__", "__get__", "__post_init__", "__getnewargs__"),
    *("__setattr__", "__delattr__", "__replace__", "__annotate_func__", "__subclasshook__"),
}


class Entry(NamedTuple):
    path: str
    """Such as 'ow.Graph.create_op', or for the command 'opweave run --seed'."""
    kind: str
    """namespace, class, function, method, operator, attribute, field, message, command, option."""
    value: Any = None
    doc: str = ""
    form: str = ""
    """The parameters of what can be called, or how an option is given."""
    bases: tuple[str, ...] = ()
    gives: str = ""
    """The annotation of its result or its value."""

    @property
    def name(self):
        return self.path.rpartition(".")[2]


@functools.cache
def entries():
    return [*_library(), *_command(typer.main.get_command(app), "opweave")]


def exported():
    """The path of each public object, the namespaces' members included."""
    found = {f"ow.{name}": getattr(ow, name) for name in ow.__all__}
    for path in (pending := list(found)):
        if isinstance(value := found[path], types.ModuleType) and value is not ow.ops.raw:
            members = {f"{path}.{x}": getattr(value, x) for x in dir(value)}
            found |= members
            pending += members
    return found


def _library():
    objects = exported()
    classes = {value: path for path, value in objects.items() if isinstance(value, type)}
    yield Entry("ow.__version__", "attribute", doc="The release, such as '0.2.0'.")
    for path, value in objects.items():
        if isinstance(value, types.ModuleType):
            yield Entry(path, "namespace", value, inspect.getdoc(value))
        elif path.startswith("ow.protos."):
            yield Entry(path, "message")
        elif isinstance(value, type):
            yield from _class(path, value, classes)
        elif callable(value):
            yield _function(path, value)
        else:
            yield Entry(path, "namespace", value, inspect.getdoc(value))
            for name in type(value).__slots__:
                yield Entry(f"{path}.{name}", "attribute", doc=_attribute_docs(type(value))[name])


def _class(path, cls, classes):
    bases = [base for base in cls.__mro__[1:] if base in classes]
    inherited = {x for base in bases for x in base.__mro__}
    own = [x for x in cls.__mro__ if x not in inherited and x.__module__.startswith("opweave.")]
    fields = [*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ())]
    members = [name for x in reversed(own) for name in declared.get(x, ())]
    if cls not in declared:
        members += [x.name for x in cls] if issubclass(cls, enum.Enum) else fields
    is_built = "__init__" in members or hasattr(cls, "__dataclass_fields__")
    is_built |= cls not in declared and any("__init__" in declared.get(x, ()) for x in cls.__mro__)
    form = _parameters(cls) if is_built else ""
    doc = inspect.cleandoc(vars(cls).get("__doc__") or "")
    is_generated = doc.startswith(f"{cls.__name__}(")
    yield Entry(path, "class", cls, doc * (not is_generated), form, tuple(map(classes.get, bases)))
    special = [
        name
        for x in reversed(own)
        for name, value in vars(x).items()
        if name.startswith("__") and inspect.isfunction(value) and name not in _PLUMBING
    ]
    for name in dict.fromkeys([*(x for x in members if x != "__init__"), *special]):
        yield _member(f"{path}.{name}", cls, name, is_field=name in fields)


def _member(path, cls, name, is_field):
    value = inspect.getattr_static(cls, name, None)
    if issubclass(cls, enum.Enum):
        return Entry(path, "field", form=f" = {value.value}")
    if name.startswith("__"):
        doc = inspect.cleandoc(value.__doc__ or "") if name == "__call__" else ""
        return Entry(path, "operator", value, doc)
    if isinstance(value, property):
        docs = (vars(x)[name].__doc__ for x in cls.__mro__ if name in vars(x))
        doc = inspect.cleandoc(next(filter(None, docs), ""))
        return _function(path, value.fget)._replace(kind="attribute", doc=doc, form="")
    if isinstance(value, types.FunctionType | staticmethod | classmethod):
        return _function(path, getattr(cls, name), isinstance(value, types.FunctionType))
    docs = [_attribute_docs(x) for x in cls.__mro__ if x.__module__.startswith("opweave.")]
    if not any(name in x for x in docs):
        raise AttributeError(f"{path} is listed as public, but does not exist")
    doc = next((x[name] for x in docs if x.get(name)), "")
    gives = inspect.get_annotations(cls).get(name, "")
    gives = getattr(gives, "__forward_arg__", gives)
    return Entry(path, "field" if is_field else "attribute", cls, doc, gives=gives)


def _function(path, function, is_method=False):
    kind, doc = "method" if is_method else "function", inspect.getdoc(function) or ""
    gives = inspect.get_annotations(function).get("return", "")
    return Entry(path, kind, function, doc, _parameters(function, is_method), gives=str(gives))


@functools.cache
def _attribute_docs(cls):
    """For each attribute that the class assigns, the string that follows the assignment."""
    docs = {}
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        body = node.body if isinstance(node, ast.ClassDef | ast.FunctionDef) else ()
        for statement, following in itertools.pairwise([*body, None]):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                target = getattr(statement, "target", None) or statement.targets[0]
                text = getattr(following, "value", None) if type(following) is ast.Expr else None
                name = ast.unparse(target).removeprefix("self.")
                docs[name] = docs.get(name) or inspect.cleandoc(getattr(text, "value", ""))
    return docs


def _parameters(function, skip=False):
    """As Python spells them, without annotations or the parameters that start with `_`."""
    given = list(inspect.signature(function).parameters.values())[skip:]
    kept = [
        x.replace(annotation=x.empty, default=_plain(x.default)) for x in given if x.name[0] != "_"
    ]
    return str(inspect.Signature(kept))


class _Bare(str):
    __repr__ = str.__str__


def _plain(default):
    if isinstance(default, ow.DType):
        return default.name
    is_named = isinstance(default, type | types.FunctionType)
    is_given = default is not inspect.Parameter.empty
    return _Bare(default.__name__) if is_named and is_given else default


def _command(command, path):
    arguments = [x for x in command.params if x.param_type_name == "argument"]
    names = "".join(f" {x.metavar or x.name.upper()}" for x in arguments)
    yield Entry(path, "command", command, command.help, names)
    for option in (x for x in command.params if x not in arguments):
        words = [
            "" if option.is_flag else " VALUE",
            " (required)" * option.required,
            " (repeatable)" * option.multiple,
            "" if option.default is None or option.is_flag else f" = {option.default}",
        ]
        for flag in (*option.opts, *option.secondary_opts):
            yield Entry(f"{path} {flag}", "option", option, option.help or "", "".join(words))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(subcommand, f"{path} {name}")
