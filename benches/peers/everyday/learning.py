"""Networks: dense layers, convolutions inside a rollout, and attention."""

import jax
import jax.numpy as jnp

from cases import uniform

from .twin import Twin, gradient, steps


def mlp(n: int) -> Twin:
    def loss(weights: list[jax.Array], h: jax.Array) -> jax.Array:
        for w in weights:
            h = jnp.tanh(h @ w)
        return (h**2).sum()

    widths = (64, 256, 256, 256, 16)
    weights = [uniform(widths[k : k + 2], 2 + k, -0.1, 0.1) for k in range(4)]
    return gradient(loss, weights, uniform((n, 64), 1, -1, 1))


def cnn(n: int) -> Twin:
    def convolve(image: jax.Array, weights: jax.Array) -> jax.Array:
        padded = jnp.pad(image, [(1, 1), (1, 1), (0, 0)], mode="wrap")[None]
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(padded, weights, (1, 1), "VALID", None, None, layout)[0]

    def loss(weights: list[jax.Array], start: jax.Array) -> jax.Array:
        def step(state: jax.Array) -> jax.Array:
            return state + 0.1 * convolve(jnp.tanh(convolve(state, weights[0])), weights[1])

        return (steps(step, start, 8) ** 2).sum()

    weights = [uniform((3, 3, 16, 32), 2, -0.1, 0.1), uniform((3, 3, 32, 16), 3, -0.1, 0.1)]
    return gradient(loss, weights, uniform((n, n, 16), 1, -1, 1))


def attention(n: int) -> Twin:
    def loss(tokens: list[jax.Array]) -> jax.Array:
        queries, keys, values = tokens
        return ((jax.nn.softmax(queries @ keys.T / 8) @ values) ** 2).sum()

    tokens = [uniform((n, 64), 1, -2, 2), uniform((n, 64), 2, -2, 2), uniform((n, 64), 3, -1, 1)]
    return gradient(loss, tokens)
