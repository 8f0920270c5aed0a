"""The subcommands that write a model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import workbench
from ..schemas.errors import InvalidArgumentError
from . import printing, values
from .options import (
    AsJson,
    Feeds,
    Force,
    Inputs,
    ModelPath,
    Out,
    Outputs,
    SignatureName,
    Tags,
    loaded,
    names,
    option,
    protect,
)
from .printing import FOUND_SOMETHING, complain, counted, note, print_json, say, table
from .progress import progress

if TYPE_CHECKING:
    from ..workbench.inspection import Summary
    from ..workbench.problems import Problem

_MAX_NODES_LISTED = 8


def check(
    path: ModelPath,
    fix: Annotated[bool, option("--fix", text="Write a repaired copy to OUT.")] = False,
    out: Annotated[
        Path | None, option("--out", "-o", metavar="OUT", text="Where --fix writes.")
    ] = None,
    tags: Tags = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """List every problem of a model with its remedy, and exit with 1 if there are any.

    With --fix, those that remain in the repaired copy are listed.

    opweave check model.pb
    opweave check model.pb --fix -o repaired.pb
    """
    if fix != (out is not None):
        raise InvalidArgumentError("--fix and -o OUT go together")
    with progress(4 if out else 2) as start:
        start("Loading")
        model = loaded(path, tags)
        if out:
            protect(out, force, model, path)
        start("Checking")
        found = problems = workbench.check(model)
        if out:
            start("Repairing")
            workbench.convert(workbench.fix(model), out)
            start("Checking the copy")
            problems = workbench.check(out)
    if as_json:
        print_json(problems)
    else:
        _print_problems(problems)
    fixable = sum(problem.is_fixable for problem in found)
    if out:
        note(f"Repaired {counted(fixable, 'problem')} and wrote {out}; {len(problems)} left.")
    else:
        remedy = f", of which --fix -o OUT repairs {fixable}" if fixable else ""
        note(f"{counted(len(problems), 'problem')}{remedy}." if problems else "No problems.")
    raise typer.Exit(FOUND_SOMETHING if problems else 0)


def _print_problems(problems: list[Problem]) -> None:
    """Print problems, grouping the nodes that have the same one."""
    groups: dict[Problem, list[str]] = {}
    for problem in problems:
        place = f" in {problem.function}" if problem.function else ""
        nodes = groups.setdefault(problem._replace(node=None, function=None), [])
        nodes += [problem.node + place] if problem.node else []
    for problem, nodes in groups.items():
        first, *details = problem.message.split("\n")
        say(f"{problem.kind}: {first}", bold=True)
        lines = [
            *(line.strip() for line in details),
            *(f"at {x}" for x in nodes[:_MAX_NODES_LISTED]),
        ]
        if len(nodes) > _MAX_NODES_LISTED:
            lines.append(f"and at {len(nodes) - _MAX_NODES_LISTED:,} more, which --json lists")
        for line in (*lines, f"remedy{' (--fix)' * problem.is_fixable}: {problem.remedy}"):
            say(f"  {line}")


def optimize(
    path: ModelPath,
    out: Out,
    inputs: Inputs = None,
    outputs: Outputs = None,
    bind: Annotated[
        list[str] | None, option("--bind", metavar="NAME=VALUE", text="Fix an input's value.")
    ] = None,
    shape: Annotated[
        list[str] | None, option("--shape", metavar="NAME=?,28,28", text="Change an input's shape.")
    ] = None,
    max_growth: Annotated[
        int,
        typer.Option(min=0, help="The bytes by which a folded constant may outgrow its inputs."),
    ] = 16384,
    keep_layout: Annotated[
        bool, option("--keep-layout", text="Leave channels-first ops so.")
    ] = False,
    verify: Annotated[bool, typer.Option(help="Compare the results before and after.")] = True,
    feed: Feeds = None,
    signature: SignatureName = None,
    tags: Tags = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Write a smaller model with the same results, in standard TensorFlow ops.

    It freezes variables, inlines calls, folds constants and batch norms, and removes dead branches
    and what training left. Inputs and outputs keep their names. Nothing is written unless the
    results agree on sample inputs, or the original cannot run on them.

    opweave optimize model.pb -o small.pb
    opweave optimize model.pb -o small.pb --inputs image --outputs logits --bind training=false
    opweave optimize saved_model -o small_saved_model --feed inputs.npz
    """
    bound, feeds = values.parse_values(bind, "--bind"), values.parse_values(feed, "--feed")
    with progress(3) as start:
        start("Loading")
        model = loaded(path, tags)
        protect(out, force, model, path, *values.files_among(feed), *values.files_among(bind))
        before = workbench.inspect(model)
        start("Optimizing and verifying" if verify else "Optimizing")
        result = workbench.optimize(
            model,
            names(inputs),
            names(outputs),
            signature=signature,
            bind=bound,
            shapes=values.parse_shapes(shape),
            max_growth=max_growth,
            keep_layout=keep_layout,
            verify=verify,
            feeds=feeds,
        )
        start("Writing")
        workbench.convert(result.model, out)
        after = workbench.inspect(result.model)
    if as_json:
        print_json({"before": before, "after": after, "unverified": result.unverified})
    else:
        _print_changes(before, after)
    if verify and result.unverified:
        complain(f"not verified: {result.unverified}\n  Give it inputs with --feed.", "warning")
    note(f"Wrote {out}." + " Its results agree with the original's." * (not result.unverified))


def _print_changes(before: Summary, after: Summary) -> None:
    def column(summary: Summary) -> list[str]:
        counts = summary.node_count, len(summary.functions), summary.parameter_count
        return [*(f"{count:,}" for count in counts), printing.size(summary.parameter_bytes)]

    labels = "nodes", "functions", "parameters", "their size"
    rows = zip(labels, column(before), column(after), strict=True)
    table([("", "before", "after"), *rows], right=[1, 2])
    counts = {
        kind: (before.op_counts.get(kind, 0), after.op_counts.get(kind, 0))
        for kind in before.op_counts | after.op_counts
    }
    changed = [(kind, f"{a:,}", f"{b:,}") for kind, (a, b) in counts.items() if a != b]
    table(changed, "Ops whose count changed", right=[1, 2])
    for signature in after.signatures.values():
        for title, infos in zip(("Inputs", "Outputs"), signature, strict=True):
            table(((info.name, info.described) for info in infos.values()), title)


def freeze(
    path: ModelPath,
    out: Out,
    inputs: Inputs = None,
    outputs: Outputs = None,
    signature: SignatureName = None,
    tags: Tags = None,
    force: Force = False,
) -> None:
    """Write one graph that needs no other file: variables become constants, and calls are inlined.

    opweave freeze saved_model -o frozen.pb
    opweave freeze checkpoints/model.ckpt-1000 --outputs logits -o frozen.pb
    """
    with progress(3) as start:
        start("Loading")
        model = loaded(path, tags)
        protect(out, force, model, path)
        start("Freezing")
        graph = workbench.freeze(model, names(inputs), names(outputs), signature=signature)
        start("Writing")
        workbench.convert(graph, out)
    note(f"Wrote {out}, with {counted(len(graph), 'node')}.")


def convert(
    path: ModelPath,
    out: Out,
    inputs: Inputs = None,
    outputs: Outputs = None,
    signature: SignatureName = None,
    tags: Tags = None,
    force: Force = False,
) -> None:
    """Write a model as a binary GraphDef, a text GraphDef, a SavedModel or StableHLO.

    A model with variables is frozen on its way to a GraphDef. A graph gets a signature on its way
    to a SavedModel. A .mlir file gets StableHLO text, and a .mlirbc file a portable artifact.

    opweave convert model.pb -o model.pbtxt
    opweave convert model.pb -o model.mlir
    opweave convert model.pb -o saved_model --inputs image --outputs logits
    """
    with progress(2) as start:
        start("Loading")
        model = loaded(path, tags)
        protect(out, force, model, path)
        start("Writing")
        workbench.convert(model, out, names(inputs), names(outputs), signature=signature)
    note(f"Wrote {out}.")
