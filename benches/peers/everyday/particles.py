"""Particles that act on each other: all pairs, neighbours, or through a grid."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from cases import lattice, uniform

from .twin import State, Twin, gradient, steps, transposed


def nbody(n: int) -> Twin:
    @jax.checkpoint
    def step(state: State) -> State:
        x, v = state
        d = [c[None, :] - c[:, None] for c in x]
        r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.01
        v = v + 0.01 / n * jnp.stack([(c / (r2 * jnp.sqrt(r2))).sum(1) for c in d])
        return x + 0.01 * v, v

    start = uniform((n, 3), 1, 0, 1).T
    return transposed(gradient(lambda x: (steps(step, (x, 0 * x), 8)[0] ** 2).sum(), start))


def spheres(n: int) -> Twin:
    side = float(np.cbrt(np.float32(n) / np.float32(7)))
    cells, room = int(side) + 5, 28
    around = itertools.product((-1, 0, 1), repeat=3)
    shifts = np.array([(a * cells + b) * cells + c for a, b, c in around])

    @jax.checkpoint
    def step(state: State) -> State:
        x, v = state
        at = jnp.floor(x).astype(jnp.int32) + 2
        cell = (at[0] * cells + at[1]) * cells + at[2]
        order = jnp.argsort(cell)
        slot = jnp.arange(n) - jnp.searchsorted(cell[order], cell[order])
        table = jnp.full((3, cells**3, room), -9.0).at[:, cell[order], slot].set(x[:, order])
        d = table[:, cell[:, None] + shifts] - x[:, :, None, None]
        v = v - 0.05 * (jnp.maximum(1 - (d * d).sum(0), 0) ** 2 * d).sum((2, 3))
        return x + 0.05 * v, v

    start = uniform((n, 3), 1, 0, side).T
    return transposed(gradient(lambda x: (steps(step, (x, 0 * x), 8)[1] ** 2).sum(), start))


def sph(side: int) -> Twin:
    n, cells, room = side * side, side // 2 + 6, 10
    shifts = np.array([a * cells + b for a, b in itertools.product((-1, 0, 1), repeat=2)])

    @jax.checkpoint
    def step(state: State) -> State:
        x, v = state
        at = jnp.floor(x).astype(jnp.int32) + 3
        cell = at[0] * cells + at[1]
        order = jnp.argsort(cell)
        slot = jnp.arange(n) - jnp.searchsorted(cell[order], cell[order])

        def of_neighbours(values: jax.Array, absent: float) -> jax.Array:
            table = jnp.full((len(values), cells**2, room), absent)
            return table.at[:, cell[order], slot].set(values[:, order])[:, cell[:, None] + shifts]

        offset = of_neighbours(x, -9.0) - x[..., None, None]
        nearness = jnp.maximum(1 - (offset * offset).sum(0), 0)
        pressure = 4 * ((nearness**3).sum((1, 2))[None] / 3) ** 2
        repulsion = (pressure[..., None, None] + of_neighbours(pressure, 0.0)) * offset
        drag = of_neighbours(v, 0.0) - v[..., None, None]
        v = v + 0.02 * (nearness**2 * (drag - repulsion)).sum((2, 3))
        return x + 0.02 * v, v

    def loss(v: jax.Array, x: jax.Array) -> jax.Array:
        return (steps(step, (x, v), 16)[1] ** 2).sum()

    x = (0.5 * lattice(side, side) + uniform((n, 2), 1, -0.1, 0.1)).astype(np.float32)
    return transposed(gradient(loss, uniform((n, 2), 2, -0.5, 0.5).T, x.T))


def pic(n: int) -> Twin:
    side, dt = 128, 0.1
    charge, offsets = side * side / n, jnp.arange(3)[:, None, None]

    @jax.checkpoint
    def step(state: State) -> State:
        x, v, electric = state
        base = jnp.floor(x - 0.5)
        f = x - base
        w = jnp.stack([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
        at = (base.astype(jnp.int32) + offsets) % side
        weight, node = w[:, None, 0] * w[None, :, 1], at[:, None, 0] * side + at[None, :, 1]
        electric = jnp.stack(
            [electric[k].at[node].add(dt * charge * weight * v[k]) for k in (0, 1)]
        )
        v = v - dt * jnp.stack([(weight * electric[k][node]).sum((0, 1)) for k in (0, 1)])
        return x + dt * v, v, electric

    def loss(v: jax.Array, x: jax.Array) -> jax.Array:
        return (steps(step, (x, v, jnp.zeros((2, side * side))), 16)[2] ** 2).sum()

    return transposed(gradient(loss, uniform((n, 2), 2, -1, 1).T, uniform((n, 2), 1, 0, side).T))
