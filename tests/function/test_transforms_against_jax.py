"""The transforms give jax's answers, nested as jax nests them."""

import types

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.xla
rng = np.random.default_rng(0)
X, W, B = (np.float32(rng.normal(size=shape)) for shape in [(4, 3), (3, 3), (3,)])
PARAMETERS = {"w": W, "b": B}
OURS = types.SimpleNamespace(
    tanh=ops.tanh,
    sum=ops.reduce_sum,
    cond=ow.cond,
    loop=lambda test, step, x: ow.while_loop(test, lambda x: (step(x),), (x,))[0],
    scan=lambda f, xs, start: ow.scan(f, xs, start),
)


def jax_library():
    import jax
    import jax.numpy as jnp

    return types.SimpleNamespace(
        tanh=jnp.tanh,
        sum=jnp.sum,
        cond=jax.lax.cond,
        loop=jax.lax.while_loop,
        scan=lambda f, xs, start: jax.lax.scan(lambda h, x: (f(h, x),) * 2, start, xs)[1],
    )


def layer(lib):
    return lambda p, x: {"y": (y := lib.tanh((x[None] @ p["w"])[0] + p["b"])), "sum": lib.sum(y)}


def branching(lib):
    return lambda x: lib.cond(lib.sum(x) > 0, lambda: lib.tanh(x) * x[0], lambda: x * x)


def looping(lib):
    return lambda x: lib.loop(lambda y: lib.sum(y * y) < 9, lambda y: y * 1.5 + x / 4, x)


def scanning(lib):
    return lambda xs: lib.sum(lib.scan(lambda h, x: lib.tanh(h * x + 1), xs, xs[0] * 0))


USES = {
    "in_axes": lambda t, lib: t.vmap(layer(lib), ({"w": None, "b": 1}, 0), {"y": 1, "sum": 0})(
        {"w": W, "b": X.T}, X
    ),
    "outer product": lambda t, lib: t.vmap(t.vmap(lambda a, b: a * b, (None, 0)), (1, None), -1)(
        X, B
    ),
    "per-example gradients": lambda t, lib: t.vmap(
        t.grad(lambda p, x: layer(lib)(p, x)["sum"]), (None, 0)
    )(PARAMETERS, X),
    "jvp": lambda t, lib: t.jvp(layer(lib), (PARAMETERS, X[0]), (PARAMETERS, X[1])),
    "vjp": lambda t, lib: t.vjp(layer(lib), PARAMETERS, X[0])[1]({"y": B, "sum": B[0]}),
    "jacobian": lambda t, lib: t.jacobian(layer(lib), (0, 1))(PARAMETERS, X[0]),
    "hessian": lambda t, lib: t.hessian(layer(lib), (0, 1))(PARAMETERS, X[0]),
    "aux": lambda t, lib: t.hessian(lambda x: (lib.sum(x**3), x + 1), has_aux=True)(B),
    "branches": lambda t, lib: t.vmap(t.hessian(branching(lib)))(X),
    "trip counts": lambda t, lib: t.vmap(lambda x: t.jvp(looping(lib), (x,), (B,)))(X),
    "scan": lambda t, lib: t.vmap(t.hessian(scanning(lib)))(X),
}


@pytest.mark.parametrize("name", USES)
def test_agrees_with_jax(name):
    import jax

    expected = USES[name](jax, jax_library())
    for mode in (lambda f: f, ow.trace):
        actual = mode(lambda: USES[name](ow, OURS))()
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)
