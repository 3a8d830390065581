"""Sorting, scanning and copying, with no derivative."""

import jax
import jax.numpy as jnp
import numpy as np

from cases import uniform

from .twin import Twin


def sort(n: int) -> Twin:
    keys, compiled = jnp.asarray(uniform((n,), 1, 0, 1)), jax.jit(jnp.argsort)
    return Twin(lambda: (compiled(keys)[0], 0.0))


def scan(n: int) -> Twin:
    terms, compiled = jnp.asarray(uniform((n,), 1, 0, 1)), jax.jit(jnp.cumsum)
    return Twin(lambda: (compiled(terms)[-1], 0.0))


def transfer(n: int) -> Twin:
    values = uniform((n,), 1, 0, 1)
    return Twin(lambda: (np.array(jnp.array(values))[-1], 0.0))
