"""Seeded tangles of Switch, Merge and control edges, against a direct reading of the rules."""

import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.draw import Draw

FLAGS = [(p, q) for p in (False, True) for q in (False, True)]


def tangle(seed):
    """A graph, and the tensors that can be fetched. No Merge of it can have two live inputs."""
    draw = Draw("tangle", seed)
    with ow.Graph().as_default() as graph:
        flags = [
            ops.placeholder("bool", [], "p"),
            ops.placeholder("bool", [], "q"),
            ops.constant(True),
        ]
        pool = [ops.placeholder("int32", [], "x"), ops.constant(3)]
        count = ow.Variable(0, name="count")

        def grow(values, depth):
            """Values that mostly stay within their branch."""
            values = list(values)
            for _ in range(draw.integer(1, 3)):
                a, b = values[-1], draw.choice(pool if draw.chance(0.15) else values)
                waits = [ops.identity(draw.choice(values))] if draw.chance(0.3) else []
                kind = draw.choice(["add", "constant", "effect", *["branch"] * 2 * bool(depth)])
                if kind == "branch":
                    flag = draw.choice(flags)
                    sides = [grow([ops.identity(x)], depth - 1) for x in raw.Switch(a, flag)]
                    values.append(draw.choice(raw.Merge(sides[:: draw.choice([1, -1])])))
                elif kind == "effect":
                    with graph.control_dependencies([ops.identity(a)]):
                        effect = count.assign_add(b)
                    with graph.control_dependencies([effect]):
                        values.append(ops.identity(a))
                else:
                    with graph.control_dependencies(
                        [*waits, ops.identity(a)] if kind == "constant" else waits
                    ):
                        values.append(
                            ops.constant(draw.integer(1, 9)) * 2 if kind == "constant" else a + b
                        )
                pool.append(values[-1])
            return values[-1]

        return graph, [grow([grow(pool, 2)], 2), draw.choice(pool)]


def by_the_rules(graph, fetch, feeds):
    """The fetch's value, or None if it is dead, and what the run adds to the count."""
    values, ran, added = {}, {}, []

    def visit(op):
        if op in ran:
            return
        for source in (*[x.op for x in op.inputs], *op.control_inputs):
            visit(source)
        inputs = [values[x.name] for x in op.inputs]
        live = [(value, index) for index, value in enumerate(inputs) if value is not None]
        ran[op] = (
            bool(live)
            if op.type == "Merge"
            else None not in inputs and all(map(ran.get, op.control_inputs))
        )
        results = (
            {
                "Placeholder": lambda: [feeds[f"{op.name}:0"]],
                "Const": lambda: [op.get_attr("value").item()],
                "VarHandleOp": lambda: ["handle"],
                "AssignAddVariableOp": lambda: added.append(inputs[1]) or [],
                "Identity": lambda: inputs,
                "AddV2": lambda: [inputs[0] + inputs[1]],
                "Mul": lambda: [inputs[0] * inputs[1]],
                "Switch": lambda: [None, inputs[0]] if inputs[1] else [inputs[0], None],
                "Merge": lambda: live[0],
            }[op.type]()
            if ran[op]
            else [None] * len(op.outputs)
        )
        values.update(zip([x.name for x in op.outputs], results, strict=True))

    visit(fetch.op)
    return values[fetch.name], sum(added)


def check(seed, open_session, refusal):
    graph, fetches = tangle(seed)
    with graph.as_default():
        total = raw.ReadVariableOp(graph["count:0"], dtype="int32").name
    session = open_session(graph)
    for fetch in fetches:
        for p, q in FLAGS:
            feeds = {"p:0": p, "q:0": q, "x:0": 5}
            value, added = by_the_rules(graph, fetch, feeds)
            session.run("count/Assign")
            if value is None:
                with pytest.raises(refusal, match=r"dead|does not have value"):
                    session.run(fetch.name, feeds)
            else:
                assert (session.run(fetch.name, feeds), session.run(total)) == (value, added)


@pytest.mark.parametrize("options", [{"optimize": False}, {"backend": "numpy"}], ids=str)
@pytest.mark.parametrize("seed", range(60))
def test_sessions_follow_the_rules(seed, options):
    check(seed, lambda graph: ow.Session(graph, **options), ow.InvalidArgumentError)


@pytest.mark.parametrize("seed", [*range(8), 328])
def test_compiled_plans_follow_the_rules(seed):
    check(seed, lambda graph: ow.Session(graph, backend="native"), ow.InvalidArgumentError)


@pytest.mark.tensorflow
@pytest.mark.parametrize("seed", range(30))
def test_the_rules_are_tensorflows(tf, seed):
    from support import oracle

    config = oracle.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = oracle.v1.OptimizerOptions.L0
    check(
        seed,
        lambda graph: oracle.v1.Session(graph=oracle.imported(graph), config=config),
        tf.errors.OpError,
    )
