"""Targets that damage a sound graph or model, and then load and run it. Each takes a seed.

Each returns whether the damaged graph still gave a result.
"""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np

import opweave as ow
from fuzz.damage import damage_any_field, damage_numbers, damage_structure, damaged_array
from fuzz.guard_pages import guarded
from fuzz.verdict import succeeds_or_is_refused
from opweave import ops
from opweave.backends.native.lowering.scope import RULES
from opweave.graph.tolerant_import import load_graph
from opweave.ops import raw
from support import op_cases, saved_models
from support.draw import Draw
from support.native_checks import assert_close, graph_of
from support.op_checks import KNOWLEDGE, Built
from support.random_networks import RandomLoops, RandomNetwork

_CONFIG = ow.protos.ConfigProto(operation_timeout_in_ms=200)  # Damage can make a loop endless.
_PLAIN, _NUMPY, _NATIVE = {"optimize": False}, {"backend": "numpy"}, {"backend": "native"}


def _outcome(graph, fetches, feeds, options, runs=1):
    """The results, or the refusal. From the third run on, a plan is specialised."""
    session = ow.Session(graph, _CONFIG, **options)
    for _ in range(runs):
        with succeeds_or_is_refused() as outcome:
            results = session.run(fetches, feeds)
    return outcome.error or results


def _check(graph_def, fetches, feeds, draw, *, native=True):
    data = graph_def.SerializeToString(deterministic=True)
    with succeeds_or_is_refused():
        ow.Graph().import_graph_def(data)
    with succeeds_or_is_refused() as loading:
        graph = load_graph(ow.protos.GraphDef.FromString(data))
    if loading.error:
        return False
    saved, given = (  # As bytes, since to older versions of protobuf a NaN differs from itself.
        [node.SerializeToString(deterministic=True) for node in each.node]
        for each in (graph.as_graph_def(), graph_def)
    )
    assert saved == given, "a save would change it"
    plain = _outcome(graph, fetches, feeds, _PLAIN)
    optimized = _outcome(graph, fetches, feeds, _NUMPY, runs=3)
    if native:
        with guarded(at_end=draw.chance()):
            _compare(_outcome(graph, fetches, feeds, _NATIVE), optimized)
    return not isinstance(plain, ow.Error)


def _compare(native, expected):
    """Native code must not accept what the kernels refuse, nor give other types or shapes."""
    if any(isinstance(x, ow.DeadlineExceededError) for x in (native, expected)):
        return
    forms = [
        "refused" if isinstance(x, ow.Error) else [y is None or (y.dtype, y.shape) for y in x]
        for x in (native, expected)
    ]
    assert forms[0] == forms[1], f"native code gives {native!r:.300}, and numpy {expected!r:.300}"


def _damage(graph_def, feeds, draw, structure):
    for _ in range(draw.integer(1, 2)):
        if draw.chance(structure):
            damage_structure(graph_def, draw)
        elif feeds and draw.chance(len(feeds) / (len(graph_def.node) + 1)):
            name = draw.choice(sorted(feeds))
            feeds[name] = damaged_array(feeds[name], draw)
        else:
            damage_numbers(graph_def, draw)


def _with_some_constants(built, draw):
    graph_def, feeds = built.graph.as_graph_def(), built.feeds
    for node in graph_def.node:  # Sizes and axes are usually constants.
        value = feeds.get(f"{node.name}:0")
        if value is not None and value.dtype.kind == "i" and draw.chance():
            with ow.Graph().as_default():
                node.CopyFrom(ops.constant(feeds.pop(f"{node.name}:0"), name=node.name).op.node_def)
    return graph_def, feeds


def _op(op_types, seed):
    draw = Draw("ops", seed)
    op_type = op_types[seed % len(op_types)]
    knowledge = draw.choice(list(KNOWLEDGE))
    try:
        built = Built(op_cases.generate(op_type, draw.integer(0, 999)), knowledge)
    except ow.Error:
        return False  # Some cases are wrong on purpose.
    graph_def, feeds = _with_some_constants(built, draw)
    _damage(graph_def, feeds, draw, structure=0.1)
    fetches = [x.name for x in (*built.outputs, *built.targets)]
    return _check(graph_def, fetches, feeds, draw, native=op_type in RULES)


@functools.cache
def _op_types():
    return sorted(op for family in op_cases.families().values() for op in family)


def any_op(seed):
    return _op(_op_types(), seed)


def native_op(seed):
    return _op([op for op in _op_types() if op in RULES], seed)


def _resized(feeds, draw):
    """Change one size: wherever it occurs, so that the inputs may still fit, or in some places."""
    old = draw.choice([n for x in feeds.values() for n in x.shape] or [1])
    new, share = draw.choice([0, 1, 1, 2, old + 1, 2 * old, 17, 40]), draw.choice([1, 1, 0.5])
    shapes = {
        name: [new if n == old and draw.chance(share) else n for n in x.shape]
        for name, x in feeds.items()
    }
    return {name: np.resize(x, shapes[name]) for name, x in feeds.items()}


def open_sizes(seed):
    """Compile an op with its sizes open, and then give it other sizes."""
    draw, op_types = Draw("open sizes", seed), [op for op in _op_types() if op in RULES]
    try:
        case = op_cases.generate(op_types[seed % len(op_types)], draw.integer(0, 999))
        built = Built(case, next(iter(KNOWLEDGE)))
    except ow.Error:
        return False
    graph_def, feeds = _with_some_constants(built, draw)
    for node in graph_def.node:
        if (value := feeds.get(f"{node.name}:0")) is not None:
            dims = [{"size": n if draw.chance(0.2) else -1} for n in value.shape]
            node.attr["shape"].shape.CopyFrom(ow.protos.TensorShapeProto(dim=dims))
    graph, fetches = load_graph(graph_def), [x.name for x in built.outputs]
    sessions = [ow.Session(graph, **options) for options in (_NATIVE, _NUMPY)]
    with guarded(at_end=draw.chance()):
        for given in [feeds, *(_resized(feeds, draw) for _ in range(6))] if fetches else ():
            outcomes = []
            for session in sessions:
                with succeeds_or_is_refused() as outcome:
                    results = session.run(fetches, given)
                outcomes.append(outcome.error or results)
            _compare(*outcomes)
            for ours, theirs in () if outcome.error else zip(*outcomes, strict=True):
                if theirs.dtype.kind in "biu" or theirs.dtype in (np.float32, np.float64):
                    assert_close(ours, theirs, 1e-4)
    return True


def network(seed):
    draw, made = Draw("network", seed), (RandomLoops if seed % 3 == 0 else RandomNetwork)(seed)
    graph, fetches, feeds = graph_of(made.build, made.image)
    graph_def = graph.as_graph_def()
    _damage(graph_def, feeds, draw, structure=0.3)
    return _check(graph_def, [x.name for x in fetches], feeds, draw)


@functools.cache
def _with_every_form_of_control_flow():
    draw = Draw("model", 0)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 4, 4, 2], name="x")
        padded = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        conv = ops.conv2d(padded, draw.array([3, 3, 2, 3]), 1, "VALID")
        norm = raw.FusedBatchNormV3(conv, *[draw.array([3], low=1)] * 4, is_training=False).y
        rows = ops.reshape(ops.transpose(ops.max_pool2d(norm, 2, 2, "SAME"), [0, 2, 1, 3]), [-1, 3])
        step = ow.trace(lambda a, b: ow.cond(a[0] > 0, lambda: ops.tanh(a + b), lambda: a * b))
        states = ow.scan(step, rows) @ draw.array([3, 3])
        false, true = raw.Switch(states, ops.reduce_sum(states) > 0)
        entered = raw.Enter(raw.Merge([-false, ops.gather(true, [1, 0])]).output, frame_name="f")
        head = raw.Merge([entered, entered]).output
        limit, axis = (raw.Enter(n, frame_name="f", is_constant=True) for n in (20, 0))
        done, going = raw.Switch(head, raw.LoopCond(ops.size(head) < limit))
        head.op.update_input(1, raw.NextIteration(raw.ConcatV2([going, going], axis)))
        ops.identity(raw.Exit(done), name="y")
    return graph


def control_flow(seed):
    draw, graph_def = Draw("control flow", seed), _with_every_form_of_control_flow().as_graph_def()
    feeds = {"x:0": np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 4, 4, 2)}
    _damage(graph_def, feeds, draw, structure=0.8)
    return _check(graph_def, ["y:0"], feeds, draw, native=seed % 5 == 0)


def saved_model(seed):
    """Everything that the workbench does with a model, too."""
    draw = Draw("saved model", seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder, calls = Path(scratch, "model"), [saved_models.OLD_CALL]
        if seed % 2:
            saved_models.write_old_model(folder)
        else:
            calls = saved_models.CALLS
            shutil.copytree(saved_models.EXPORTED, folder)
        saved = ow.protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        (meta_graph,) = saved.meta_graphs
        for _ in range(draw.integer(1, 3)):
            if draw.chance():
                damage_any_field(meta_graph, draw)
            else:
                draw.choice([damage_structure, damage_numbers])(meta_graph.graph_def, draw)
        (folder / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
        with succeeds_or_is_refused() as loading:
            model = ow.load(folder)
        return not loading.error and _use(model, calls, Path(scratch))


def _use(model, calls, scratch):
    has_run = False
    for name, inputs, _ in calls:
        with succeeds_or_is_refused():
            signature = model.signatures[name]
            feeds = {
                signature.inputs[key]: x for key, x in inputs.items() if key in signature.inputs
            }
            model.session(_CONFIG).run(list(signature.outputs.values()), feeds)
            has_run = True
    for use in (
        ow.workbench.inspect,
        ow.workbench.check,
        ow.Model.inlined,
        ow.freeze,
        ow.workbench.fix,
        lambda model: ow.workbench.draw(model).svg(),
        ow.workbench.optimize,
        lambda model: ow.workbench.diff(model, saved_models.EXPORTED),
        lambda model: ow.save_model(model, scratch / "copy"),
    ):
        with succeeds_or_is_refused():
            use(model)
    return has_run


TARGETS = {
    x.__name__: x for x in (any_op, native_op, open_sizes, network, control_flow, saved_model)
}
