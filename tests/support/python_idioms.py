"""Control flow as people write it, on a float32 `x`, an int32 `n` and a float32 matrix `rows`."""

import abc
import contextlib
import dataclasses
import functools

import opweave as ow
from opweave import ops

IDIOMS = {}


def idiom(function):
    IDIOMS[function.__name__] = function
    return function


@idiom
def if_elif_else(x, n, rows):
    if x > 1:
        y = x * 2
    elif x > 0:
        y = x + 10
    else:
        y = 0
    return y + x


@idiom
def if_without_else(x, n, rows):
    if ops.reduce_sum(rows) > x:
        rows = -rows
    return rows


@idiom
def number_as_condition(x, n, rows):
    return x if n % 2 else -x


@idiom
def early_returns(x, n, rows):
    if n == 0:
        return {"y": x}
    y = x * 3
    if y > 0:
        if n > 2:
            return {"y": y}
        y += 1
    z = y * y
    return {"y": z}


@idiom
def branches_of_different_shapes(x, n, rows):
    return rows[:1] if x > 0 else rows


@idiom
def temporaries_may_differ(x, n, rows):
    if x > 0:
        t, only_here = n, x
        y = ops.cast(t, "float32") + only_here
    else:
        t = "text"
        y = x * len(t)
    return y


@idiom
def boolean_operators(x, n, rows):
    return x > 0 and n > 1, x > 0 or n > 1, not x > 0, n and n + 1, n or 7, not n


@idiom
def short_circuit_guards_an_index(x, n, rows):
    if n < 3 and rows[n, 0] > 0:
        return rows[n]
    return rows[0] * x


@idiom
def chained_comparison(x, n, rows):
    return 1.0 if 0 < n <= 3 != n + 1 else x


@idiom
def walrus(x, n, rows):
    if n > 0 and (y := x * 2) > 1:
        x = x + 1
    while (y := x * 0.5) > 0.1:
        x = y
    return x + y


@idiom
def match_on_values(x, n, rows):
    match n:
        case 0:
            y = x
        case 1 | 2:
            y = x * 2
        case other if x > 0:
            y = ops.cast(other, "float32")
        case _:
            y = -x
    return y


@idiom
def match_on_python_structure(x, n, rows):
    match {"kind": "scale", "by": (x, 2)}:
        case {"kind": "scale", "by": (value, factor)}:
            if value > 0:
                return value * factor
    return x


@idiom
def while_on_a_tensor(x, n, rows):
    while ops.reduce_sum(rows * rows) > 1:
        rows = rows * 0.5
    return rows


@idiom
def while_with_python_counter(x, n, rows):
    i = 0
    while i < n:
        x, i = x * 1.5, i + 1
    return x, i


@idiom
def while_that_becomes_a_tensor(x, n, rows):
    error = 1.0
    while error > 0.01:
        error = error * 0.5 + 0.001 * abs(x)
    return error


@idiom
def while_true_with_break(x, n, rows):
    while True:
        x = x + 1
        if x > 3:
            break
    return x


@idiom
def while_true_with_return(x, n, rows):
    while True:
        x = x + 1
        if x > 3:
            return x, n


@idiom
def for_over_rows(x, n, rows):
    total = 0
    for row in rows:
        total += row * x
    return total


@idiom
def last_value_of_a_loop(x, n, rows):
    for row in rows:
        y = row * x
    return y, row


@idiom
def for_over_ranges(x, n, rows):
    total = 0
    for i in range(n):
        total += i
    for i in ops.range(10, n, -3):
        total = total * 2 + i
    for value in ops.range(0.0, 1.0, 0.25):
        x += value
    return total, x


@idiom
def for_over_len(x, n, rows):
    some = rows[:n]
    for i in range(len(some)):
        x += some[i, 0]
    return x


@idiom
def enumerate_zip_reversed(x, n, rows):
    for i, (a, b) in enumerate(zip(rows, reversed(rows[:n]), strict=False), start=1):
        x = x * ops.cast(i, "float32") + a[0] - b[1]
    return x


@idiom
def zip_with_a_list(x, n, rows):
    for row, function in zip(rows, [ops.tanh, ops.sin, ops.cos], strict=True):
        x += function(row[0])
    return x


@idiom
def break_continue_and_else(x, n, rows):
    for i in ops.range(n):
        if i == 1:
            continue
        if x > 2:
            break
        x += 1
    else:
        x = -x
    return x


@idiom
def python_loop_with_a_tensor_break(x, n, rows):
    for scale in [1.5, 2.5, 3.5]:
        x = x * scale
        if abs(x) > 2:
            break
    return x


@idiom
def return_from_nested_loops(x, n, rows):
    for i, row in enumerate(rows):
        for value in row:
            if value > x:
                return i, value
    return -1, x


@idiom
def state_that_dies_with_a_return(x, n, rows):
    cell = _Cell(x)
    while x < 1:
        if n > 0:
            x = cell.h = x + 5
            return x
        return -x
    return cell.h + x


@idiom
def python_numbers_mix_with_floats(x, n, rows):
    total, count = 0, 0
    for i, row in enumerate(rows[:n]):
        if row[0] > 0 and i < x + 9:
            total += row[1] * (i + 1) + x * (i / 4) + 0.5 * i
            count += 1
    for i in range(n):
        x *= i
    wide = ops.cast(x, "float64") * (0.5 if x > 0 else 3)
    return total / (count + 1), x * (2 if x > 0 else 3), x / len(rows[: n + 1]), wide


@idiom
def container_is_replaced_and_then_changed(x, n, rows):
    state = {"y": x}
    state = {"y": x * 2} if x > 0 else state
    state["y"] += 1
    return state


@idiom
def fizzbuzz(x, n, rows):
    text = ""
    for i in ops.range(1, n * 4 + 1):
        if i % 3 == 0:
            text += "fizz"
        elif i % 5 == 0:
            text += "buzz"
    return text


@idiom
def python_list_over_known_rows(x, n, rows):
    outputs = []
    for row in rows:
        outputs.append(row * x if row[0] > 0 else row)
    return ops.stack(outputs)


@idiom
def known_rows_index_a_python_list(x, n, rows):
    layers, cell = [ops.tanh, ops.sin, ops.cos], _Cell(x)
    cell.outputs = []
    for i, row in enumerate(rows):
        x += layers[i](row[0])
    for row in rows:
        cell.outputs.append(row * x)
    return cell.outputs


@idiom
def both_branches_append(x, n, rows):
    outputs = [x]
    if x > 0:
        outputs.append(x * 2)
    else:
        outputs.append(x * 3)
    return outputs


@idiom
def list_filled_after_an_early_return(x, n, rows):
    parts = []
    if n == 0:
        return x
    parts.append(x * 2)
    return sum(parts)


@idiom
def tensor_array_in_a_loop(x, n, rows):
    states, state = ow.TensorArray("float32", size=len(rows)), rows[0] * 0
    for i in ops.range(len(rows)):
        state = ops.tanh(state * x + rows[i])
        states = states.write(i, state)
    return states.stack()


@idiom
def tensor_array_that_grows(x, n, rows):
    found = ow.TensorArray("float32", size=0, dynamic_size=True, element_shape=[2])
    for row in rows:
        if row[0] > x:
            found = found.write(found.size(), row)
    return found.stack()


@idiom
def shape_invariants(x, n, rows):
    for _ in ops.range(n):
        ow.set_loop_options(shape_invariants=[(rows, [None, 2])])
        rows = ops.concat([rows, rows[:1] * x], 0)
    return rows


@idiom
def map_fn_with_a_branch(x, n, rows):
    return ow.map_fn(lambda row: {"y": row * x if row[0] > 0 else -row}, rows[:n])


def _clipped_sum(total, row):
    return total + row if total[0] < 1 else total


@idiom
def scan_with_a_helper(x, n, rows):
    return ow.scan(_clipped_sum, rows, rows[0] * x), functools.reduce(_clipped_sum, rows)


@idiom
def items_and_attributes(x, n, rows):
    state, pair, cell = {"y": x, "name": "a"}, [x, x], _Cell(x)
    alias = state
    for _ in ops.range(n):
        state["y"] += 1
        pair[1] = pair[0] + pair[1]
        if cell.h > 0:
            cell.h -= 2
    return alias["y"], pair, cell.h


@dataclasses.dataclass
class _State:
    position: object
    speed: object


@idiom
def dataclass_as_loop_variable(x, n, rows):
    state = _State(x, x)
    while state.position < 4:
        state = _State(state.position + abs(state.speed) + 1, state.speed * 0.5)
    return state.position, state.speed


@idiom
def nonlocals(x, n, rows):
    count = 0

    def step():
        nonlocal count, x
        if x > 0:
            count += 1
        x -= 1

    for _ in range(n):
        step()
    return count, x


@idiom
def closure_sees_the_merged_value(x, n, rows):
    def read():
        return y

    y = x
    if x > 0:
        y = x * 2
    return read()


class _Base(abc.ABC):  # noqa: B024
    def scaled(self, x):
        return x * 2 if x > 0 else x


class _Cell(_Base):
    def __init__(self, h):
        self.h = self.__private = h if h < 2 else h - 2

    def __call__(self, x):
        if x > self.h:
            self.h = self.h + x

    def scaled(self, x):
        if x < 1:
            __local = super().scaled(x)
            self.__private = __local
        return self.__private

    @staticmethod
    def static(x):
        return x if x > 0 else -x

    @classmethod
    def build(cls, x):
        return cls(x) if cls else None


@idiom
def methods_super_and_private_names(x, n, rows):
    return _Cell.build(x).scaled(x), _Cell.static(x), functools.partial(_Cell.static, x)()


@idiom
def method_that_updates_its_object_in_a_loop(x, n, rows):
    cell = _Cell(x)
    for row in rows:
        cell(row[0])
    return cell.h


@idiom
def lambdas_on_one_line(x, n, rows):
    return [f(x) for f in _LAMBDAS[:2]], _LAMBDAS[2](x)(x * 3)


_LAMBDAS = lambda x: x if x > 0 else 0.0, lambda x: 1.0 if x > 1 else x, lambda a: lambda b: a or b


@idiom
def comprehensions_and_generators(x, n, rows):
    def magnitudes():
        for row in rows:
            yield row[0] if row[0] > 0 else -row[0]

    return [y * x if y > 1 else y for y in magnitudes()], sum(v if v > x else x for v in rows[0])


@idiom
def try_finally_and_with(x, n, rows):
    for _ in ops.range(n):
        try:
            with contextlib.nullcontext(2.0) as scale, ow.name_scope("step"):
                if x > 1:
                    continue
                x = x * scale
        finally:
            x = x + 0.25
    return x


@idiom
def python_exception_inside_a_branch(x, n, rows):
    if x > 0:
        try:
            x = {}["missing"]
        except KeyError:
            x = x * 2
    return x


@idiom
def membership(x, n, rows):
    return n in (1, 2), n not in [0], x if n in ops.range(2) else -x


@idiom
def min_and_max(x, n, rows):
    return max(x, 0.5), min(n, 2, n * 3)


@idiom
def assertion_that_holds(x, n, rows):
    assert n >= 0 and x < 100, "out of range"
    ow.debugging.assert_greater_equal(n, 0)
    return x


def _power(x, n):
    y = 1.0
    for _ in range(n):
        y = y * x if x > 0 else y * x * 2
    return y * x


@idiom
def gradient_of_a_helper(x, n, rows):
    return ow.grad(_power)(x, n), ow.grad(ow.grad(_power))(x, n)


@idiom
def tape_around_control_flow(x, n, rows):
    with ow.GradientTape() as tape:
        tape.watch(x)
        y = _power(x, n)
    if y > 100:
        return y
    return tape.gradient(y, x)


@idiom
def tape_inside_a_loop(x, n, rows):
    for _ in ops.range(n):
        with ow.GradientTape() as tape:
            tape.watch(x)
            loss = x * x if x > 0 else -x
        x = x - 0.1 * tape.gradient(loss, x)
    return x


@ow.custom_gradient
def _clipped_gradient(x):
    return (x if x > 0 else x * 2), lambda g: g if g < 1 else 1.0


@idiom
def custom_gradient_with_branches(x, n, rows):
    return ow.value_and_grad(lambda x: _clipped_gradient(x) * x)(x)


@idiom
def python_recursion(x, n, rows):
    def fold(x, depth):
        if depth == 0:
            return x
        return fold(x * 2, depth - 1) if x < 1 else x

    return fold(x, 3)
