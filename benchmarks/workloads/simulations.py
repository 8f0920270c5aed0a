"""Simulations and statistical models in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, calling, rng, workload


def _cholesky(lib: Any, matrix: Any) -> Any:
    return lib.linalg.cholesky(matrix) if lib.name == "jax" else lib.raw.Cholesky(input=matrix)


def _solve_lower(lib: Any, triangle: Any, rhs: Any) -> Any:
    if lib.name == "jax":
        return lib.jax.scipy.linalg.solve_triangular(triangle, rhs, lower=True)
    return lib.raw.MatrixTriangularSolve(matrix=triangle, rhs=rhs)


def _diagonal(lib: Any, matrix: Any) -> Any:
    return lib.diagonal(matrix) if lib.name == "jax" else lib.raw.MatrixDiagPart(input=matrix)


def _digamma(lib: Any, x: Any) -> Any:
    return lib.digamma(x) if lib.name == "jax" else lib.raw.Digamma(x=x)


@workload
def gaussian_process(lib: Any) -> Step:
    """The gradient of the marginal likelihood of 200 points."""
    count = 200
    points, values = rng.standard_normal((count, 3)), rng.standard_normal((count, 1))

    def cost(logs: Any, points: Any, values: Any) -> Any:
        scaled = points * lib.exp(-logs[:3])
        squares = lib.reduce_sum(scaled * scaled, 1)
        distances = squares[:, None] + squares - 2 * scaled @ lib.transpose(scaled)
        covariance = lib.exp(logs[3] - distances / 2) + lib.exp(logs[4]) * np.eye(count)
        factor = _cholesky(lib, covariance)
        whitened = _solve_lower(lib, factor, values)
        return lib.reduce_sum(whitened**2) / 2 + lib.reduce_sum(lib.log(_diagonal(lib, factor)))

    return calling(lib, lib.grad(cost), np.array([0.1, 0.2, -0.1, 0, -2]), points, values)


@workload
def kalman_filter(lib: Any) -> Step:
    """500 steps with 6 states and 3 sensors. A row holds the mean, under the covariance."""
    motion, sensors = (
        0.95 * np.linalg.qr(rng.standard_normal((6, 6)))[0],
        rng.standard_normal((3, 6)),
    )

    def advance(state: Any, reading: Any) -> Any:
        spread, mean = motion @ state[:6] @ motion.T + np.eye(6) / 100, state[6:] @ motion.T
        seen = sensors @ spread
        factor = _cholesky(lib, seen @ sensors.T + np.eye(3))
        gain = _solve_lower(lib, factor, seen)
        surprise = _solve_lower(lib, factor, lib.transpose(reading[None] - mean @ sensors.T))
        spread, mean = spread - lib.transpose(gain) @ gain, mean + lib.transpose(surprise) @ gain
        return lib.concat([spread, mean], axis=0)

    def last_mean(readings: Any, start: Any) -> Any:
        return lib.scan(advance, readings, start)[-1, 6]

    return calling(lib, last_mean, rng.standard_normal((500, 3)), np.eye(7, 6))


@workload
def reaction_diffusion(lib: Any) -> Step:
    """100 steps of a five-point stencil on a periodic grid."""

    def advance(u: Any) -> Any:
        around = sum(lib.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        return u + 0.2 * (around - 4 * u) + 0.05 * u * (1 - u * u)

    return calling(lib, lambda u: lib.repeat(100, advance, u), rng.uniform(-1, 1, (128, 128)))


@workload
def option_paths(lib: Any) -> Step:
    """An Asian option's price over 4,096 paths, whose volatility depends on the price."""

    def price(noise: Any, start: Any) -> Any:
        def advance(prices: Any, draws: Any) -> Any:
            volatility = 0.2 * prices**-0.3 / 10
            return prices * lib.exp(volatility * (draws - volatility / 2))

        mean = lib.reduce_mean(lib.scan(advance, noise, start), 0)
        return lib.reduce_mean(lib.relu(mean - 1))

    return calling(lib, price, rng.standard_normal((100, 4096)), np.ones(4096))


@workload
def dirichlet_fit(lib: Any) -> Step:
    """200 steps of gradient ascent."""

    def fit(mean_logs: Any, start: Any) -> Any:
        def advance(logs: Any) -> Any:
            weights = lib.exp(logs)
            slopes = _digamma(lib, lib.concat([weights, lib.reduce_sum(weights)[None]], axis=0))
            return logs + 0.1 * weights * (slopes[-1] - slopes[:-1] + mean_logs)

        return lib.repeat(200, advance, start)

    samples = rng.dirichlet(rng.uniform(1, 3, 50), 100)
    return calling(lib, fit, np.log(samples).mean(0), np.zeros(50))


@workload
def heat_by_spectrum(lib: Any) -> Step:
    """100 split steps of a reaction and diffusion. Compiled code calls out for the transforms."""
    count = 4096
    damping = np.exp(-1e-5 * np.arange(count // 2 + 1) ** 2).astype(np.complex128)

    def diffuse(u: Any) -> Any:
        if lib.name == "jax":
            return lib.fft.irfft(lib.fft.rfft(u) * damping)
        spectrum = lib.raw.RFFT(input=u, fft_length=[count], Tcomplex="complex128")
        return lib.raw.IRFFT(input=spectrum * damping, fft_length=[count], Treal="float64")

    def advance(u: Any) -> Any:
        return diffuse(u + 0.05 * lib.sin(3 * u) * lib.exp(-u * u))

    return calling(lib, lambda u: lib.repeat(100, advance, u), rng.uniform(-1, 1, count))
