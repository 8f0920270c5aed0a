"""Gradients of recurrent networks and simulations."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, Weights, calling, core_workload, kernel, normal, rng, workload


@core_workload
def rnn_gradient(lib: Any) -> Step:
    def loss_of(w: Any, inputs: Any) -> Any:
        states = lib.scan(lambda h, x: lib.tanh(h @ w + x), inputs, lib.zeros([32, 64], "float32"))
        return lib.reduce_sum(states**2)

    return calling(lib, lib.grad(loss_of), kernel(64, 64), normal(200, 32, 64))


@core_workload
def ode_gradient(lib: Any) -> Step:
    """Through 2,000 Runge-Kutta steps of predators and prey, in float64."""

    def final_total(p: Any) -> Any:
        def slope(s: Any) -> Any:
            return lib.stack([(p[0] - p[1] * s[1]) * s[0], (p[3] * s[0] - p[2]) * s[1]])

        def advance(s: Any, h: float = 0.005) -> Any:
            a = slope(s)
            b = slope(s + h / 2 * a)
            c = slope(s + h / 2 * b)
            return s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c))

        return lib.reduce_sum(lib.repeat(2000, advance, np.ones(2)))

    return calling(lib, lib.grad(final_total), np.array([1.5, 1.0, 3.0, 1.0]))


def _states(lib: Any, step: Any, inputs: Any, state: Any) -> Any:
    """Stack the states of a recurrence, which may be a tuple."""
    if lib.name == "jax":
        return lib.jax.lax.scan(lambda h, x: (step(h, x),) * 2, state, inputs)[1]
    return lib.scan(step, inputs, state)


@workload
def lstm_step(lib: Any) -> Step:
    """Adam on an LSTM of 128 units, over 32 sequences of 50 steps."""
    length, batch, features, units, classes = 50, 32, 32, 128, 20
    weights = {"input": kernel(features, 4 * units), "recurrent": kernel(units, 4 * units)}
    weights |= {"bias": normal(4 * units, scale=0.1), "head": kernel(units, classes)}

    def loss_of(w: Weights, inputs: Any, labels: Any) -> Any:
        def cell(state: Any, x: Any) -> Any:
            h, c = state
            i, f, g, o = lib.split(x @ w["input"] + h @ w["recurrent"] + w["bias"], 4, 1)
            c = lib.sigmoid(f) * c + lib.sigmoid(i) * lib.tanh(g)
            return lib.sigmoid(o) * lib.tanh(c), c

        start = lib.zeros([batch, units], "float32")
        outputs, _ = _states(lib, cell, inputs, (start, start))
        logits = lib.reshape(outputs, [-1, units]) @ w["head"]
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    labels = rng.integers(0, classes, length * batch, np.int32)
    return lib.trainer(loss_of, weights, normal(length, batch, features), labels)


@workload
def gru_step(lib: Any) -> Step:
    """Adam on a GRU of 64 units that reads one sequence of 300 steps."""
    length, features, units = 300, 16, 64
    weights = {"input": kernel(features, 3 * units), "recurrent": kernel(units, 3 * units)}
    weights |= {"bias": normal(3 * units, scale=0.1), "head": kernel(units, 1)}

    def loss_of(w: Weights, inputs: Any, targets: Any) -> Any:
        def cell(h: Any, x: Any) -> Any:
            given = lib.split(x @ w["input"] + w["bias"], 3, 1)
            held = lib.split(h @ w["recurrent"], 3, 1)
            update, reset = (lib.sigmoid(given[n] + held[n]) for n in range(2))
            return update * h + (1 - update) * lib.tanh(given[2] + reset * held[2])

        outputs = _states(lib, cell, inputs, lib.zeros([1, units], "float32"))
        return lib.reduce_mean((outputs[:, 0] @ w["head"] - targets) ** 2)

    return lib.trainer(loss_of, weights, normal(length, 1, features), normal(length, 1))


@workload
def nbody_gradient(lib: Any) -> Step:
    """How 200 leapfrog steps of 48 bodies depend on their first velocities."""
    count, h = 48, 0.002
    places, masses = normal(count, 3), rng.random(count, np.float32) / count

    def spread(velocities: Any, places: Any) -> Any:
        def advance(state: Any) -> Any:
            x, v = state
            apart = x[None] - x[:, None]
            closeness = lib.rsqrt(lib.reduce_sum(apart * apart, 2) + 0.01)
            pull = masses * closeness * closeness * closeness
            v = v + h * lib.reduce_sum(apart * pull[:, :, None], 1)
            return x + h * v, v

        return lib.reduce_sum(lib.repeat(200, advance, (places, velocities))[0] ** 2)

    return calling(lib, lib.grad(spread), normal(count, 3, scale=0.3), places)


@workload
def spring_gradient(lib: Any) -> Step:
    """How 1,000 steps of a chain of 100 masses, which bounce off a floor, depend on the springs."""
    count, h = 100, 0.01

    def energy(stiffness: Any, places: Any) -> Any:
        def advance(state: Any) -> Any:
            x, v = state
            stretch = x[1:] - x[:-1]
            tension = stiffness * (stretch + stretch**3)
            force = lib.pad(tension, [[0, 1]]) - lib.pad(tension, [[1, 0]]) - 0.1 * v
            v = v + h * (force + 5 * lib.maximum(-x, 0.0))
            return x + h * v, v

        x, v = lib.repeat(1000, advance, (places, 0 * places))
        return lib.reduce_sum(x * x + v * v)

    return calling(
        lib, lib.grad(energy), 1 + normal(count - 1, scale=0.1), normal(count, scale=0.3)
    )


@workload
def kalman_gradient(lib: Any) -> Step:
    """The likelihood of 500 measurements under a Kalman filter, by its transition matrix."""
    sensor, noise = normal(1, 4), 0.1 * np.eye(4, dtype=np.float32)

    def misfit(transition: Any, measurements: Any) -> Any:
        def update(state: Any, measured: Any) -> Any:
            mean, covariance, total = state
            mean = transition @ mean
            covariance = transition @ covariance @ lib.transpose(transition) + noise
            cross = covariance @ sensor.T
            variance, surprise = sensor @ cross + 0.5, measured - sensor @ mean
            gain = cross / variance
            total = total + lib.log(variance) + surprise * surprise / variance
            return mean + gain * surprise, covariance - gain @ lib.transpose(cross), total

        start = lib.zeros([4, 1], "float32"), 10 * noise, lib.zeros([1, 1], "float32")
        return lib.reduce_sum(_states(lib, update, measurements, start)[2][-1])

    return calling(lib, lib.grad(misfit), 0.8 * kernel(4, 4), normal(500, 1, 1))


@workload
def implicit_gradient(lib: Any) -> Step:
    """Through 200 implicit steps of a small network, each of which iterates to a fixed point.

    jax cannot differentiate a loop that the data ends, so it counts to a bound and skips the rest.
    """
    most = 12

    def size(w: Any, x: Any) -> Any:
        def advance(x: Any) -> Any:
            def improve(y: Any, _: Any) -> Any:
                better = x + 0.1 * (lib.tanh(y @ w) - 0.2 * y)
                return better, lib.reduce_sum((better - y) ** 2)

            start = x, np.float32(1)
            if lib.name != "jax":
                return lib.while_loop(lambda _, change: change > 1e-10, improve, start)[0]
            return lib.repeat(
                most, lambda s: lib.cond(s[1] > 1e-10, improve, lambda *s: s, *s), start
            )[0]

        return lib.reduce_sum(lib.repeat(200, advance, x) ** 2)

    return calling(lib, lib.grad(size), 0.5 * kernel(12, 12), normal(1, 12))
