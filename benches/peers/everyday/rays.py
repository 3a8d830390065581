"""Volume rendering."""

import jax
import jax.numpy as jnp

from cases import uniform

from .twin import Twin, gradient


def rays(n: int) -> Twin:
    count = 96

    def loss(density: jax.Array, across: jax.Array) -> jax.Array:
        direction = jnp.stack([*jnp.meshgrid(across, across, indexing="ij"), jnp.full((n, n), 1.5)])
        direction /= jnp.linalg.norm(direction, axis=0)
        distance = 1 + 1.2 / count * jnp.arange(count)
        eye = jnp.array([0.5, 0.5, -1.0])[:, None, None, None]
        point = eye + distance * direction[..., None]
        depth = 1.2 / count * jax.scipy.ndimage.map_coordinates(density, list(63 * point), order=1)
        light = jnp.exp(depth - jnp.cumsum(depth, -1))
        shade = (light * (1 - jnp.exp(-depth)) * point[2]).sum(-1)
        return ((shade - 0.5) ** 2).sum()

    return gradient(loss, uniform((64, 64, 64), 1, 0, 4), (jnp.arange(n) + 0.5) / n - 0.5)
