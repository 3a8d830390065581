"""Many numbers that make few."""

import jax
import jax.numpy as jnp

from cases import uniform

from .twin import Twin, gradient


def softmax(n: int) -> Twin:
    return gradient(lambda x: (x * jax.nn.softmax(x)).sum(), uniform((n,), 1, 0, 9))


def contacts(n: int) -> Twin:
    def loss(y: jax.Array) -> jax.Array:
        below = jnp.nonzero(y < 0, size=n, fill_value=n)[0]
        return (y.at[below].get(mode="fill", fill_value=0) ** 2).sum()

    return gradient(loss, uniform((n,), 1, -0.1, 0.9))


def table(n: int) -> Twin:
    def loss(x: jax.Array) -> jax.Array:
        return jnp.linalg.norm((x - x.mean(0)) / x.std(0), axis=1).sum()

    return gradient(loss, uniform((n, 20), 1, 0, 1))


def histogram(n: int) -> Twin:
    bins = 256

    def loss(x: jax.Array, target: jax.Array) -> jax.Array:
        place = (bins - 1) * x**2
        below, part = jnp.floor(place).astype(jnp.int32), place - jnp.floor(place)
        counts = jnp.zeros(bins).at[below].add(1 - part).at[below + 1].add(part)
        return ((counts * bins / n - target) ** 2).sum()

    return gradient(loss, uniform((n,), 1, 0, 0.999), uniform((bins,), 2, 0, 2))
