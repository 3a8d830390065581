"""Linear solves by conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np

from cases import lattice, lattice_springs, noise, uniform

from .twin import State, Twin, gradient, steps


def poisson(n: int) -> Twin:
    def loss(k: jax.Array, b: jax.Array) -> jax.Array:
        def operator(u: jax.Array) -> jax.Array:
            wide_k, wide_u = jnp.pad(k, 1, mode="edge"), jnp.pad(u, 1)
            sides = [
                (slice(i, i + n), slice(j, j + n)) for i, j in [(0, 1), (2, 1), (1, 0), (1, 2)]
            ]
            return sum(0.5 * (k + wide_k[s]) * (u - wide_u[s]) for s in sides)

        return (jax.scipy.sparse.linalg.cg(operator, b, tol=1e-4, maxiter=10000)[0] * b).sum()

    return gradient(loss, uniform((n, n), 2, 0.5, 1.5), uniform((n, n), 1, -1, 1))


def implicit(side: int) -> Twin:
    dt, stiffness = 0.02, 10_000

    def loss(rest: jax.Array, x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        def step(state: State) -> State:
            x, v = state
            span = x[b] - x[a]
            length = jnp.linalg.norm(span, axis=1, keepdims=True)
            strain, unit = 1 - rest[:, None] / length, span / length

            def operator(u: jax.Array) -> jax.Array:
                change = u[b] - u[a]
                along = (unit * change).sum(1, keepdims=True) * unit
                pull = dt * dt * stiffness * (along + jnp.maximum(strain, 0) * (change - along))
                return u.at[a].add(-pull).at[b].add(pull)

            impulse = dt * stiffness * strain * span
            momentum = v.at[a].add(impulse).at[b].add(-impulse)
            v = jax.scipy.sparse.linalg.cg(operator, momentum, v, tol=1e-5)[0]
            return x + dt * v, v

        return (steps(step, (x, 0 * x), 4)[1][:, 1] ** 2).sum()

    ij, (a, b) = lattice(side, side), lattice_springs(side, side)
    x = np.stack([ij[:, 0], 0.2 * noise(side * side), ij[:, 1]], axis=1)
    rest = np.linalg.norm(ij[a] - ij[b], axis=1) * (0.9 + 0.02 * noise(len(a), start=300))
    return gradient(loss, rest, x, a, b)
