"""The subcommands that leave a model as it is."""

from __future__ import annotations

import collections
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from .. import workbench
from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError, did_you_mean
from ..schemas.shapes import Shape
from . import printing, values
from .options import (
    AsJson,
    Feeds,
    Force,
    KeepFloat32,
    ModelPath,
    Outputs,
    PrecisionName,
    Seed,
    Shapes,
    SignatureName,
    Tags,
    loaded,
    names,
    option,
    precision_of,
    protect,
)
from .printing import FOUND_SOMETHING, counted, note, print_json, say, table
from .progress import progress

if TYPE_CHECKING:
    from ..models.model import Model
    from ..session.plan.precision import Precision
    from ..workbench.inspection import Summary, TensorInfo
    from ..workbench.precision import PrecisionLoss
    from ..workbench.running import Timing

_MAX_ROWS = 15
_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


def inspect(
    path: ModelPath,
    find: Annotated[
        str | None, option("--find", metavar="TEXT", text="List the nodes with this in their name.")
    ] = None,
    op_type: Annotated[
        str | None, option("--op-type", metavar="OP", text="List the nodes of this op type.")
    ] = None,
    tags: Tags = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's format, inputs, outputs, size and ops, or search for nodes.

    A search ignores case, takes * and ? as wildcards, and looks inside functions too.

    opweave inspect model.pb
    opweave inspect saved_model --json
    opweave inspect model.pb --find logits --op-type 'Conv*'
    """
    if find is not None or op_type is not None:
        _search(path, tags, find or "", op_type or "", as_json)
        return
    with progress(1) as start:
        start("Loading")
        summary = workbench.inspect(path if tags is None else loaded(path, tags))
    (print_json if as_json else _print_summary)(summary)


def _search(path: Path, tags: str | None, name: str, op_type: str, as_json: bool) -> None:
    with progress(2) as start:
        start("Loading")
        model = loaded(path, tags)
        start("Searching")
        found = workbench.find(model, name, op_type=op_type)
    if as_json:
        print_json(found)
    else:
        table(
            (x.name, x.op_type, ", ".join(y.described for y in x.outputs), _within(x.function))
            for x in found
        )
    if not found:
        nodes = workbench.find(model)
        hint = did_you_mean(name, (x.name for x in nodes)) if name else ""
        note(
            f"No node matches. {hint or did_you_mean(op_type, {x.op_type for x in nodes})}".strip()
        )


def _within(function: str | None) -> str:
    return f"in {function}" if function else ""


def _print_summary(summary: Summary) -> None:
    writer = f" (TensorFlow {summary.tensorflow_version})" if summary.tensorflow_version else ""
    facts = {
        "format": summary.format,
        "producer": f"GraphDef version {summary.producer}{writer}",
        "tags": ", ".join(summary.tags),
        "nodes": f"{summary.node_count:,}, of {counted(len(summary.op_counts), 'op type')}",
        "parameters": f"{summary.parameter_count:,} ({printing.size(summary.parameter_bytes)})",
        "no kernel": ", ".join(summary.missing_kernels),
    }
    table(row for row in facts.items() if row[1])
    for name, signature in summary.signatures.items():
        rows = [
            (side, key, info.described, info.name)
            for side, infos in zip(("input", "output"), signature, strict=True)
            for key, info in infos.items()
        ]
        table(rows, f"Signature {name}")
    saved = [*summary.saved_functions.items()]
    if len(saved) > _MAX_ROWS + 1:
        saved[_MAX_ROWS:] = [("", f"and {len(saved) - _MAX_ROWS} more, which --json lists")]
    table(saved, "Saved functions")
    if not summary.signatures:
        table(map(_tensor_row, summary.inputs), "Inputs")
        table(map(_tensor_row, summary.outputs), "Likely outputs")
    table(((f"{count:,}", kind) for kind, count in summary.op_counts.items()), "Ops", right=[0])
    functions = collections.Counter(summary.functions).most_common(_MAX_ROWS)
    largest = [(f"{count:,}", name) for name, count in functions]
    if more := len(summary.functions) - len(largest):
        largest.append(("", f"and {more} smaller ones, which --json lists"))
    table(largest, "Functions, and their nodes", right=[0])


def _tensor_row(info: TensorInfo) -> tuple[str, ...]:
    return info.name, info.described, "has a default" if info.has_default else ""


def run(
    path: ModelPath,
    feed: Feeds = None,
    outputs: Outputs = None,
    out: Annotated[
        Path | None, option("--out", "-o", metavar="OUT", text="A .npz, .npy or .json file.")
    ] = None,
    profile: Annotated[bool, option("--profile", text="Show the slowest steps instead.")] = False,
    shape: Shapes = None,
    seed: Seed = 0,
    backend: Annotated[str, typer.Option(help="auto, numpy, native or xla.")] = "auto",
    precision: PrecisionName = None,
    keep_float32: KeepFloat32 = None,
    signature: SignatureName = None,
    tags: Tags = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Run a model once, and print or save the results.

    An input that is not fed, and has no default, gets a seeded random value.

    opweave run model.pb --feed image=cat.npy -o results.npz
    opweave run saved_model --feed 'x=[[1, 2, 3]]' --json
    opweave run saved_model --function encoder.embed
    opweave run model.pb --shape image=1,224,224,3 --profile
    opweave run saved_model --precision int8 --keep-float32 classifier
    """
    if out and out.suffix.lower() not in values.VALUE_FILES:
        raise InvalidArgumentError(f"OUT must end in one of {', '.join(values.VALUE_FILES)}")
    given, shapes = values.parse_values(feed, "--feed"), values.parse_shapes(shape)
    how: dict[str, Any] = {"backend": backend, "precision": precision_of(precision, keep_float32)}
    with progress(3) as start:
        start("Loading")
        model = loaded(path, tags)
        if out:
            protect(out, force, model, path, *values.files_among(feed))
        start("Preparing the inputs")
        request: dict[str, Any] = {"outputs": names(outputs), "signature": signature}
        feeds = _completed(model, given, shapes=shapes, seed=seed, **request)
        start("Running")
        timings = workbench.profile(model, feeds, **how, **request) if profile else None
        is_wanted = out or not profile
        results = workbench.run(model, feeds, **how, **request) if is_wanted else {}
    if out:
        values.save_results(results, out)
        note(f"Wrote {counted(len(results), 'result')} to {out}.")
    if timings is not None:
        (print_json if as_json else _print_timings)(timings)
    elif not out:
        (print_json if as_json else _print_results)(results)


def _completed(model: Model, given: dict[str, Any], *, seed: int, **request: Any) -> dict[str, Any]:
    """The given feeds, with random values for the other inputs."""
    feeds = workbench.sample_inputs(model, given, seed=seed, **request)
    for key, value in list(feeds.items())[len(given) :]:
        note(f"{key} is not fed, so it is a random {_described(value)} (seed {seed}).")
    return feeds


def _described(array: Any) -> str:
    return f"{dtypes.of_numpy(array.dtype)}{Shape(array.shape)}"


def _print_results(results: Mapping[str, Any]) -> None:
    for key, array in results.items():
        say(f"{key}: {_described(array)}", bold=True)
        for line in np.array2string(array, max_line_width=100, threshold=200).splitlines():
            say(line)


def _print_timings(timings: list[Timing]) -> None:
    total = sum(timing.seconds for timing in timings)
    say(f"{counted(len(timings), 'step')} took {total * 1e3:.3f} ms.")
    by_type: dict[str, float] = collections.defaultdict(float)
    for timing in timings:
        by_type[timing.op_type] += timing.seconds

    def row(seconds: float, *labels: str) -> tuple[str, ...]:
        return f"{seconds * 1e3:.3f} ms", f"{seconds / (total or 1):.0%}", *labels

    kinds = sorted(by_type, key=by_type.__getitem__, reverse=True)[:_MAX_ROWS]
    table((row(by_type[kind], kind) for kind in kinds), "By op type", right=[0, 1])
    slowest = timings[:_MAX_ROWS]
    table((row(x.seconds, x.op_type, x.node) for x in slowest), "Slowest steps", right=[0, 1])


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="A model.", show_default=False)],
    second: Annotated[
        Path | None, typer.Argument(metavar="B", help="Another.", show_default=False)
    ] = None,
    by_value: Annotated[bool, option("--values", text="Compare results, not structure.")] = False,
    precision: PrecisionName = None,
    keep_float32: KeepFloat32 = None,
    feed: Feeds = None,
    outputs: Outputs = None,
    shape: Shapes = None,
    seed: Seed = 0,
    rtol: Annotated[float, typer.Option(min=0, help="The relative tolerance.")] = 1e-4,
    atol: Annotated[float, typer.Option(min=0, help="The absolute tolerance.")] = 1e-6,
    signature: SignatureName = None,
    tags: Tags = None,
    as_json: AsJson = False,
) -> None:
    """Compare two models, and exit with 1 if they differ.

    With --values, both run on the same inputs, fed or random, and the first tensor that diverges
    is named. With --precision too, A is compared with itself in that precision, and the layers
    that lose most are named.

    opweave diff old.pb new.pb
    opweave diff saved_model optimized.pb --values
    opweave diff a.pb b.pb --values --feed inputs.npz --rtol 1e-3
    opweave diff saved_model --values --precision int8 --feed inputs.npz
    """
    if not by_value and (feed or outputs or shape or signature or precision):
        raise InvalidArgumentError(
            "--feed, --outputs, --shape, --signature and --precision need --values"
        )
    narrow = precision_of(precision, keep_float32)
    if precision and second and second.resolve() != first.resolve():
        raise InvalidArgumentError("--precision compares a model with itself", hint="Leave out B.")
    if not (precision or second):
        raise InvalidArgumentError("diff needs a second model, or --values with --precision")
    feeds, shapes = values.parse_values(feed, "--feed"), values.parse_shapes(shape)
    with progress(2) as start:
        start("Loading")
        a = loaded(first, tags)
        b = loaded(second, tags) if second and not precision else a
        start("Comparing")
        settings: Any = {"signature": signature, "seed": seed, "rtol": rtol, "atol": atol}
        result: Any
        if precision:
            result = workbench.diff_precision(
                a, narrow, feeds, names(outputs), shapes=shapes, **settings
            )
        elif by_value:
            result = workbench.diff_values(a, b, feeds, names(outputs), shapes=shapes, **settings)
        else:
            result = workbench.diff(a, b)
    differences = result.outputs if by_value else result
    if as_json:
        print_json(result)
    elif precision:
        _print_loss(result, narrow)
    elif by_value and differences:
        say(f"The first tensor to diverge is {result.first.name}: {result.first.problem}")
        table(differences, f"Outputs that differ ({len(differences)} of {len(result.compared)})")
    elif by_value:
        note(f"The results agree: {', '.join(result.compared)}.")
    else:
        for x in differences:
            subject = " ".join(filter(None, [x.kind, x.name, _within(x.function)]))
            say(f"{_SIGNS[x.change][0]} {subject}: {x.detail}", fg=_SIGNS[x.change][1])
        note(f"{counted(len(differences), 'difference')}.")
    raise typer.Exit(FOUND_SOMETHING if differences else 0)


def _print_loss(loss: PrecisionLoss, precision: Precision) -> None:
    def share(error: float) -> str:
        return f"{100 * error:.3g}%"

    if not any(loss.errors.values()):
        note(f"{precision.name} changes nothing in the results: {', '.join(loss.errors)}.")
        return
    say(f"In {precision.name}, the results change by up to {share(max(loss.errors.values()))}.")
    problems = dict(loss.outputs)
    rows = [(share(x), key, problems.get(key, "agrees")) for key, x in loss.errors.items()]
    table(rows, "Outputs", right=[0])
    rows = [(share(x.error), x.op_type, x.name) for x in loss.layers[:_MAX_ROWS]]
    title = f"Layers that lose most, each on its own ({len(rows)} of {len(loss.layers)})"
    table(rows, title, right=[0])
    if loss.keep_float32 != list(precision.keep_float32):
        say()
        say(f"The change falls to {share(loss.error_if_kept)} with:")
        kept = shlex.quote(",".join(loss.keep_float32))
        say(f"  --precision {precision.name} --keep-float32 {kept}")


def draw(
    path: ModelPath,
    out: Annotated[Path, option("--out", "-o", metavar="OUT", text="A .html, .svg or .dot file.")],
    profile: Annotated[
        bool, option("--profile", text="Run it, and colour the nodes by time and back end.")
    ] = False,
    feed: Feeds = None,
    shape: Shapes = None,
    seed: Seed = 0,
    backend: Annotated[str, typer.Option(help="auto, numpy, native or xla.")] = "auto",
    precision: PrecisionName = None,
    keep_float32: KeepFloat32 = None,
    signature: SignatureName = None,
    tags: Tags = None,
    force: Force = False,
) -> None:
    """Draw a model's graph, with its signatures and the problems that `check` finds.

    The HTML page has search, and scopes and functions that open and close. It needs no network.

    opweave draw model.pb -o model.html
    opweave draw saved_model -o model.svg
    opweave draw model.pb -o times.html --profile --backend native
    """
    if not profile and (feed or shape or seed or precision or backend != "auto"):
        raise InvalidArgumentError(
            "--feed, --shape, --seed, --backend and --precision need --profile"
        )
    given, shapes = values.parse_values(feed, "--feed"), values.parse_shapes(shape)
    how: dict[str, Any] = {"backend": backend, "precision": precision_of(precision, keep_float32)}
    with progress(2 + profile) as start:
        start("Loading")
        model, timings = loaded(path, tags), []
        protect(out, force, model, path, *values.files_among(feed))
        if profile:
            start("Running")
            feeds = _completed(model, given, shapes=shapes, seed=seed, signature=signature)
            timings = workbench.profile(model, feeds, signature=signature, **how)
        start("Drawing")
        title = path.absolute().name
        workbench.draw(model, title=title, signature=signature, profile=timings).save(out)
    note(f"Wrote {out}.")
