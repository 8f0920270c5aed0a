"""What a graph cannot express is refused, with the user's line and what to write instead."""
# ruff: noqa: RET503, SIM108

import contextlib
import inspect
import itertools
import re

import numpy as np
import pytest

import opweave as ow
from opweave import ops

CASES = {}


def refused(problem, hint):
    """The line that the error names ends with `# here`."""

    def add(function):
        CASES[function.__name__] = function, problem, hint

    return add


@refused("`y` has a value in only one branch", "Assign it before")
def bound_in_one_branch(x, n):
    if x > 0:  # here
        y = x
    return y


@refused("`y` has a value in only one branch", "Assign it before")
def refusal_is_not_a_name_error(x, n):
    if x > 0:  # here
        y = x
    try:
        return y
    except Exception:
        return x


@refused(r"`y` is float32\[\] in one branch .* int32\[\] in the other", "same dtypes")
def dtype_differs(x, n):
    if x > 0:  # here
        y = x
    else:
        y = n
    return y


@refused("`y` is None in one branch", "same dtypes and nesting")
def none_or_tensor(x, n):
    y = x
    if x > 0:  # here
        y = None
    return x if y is None else y


@refused("result is float32.* and None in the other", "both branches")
def returns_in_one_branch(x, n):
    if x > 0:  # here
        return x
    x += 1


@refused(r"`n` is int32\[\] before a loop on a tensor, but float32", "Start it as")
def dtype_changes_in_a_loop(x, n):
    while n < 3:  # here
        n = ops.cast(n, "float32")
    return n


@refused(r"`x` is float32\[1\] before .* float32\[2\]", r"shape_invariants=\[\(x, \[None\]\)\]")
def shape_changes_in_a_loop(x, n):
    x = x[None]
    for _ in range(n):  # here
        x = ops.concat([x, x], 0)
    return x


@refused("`y` has no value if a loop on a tensor runs zero times", "Assign it before")
def bound_only_in_a_loop(x, n):
    for _ in range(n):  # here
        y = x
    return y


@refused("`best` is None before a loop", "Start it as")
def none_before_a_loop(x, n):
    best = None
    for i in range(n):  # here
        best = i if best is None else best
    return best


@refused("list `items` changes its length in a loop", "TensorArray")
def append_in_a_loop(x, n):
    items = []
    for _ in range(n):  # here
        items.append(x)
    return items


@refused("list `push` changes its length in a loop", "TensorArray")
def python_values_appended_by_a_helper(x, n):
    items = []
    push = items.append
    while x < 3:  # here
        x += 1
        push(1)
    return len(items)


@refused("list `items` changes its length in a loop", "TensorArray")
def list_grows_by_assignment(x, n):
    items = [x]
    for _ in range(n):  # here
        items = [*items, x]
    return items


@refused("list `items` changes its length in a branch", "TensorArray")
def pop_in_a_branch(x, n):
    items = [x, x]
    if x > 0:  # here
        items.pop()
    return items


@refused("item 'y' of the dict `table` has a value in only one", "Assign it before")
def key_added_in_a_branch(x, n):
    table = {}
    if x > 0:  # here
        table["y"] = 1
    return len(table)


@refused("fill `table` in two orders", "one order")
def keys_added_in_two_orders(x, n):
    table = {}
    if x > 0:  # here
        table["a"], table["b"] = x, -x
    else:
        table["b"], table["a"] = x, -x
    return list(table.values())


@refused("ndarray `counts` is changed in a branch", "Compute a tensor")
def array_changed_in_a_branch(x, n):
    counts = np.zeros(2, np.float32)
    if x > 0:  # here
        counts[0] += 1
    return counts


@refused("set `seen` is changed in a loop", "Compute a tensor")
def set_changed_in_a_loop(x, n):
    seen = set()
    for _ in range(n):  # here
        seen.add(1)
    return len(seen)


@refused("item 'k' of the dict `table` is changed by a function", "loop's own body")
def item_changed_by_a_helper(x, n):
    table = {"k": x}
    for _ in range(n):  # here
        table.update(k=table["k"] + 1)
    return table


LOG = []


def log_length():
    return len(LOG)


@refused("list `LOG` is read after", "Variable")
def side_effect_is_read_later(x, n):
    if x > 0:  # here
        LOG.append("positive")
    return log_length()


@refused("cannot raise ValueError", "assert")
def raise_in_a_branch(x, n):
    if x < 0:
        raise ValueError("negative")  # here
    return x


@refused("KeyError was raised in a branch .* caught outside", "`if`")
def exception_caught_outside_a_branch(x, n):
    with contextlib.suppress(KeyError):
        if x < 0:
            x = {}["missing"]  # here
    return x


@refused("cannot yield", "afterwards")
def yield_in_a_branch(x, n):
    def positives():
        if x > 0:
            yield x  # here

    return list(positives())


@refused("iterator cannot advance", "index")
def next_in_a_branch(x, n):
    scales = iter([1.0, 2.0])
    if x > 0:
        x *= next(scales)  # here
    return x * next(scales)


@refused("generator `scales` is changed in a loop", "Compute a tensor")
def generator_used_up_in_a_loop(x, n):
    scales = (x * k for k in (1, 2))
    for _ in range(n):  # here
        x += sum(scales)
    return x


@refused("use up", "while")
def tensor_ends_a_shared_iterator(x, n):
    numbers = itertools.count()
    for _ in numbers:  # here
        if x > 0:
            break
    return next(numbers)


@refused(r"needs a single value, but is bool\[2\]", "reduce_any")
def vector_as_a_condition(x, n):
    return 1 if ops.stack([x, x]) > 0 else 0  # here


@refused("dict cannot be searched", "ops.gather")
def merged_value_as_a_key(x, n):
    mode = "a" if x > 0 else "b"
    return {"a": 1.0}.get(mode, 0.0)  # here


@refused("`is` cannot test", "if x:")
def merged_flag_tested_by_identity(x, n):
    flag = False
    if x > 0:
        flag = True
    return 1 if flag is True else 0  # here


@refused("chooses a list that is changed later", "inside the branches")
def chosen_list_is_changed(x, n):
    a, b = [x], [x]
    chosen = a if x > 0 else b  # here
    chosen[0] = x * 2
    return a[0]


WEIGHT = ow.Variable(1.0)


@refused("chooses a Variable that is changed later", "after the change")
def chosen_variable_is_changed(x, n):
    chosen = WEIGHT if x > 0 else x  # here
    WEIGHT.assign(2.0)
    return chosen + 1


@refused("tape cannot differentiate what is computed in a branch", "open a tape inside")
def gradient_in_a_branch_under_its_tape(x, n):
    with ow.GradientTape() as tape:
        tape.watch(x)
        if x > 0:
            x = tape.gradient(x * x, x, unconnected_gradients="zero")  # here
    return x


@refused("tape cannot stop recording in a branch", "stop_gradient")
def tape_paused_in_a_branch(x, n):
    with ow.GradientTape() as tape:
        if x > 0:
            with tape.stop_recording():  # here
                x = x * x
    return x


@refused("a Python condition", "comprehension")
def filter_in_a_comprehension(x, n):
    return [y for y in (x, -x) if y > 0]  # here


@pytest.mark.parametrize("name", CASES)
def test_refusal(name):
    function, problem, hint = CASES[name]
    lines, first = inspect.getsourcelines(function)
    (line,) = [first + i for i, text in enumerate(lines) if text.endswith("# here\n")]
    with pytest.raises(ow.InvalidArgumentError, match=problem) as caught:
        ow.trace(function)(np.float32(1), np.int32(2))
    assert caught.value.message.endswith(f"{__file__}:{line}")
    assert re.search(hint, caught.value.hint)
    assert float(ops.constant(1.0) + 1) == 2  # Ops are eager again.
