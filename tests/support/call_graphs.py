"""Graphs whose node 'y' calls into a library of a given form, for the placeholder 'x'."""

from support.graphs import FLOAT, feed, node, parsed

_TYPES = " ".join(
    f"attr {{ key: '{name}' value {{ list {{ type: DT_FLOAT }} }} }}" for name in ("Tin", "Tout")
)


def call(name, function, source):
    target = f"attr {{ key: 'f' value {{ func {{ name: '{function}' }} }} }}"
    return node(name, "PartitionedCall", source, attrs=f"{_TYPES} {target}")


def function(name, result, *nodes, signature=""):
    """From the float 'a' to a float."""
    arguments = "input_arg { name: 'a' type: DT_FLOAT } output_arg { name: 'b' type: DT_FLOAT }"
    body = " ".join(x.replace("node {", "node_def {", 1) for x in nodes)
    return (
        f"function {{ signature {{ name: '{name}' {signature or arguments} }} {body} "
        f"ret {{ key: 'b' value: '{result}' }} }}"
    )


def calling(name, *functions):
    library = f"library {{ {' '.join(functions)} }} versions {{ producer: 2474 }}"
    return parsed(f"{feed('x')} {call('y', name, 'x')} {library}")


_NEGATION = function("f0", "n:y:0", node("n", "Neg", "a", attrs=FLOAT))


def nested(depth):
    """Each function calls the one before, and the first negates."""
    rest = [function(f"f{n}", "c:output:0", call("c", f"f{n - 1}", "a")) for n in range(1, depth)]
    return calling(f"f{depth - 1}", _NEGATION, *rest)


def doubling(depth):
    """Each function calls the one before twice. The last stands for 5 * 2**depth - 3 nodes."""
    rest = [
        function(
            f"f{n}", "d:output:0", call("c", f"f{n - 1}", "a"), call("d", f"f{n - 1}", "c:output:0")
        )
        for n in range(1, depth + 1)
    ]
    return calling(f"f{depth}", _NEGATION, *rest)


def counting_down():
    """It calls itself from a branch: two levels for each step from x to 0, and two to stop."""
    branches = " ".join(
        f"attr {{ key: '{key}_branch' value {{ func {{ name: '{name}' }} }} }}"
        for key, name in (("then", "again"), ("else", "stop"))
    )
    choice = node(
        "i", "If", "a", "a", attrs=f"{_TYPES} {branches} {FLOAT.replace('T', 'Tcond', 1)}"
    )
    less = node("s", "Sign", "a"), node("d", "Sub", "a", "s:y:0")
    return calling(
        "step",
        function("step", "i:output:0", choice),
        function("again", "c:output:0", *less, call("c", "step", "d:z:0")),
        function("stop", "a"),
    )
