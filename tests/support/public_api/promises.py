"""The listing of the public API, and how it departs from each release's."""

import ast
import inspect
import re
from pathlib import Path

from .surface import entries

LISTING = Path(__file__).parents[2] / "public_api.txt"
RELEASES = LISTING.with_name("released_api")
CHANGELOG = LISTING.parents[1] / "CHANGELOG.md"
HEADING = "# The public API. scripts/record_api.py writes this file.\n"
BROKEN = """\
These changes would break programs that were written for an earlier release:

{}

If users gain by that, give the upgrade step under "### Upgrading" in CHANGELOG.md, with each name
in backticks. If not, undo the change.\
"""
_Kind = inspect.Parameter


def current():
    """For each path, how it is used."""
    promises = {}
    for entry in entries():
        promises[entry.path] = entry.form.strip()
        promises |= {f"{entry.path} is an {base}": "" for base in entry.bases}
    return promises


def as_text(promises):
    lines = (f"{path}: {form}" if form else path for path, form in sorted(promises.items()))
    return HEADING + "".join(f"{line}\n" for line in lines)


def unannounced(new):
    """The breaks since each release for which no later one gives an upgrade step."""
    problems = []
    for listing in sorted(RELEASES.glob("*.txt")):
        lines = listing.read_text("utf-8").splitlines()
        old = dict(line.partition(": ")[::2] for line in lines if not line.startswith("#"))
        named = _named_in_upgrade_steps(CHANGELOG.read_text("utf-8"), listing.stem)
        problems += [x for x in broken(old, new) if re.split(": | is an ", x)[0] not in named]
    return problems


def _named_in_upgrade_steps(changelog, release):
    later = re.split(rf"(?m)^## {re.escape(release)}\b", changelog)[0]
    steps = "".join(re.findall(r"(?ms)^### Upgrading$(.*?)(?=^#|\Z)", later))
    return {code.partition("(")[0] for code in re.findall(r"`([^`]+)`", steps)}


def broken(old, new):
    """A sentence for each way in which `new` fails a program that works with `old`."""
    problems = []
    for path, form in old.items():
        now = new.get(path) if path in new else _inherited(path, new)
        has_gained_a_constructor = not form and path.rpartition(".")[2][:1].isupper()
        if now is None:
            problems.append(f"{path}: it is gone")
        elif path.startswith("ow.") and form.startswith("(") and now.startswith("("):
            problems += [f"{path}: {x}" for x in _broken_calls(_signature(form), _signature(now))]
        elif form != now and not has_gained_a_constructor:
            problems.append(f"{path}: {form!r} has become {now!r}")
    for path in new.keys() - old.keys():
        if "(required)" in new[path] and path.rpartition(" ")[0] in old:
            problems.append(f"{path}: it is new, and required")
    return problems


def _inherited(path, promises):
    """A member may move up to a base class."""
    owner, _, name = path.rpartition(".")
    bases = [x.rpartition(" ")[2] for x in promises if x.startswith(f"{owner} is an ")]
    return next((promises[f"{x}.{name}"] for x in bases if f"{x}.{name}" in promises), None)


def _signature(form):
    """Its defaults are their own source text."""
    tree = ast.parse(f"lambda {form[1:-1]}: 0", mode="eval")
    arguments = tree.body.args
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [x and ast.Constant(ast.unparse(x)) for x in defaults]
    return inspect.signature(eval(compile(ast.fix_missing_locations(tree), "form", "eval")))


def _broken_calls(old, new):
    before, after = (
        [x for x in signature.parameters.values() if x.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        for signature in (old, new)
    )
    kinds, successors = {x.kind for x in new.parameters.values()}, set()
    for position, was in enumerate(old.parameters.values()):
        if was.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
            is_shifted = was.kind is _Kind.VAR_POSITIONAL and len(after) > len(before)
            if was.kind not in kinds or is_shifted:
                yield f"it no longer takes {was} as it did"
            continue
        in_place = after[position] if position < min(len(before), len(after)) else None
        now = in_place if was.kind is _Kind.POSITIONAL_ONLY else new.parameters.get(was.name)
        if now is None or now.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
            yield f"the parameter {was.name} is gone"
            continue
        successors.add(now.name)
        if was in before and now is not in_place:
            yield f"{was.name} is no longer argument {position + 1}"
        elif now.kind is _Kind.POSITIONAL_ONLY and was.kind is not now.kind:
            yield f"{was.name} can no longer be given by keyword"
        elif was.default not in (was.empty, now.default):
            yield f"the default of {was.name} is no longer {was.default}"
    for now in new.parameters.values():
        is_required = now.default is now.empty and not str(now).startswith("*")
        if is_required and now.name not in successors:
            yield f"the parameter {now.name} is new, and has no default"
