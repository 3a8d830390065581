"""Explicit stencils. JAX has no sparse arrays for them, so `band` masks a dense one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cases import uniform

from .twin import State, Twin, gradient, steps

INNER, BEFORE, AFTER = slice(1, -1), slice(0, -2), slice(2, None)


def lbm(n: int) -> Twin:
    c = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]

    def equilibrium(q: int, rho: jax.Array, u: jax.Array, v: jax.Array) -> jax.Array:
        cu = c[q][0] * u + c[q][1] * v
        weight = [4 / 9, 1 / 9, 1 / 36][abs(c[q][0]) + abs(c[q][1])]
        return weight * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (u * u + v * v))

    @jax.checkpoint
    def step(f: list[jax.Array]) -> list[jax.Array]:
        p = [jnp.roll(f[q], c[q], (0, 1)) for q in range(9)]
        rho = sum(p)
        u, v = (sum(c[q][axis] * p[q] for q in range(9)) / rho for axis in (0, 1))
        return [p[q] + 1.2 * (equilibrium(q, rho, u, v) - p[q]) for q in range(9)]

    def loss(u0: jax.Array) -> jax.Array:
        f = steps(step, [equilibrium(q, 1.0, u0[..., 0], u0[..., 1]) for q in range(9)], 64)
        return ((f[1] - f[3]) ** 2).sum()

    return gradient(loss, uniform((n, n, 2), 1, -0.03, 0.07))


def laplacian(u: jax.Array) -> jax.Array:
    """Of seven points, and zero on the faces."""
    m, lo, hi = INNER, BEFORE, AFTER
    around = u[lo, m, m] + u[hi, m, m] + u[m, lo, m] + u[m, hi, m] + u[m, m, lo] + u[m, m, hi]
    return jnp.pad(around - 6 * u[m, m, m], 1)


def heat_loss(k: jax.Array, u: jax.Array) -> jax.Array:
    return (steps(jax.checkpoint(lambda u: u + k * laplacian(u)), u, 32) ** 2).sum()


def heat_inputs(n: int) -> Any:
    return jax.device_put((uniform((n, n, n), 2, 0.05, 0.15), uniform((n, n, n), 1, 0, 1)))


def heat(n: int) -> Twin:
    return gradient(heat_loss, *heat_inputs(n))


def heat_value(n: int) -> Twin:
    compiled, inputs = jax.jit(heat_loss), heat_inputs(n)
    return Twin(lambda: (compiled(*inputs), 0.0))


def heat_hvp(n: int) -> Twin:
    @jax.jit
    def product(k: jax.Array, u: jax.Array, direction: jax.Array) -> State:
        both = jax.value_and_grad(heat_loss)
        (value, _), (_, change) = jax.jvp(lambda k: both(k, u), (k,), (direction,))
        return value, change

    inputs, direction = heat_inputs(n), uniform((n, n, n), 3, -1, 1)
    return Twin(lambda: product(*inputs, direction))


def shallow(n: int) -> Twin:
    jax.config.update("jax_enable_x64", True)

    def outflow(q: jax.Array, axis: int) -> jax.Array:
        flow = q[1 + axis] / q[0]
        exact = (flow * q).at[1 + axis].add(0.5 * 9.8 * q[0] ** 2)
        speed = jnp.abs(flow) + jnp.sqrt(9.8 * q[0])
        next_q, next_exact, next_speed = (jnp.roll(a, -1, axis - 2) for a in (q, exact, speed))
        flux = 0.5 * (exact + next_exact) - 0.25 * (speed + next_speed) * (next_q - q)
        return flux - jnp.roll(flux, 1, axis - 2)

    @jax.checkpoint
    def step(q: jax.Array) -> jax.Array:
        return q - 0.05 * (outflow(q, 0) + outflow(q, 1))

    def loss(depth: jax.Array) -> jax.Array:
        q = steps(step, jnp.stack([depth, 0.5 * depth, 0.25 * depth]), 32)
        return ((q[0] - 1.25) ** 2).sum()

    return gradient(loss, uniform((n, n), 1, 1, 1.5).astype(np.float64))


def half(n: int) -> Twin:
    def loss(rate: jax.Array, start: jax.Array) -> jax.Array:
        @jax.checkpoint
        def step(stored: jax.Array) -> jax.Array:
            u, m, lo, hi = stored.astype(jnp.float32), INNER, BEFORE, AFTER
            here, around = u[m, m], u[lo, m] + u[hi, m] + u[m, lo] + u[m, hi]
            change = 0.1 * (around - 4 * here) + rate[m, m] * (here - here**3)
            return (u + jnp.pad(change, 1)).astype(jnp.float16)

        return (steps(step, start, 32).astype(jnp.float32) ** 2).sum()

    start = uniform((n, n), 1, -1, 1).astype(np.float16)
    return gradient(loss, uniform((n, n), 2, 0.05, 0.15), start)


def band(n: int) -> Twin:
    squares = (jnp.arange(n) - 0.5 * n) ** 2
    distance = jnp.sqrt(squares[:, None, None] + squares[:, None] + squares) - 0.375 * n
    in_band = jnp.abs(distance) < 2
    blocks = in_band.reshape(n // 8, 8, n // 8, 8, n // 8, 8).any((1, 3, 5))
    is_active = blocks.repeat(8, 0).repeat(8, 1).repeat(8, 2)

    def loss(k: jax.Array, u: jax.Array, is_active: jax.Array) -> jax.Array:
        @jax.checkpoint
        def step(u: jax.Array) -> jax.Array:
            change = laplacian(jnp.pad(u, 1))[INNER, INNER, INNER]
            return jnp.where(is_active, u + k[:, None] * change, 0)

        return (steps(step, u, 16) ** 2).sum()

    start = jnp.where(in_band, 4 - distance**2, 0)
    return gradient(loss, uniform((n,), 1, 0.05, 0.15), start, is_active)
