"""docs/api.md, from signatures and docstrings."""

import re
import textwrap
from pathlib import Path

from .surface import entries

PAGE = Path(__file__).parents[3] / "docs" / "api.md"
_INTRODUCTION = """\
# API reference

Everything that is public, with `ow` for `import opweave as ow`. [Compatibility](compatibility.md)
says what is promised of it. A class is shown with parameters only if you may construct it.
`scripts/record_api.py` writes this page.
"""
_WIDTH = 100
_UNTELLING = re.compile(
    r"Any|None|Attrs|Policy|Self|C|.*(Iterator|Callable|Manager|ClassVar|Like|Guard).*"
)
_SPELLED_OUT = {
    "Array": "ndarray",
    "Dim": "int | None",
    "Shape": "TensorShape",
    "devices.DeviceAttributes": "DeviceAttributes",
}
_OPERATIONS = {
    "__call__": "calling",
    "__enter__": "`with`",
    "__getitem__": "indexing",
    "__iter__": "iterating",
    "__len__": "`len`",
    "__contains__": "`in`",
    "__matmul__": "Python's operators",
    "__float__": "`float`, `int`, `np.asarray`",
    "__dlpack__": "DLPack",
}


def page():
    children = {}
    for entry in entries():
        separator = " " if entry.kind in ("command", "option") else "."
        children.setdefault(entry.path.rpartition(separator)[0], []).append(entry)
    top = children["ow"]
    errors = [x for x in top if "ow.Error" in x.bases or x.name in ("Error", "Code")]
    namespaces = [x for x in top if x.kind == "namespace"]
    namespaces += [x for x in children["ow.ops"] if x.path in children]
    namespaces.sort(key=lambda x: x.path)
    titles = ["ow", "Errors", *(x.path for x in namespaces), "The command"]
    blocks = [_INTRODUCTION.strip(), _wrapped(", ".join(map(_link, titles)))]
    blocks += ["## ow", *_members([x for x in top if x not in errors + namespaces], children)]
    blocks += ["## Errors", *_members(errors, children)]
    for namespace in namespaces:
        blocks += [f"## {namespace.path}", _wrapped(_summary(namespace))]
        members = [x for x in children[namespace.path] if x not in namespaces]
        # What a group shares with `ops` itself is described there.
        outer = {id(x.value) for x in children[namespace.path.rpartition(".")[0]]}
        shared = [
            x for x in members if namespace.path.startswith("ow.ops.") and id(x.value) in outer
        ]
        blocks += _members([x for x in members if x not in shared], children)
        if shared:
            names = ", ".join(f"`{x.name}`" for x in shared)
            blocks.append(_wrapped(f"It also has these functions of `ops`: {names}."))
    blocks += ["## The command", *_commands(children[""][0], children)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _link(title):
    return f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})"


def _summary(namespace):
    """The first paragraph, without the name by which the module introduces itself."""
    text = re.sub(r"^`opweave\.\w+`: ", "", namespace.doc.partition("\n\n")[0])
    return text[0].upper() + text[1:]


def _members(members, children):
    """Those that need one line come first, and then a section for each class with members."""
    if members[0].kind == "message":
        yield _wrapped(", ".join(f"`{x.name}`" for x in members))
        return
    yield "\n".join(_item(x) for x in members if x.path not in children)
    for entry in (x for x in members if x.path in children):
        parts = children[entry.path]
        names = {x.name for x in parts}
        supported = [text for name, text in _OPERATIONS.items() if name in names]
        notes = [f"It is an `{base}`." for base in entry.bases[:1]]
        notes += [f"It supports {', '.join(supported)}."] if supported else []
        yield f"### {entry.path}"
        yield f"`{entry.name}{entry.form}`" if entry.form else ""
        yield from map(_wrapped, [*entry.doc.split("\n\n"), " ".join(notes)])
        yield "\n".join(_item(x) for x in parts if x.kind != "operator" or x.doc)


def _item(entry):
    form = entry.form if entry.kind != "class" or not entry.bases else ""
    name = "(...)" if entry.name == "__call__" else entry.name
    if entry.kind == "function" and (owner := entry.path.split(".")[-2])[0].isupper():
        name = f"{owner}.{name}"
    gives = re.sub(r"[\w.]+", lambda word: _SPELLED_OUT.get(word[0], word[0]), entry.gives)
    if gives and not _UNTELLING.fullmatch(gives):
        form += f" -> {gives}" if form else f": {gives}"
    base = f" ({entry.bases[0].rpartition('.')[2]})" if entry.bases else ""
    return _bullet(f"`{name}{form}`{base * (base != ' (Error)')}", entry.doc)


def _commands(command, children):
    options = {}
    for entry in children.get(command.path, ()):
        if entry.kind == "option":
            options.setdefault(entry.value, []).append(entry)
    yield f"### {command.path}{command.form}"
    yield _wrapped(command.doc.partition("\n\n")[0])
    yield "\n".join(_option(option, flags) for option, flags in options.items())
    for entry in children.get(command.path, ()):
        if entry.kind == "command":
            yield from _commands(entry, children)


def _option(option, flags):
    value, _, default = flags[0].form.partition(" = ")
    names = ", ".join(x.path.rpartition(" ")[2] for x in flags)
    metavar = f" {option.metavar or option.name.upper()}" if "VALUE" in value else ""
    remarks = value.replace(" VALUE", "") + (f" (default {default})" if default else "")
    return _bullet(f"`{names}{metavar}`{remarks}", flags[0].doc)


def _bullet(subject, doc):
    """A signature is never broken across lines."""
    line = f"- {subject}: {' '.join(doc.split())}" if doc else f"- {subject}"
    return line if len(line) <= _WIDTH or not doc else f"- {subject}:\n{_wrapped(doc, '  ')}"


def _wrapped(text, indent=""):
    settings = {"break_long_words": False, "break_on_hyphens": False, "subsequent_indent": indent}
    settings["initial_indent"] = indent
    return textwrap.fill(" ".join(text.split()), _WIDTH, **settings)
