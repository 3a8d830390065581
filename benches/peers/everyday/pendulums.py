"""Many small steps."""

import jax
import jax.numpy as jnp
import numpy as np

from cases import uniform

from .twin import State, Twin, gradient, steps


def swing(x: jax.Array, dt: float, count: int) -> jax.Array:
    def step(state: State) -> State:
        v = state[1] - dt * jnp.sin(state[0])
        return state[0] + dt * v, v

    return steps(step, (x, jnp.zeros_like(x)), count)[0]


def launches(n: int) -> Twin:
    return gradient(lambda x: swing(x, 1e-4, n), np.float32(1))


def ensemble(n: int) -> Twin:
    return gradient(lambda x: (swing(x, 0.01, 1000) ** 2).sum(), uniform((n,), 1, 0, 2))
