"""Trains a network to stand in for the scales that a coarse grid for Burgers' equation misses."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import costate as cs
from costate.jax import function

BATCH, COARSE, REFINEMENT, STEPS, DT, VISCOSITY, HIDDEN = 16, 32, 16, 40, 0.02, 0.01, 24

rt = cs.Runtime("cuda" if jax.default_backend() == "gpu" else "cpu")


def burgers(cells: int, substeps: int) -> Any:
    """One step of a batch of periodic flows, with an extra flux through each cell's right face."""
    u, extra, flux = (rt.field(name, (BATCH, cells)) for name in ("u", "extra", "flux"))
    dx = 2 * np.pi / cells

    @rt.kernel
    def advance() -> None:
        for b, i in u:
            left, right = u[b, i], u[b, (i + 1) % cells]
            upwind = max(max(left, 0) ** 2, min(right, 0) ** 2) / 2
            flux[b, i] = upwind - VISCOSITY * (right - left) / dx + extra[b, i]
        for b, i in u:
            u[b, i] -= DT / substeps / dx * (flux[b, i] - flux[b, (i - 1) % cells])

    def step() -> None:
        for _ in range(substeps):
            advance()

    return function(step, [u, extra], u)


fine_step, coarse_step = burgers(COARSE * REFINEMENT, REFINEMENT), burgers(COARSE, 1)


def rollout(step: Any, start: jax.Array) -> Any:
    return jax.lax.scan(lambda u, _: (step(u), u), start, length=STEPS)[1]


@jax.jit
def reference(key: jax.Array) -> Any:
    """Random flows on the fine grid, averaged over the cells of the coarse one."""
    x, waves = jnp.linspace(0, 2 * np.pi, COARSE * REFINEMENT, endpoint=False), jnp.arange(1, 5)
    sizes, phases = jax.random.uniform(key, (2, BATCH, 1, 4))
    start = jnp.sum(sizes * jnp.sin(waves * x[:, None] + 2 * np.pi * phases), axis=-1) / 1.5
    flows = rollout(lambda u: fine_step(u, jnp.zeros_like(u)), start)
    return flows.reshape(STEPS, BATCH, COARSE, REFINEMENT).mean(axis=-1)


@jax.jit
def predict(weights: Any, start: jax.Array) -> Any:
    def step(u: jax.Array) -> Any:
        around = jnp.stack([jnp.roll(u, shift, axis=-1) for shift in range(-2, 2)], axis=-1)
        features = jnp.concatenate([u[..., None], jnp.diff(around)], axis=-1)
        hidden = jnp.tanh(features @ weights["in"] + weights["bias"])
        return coarse_step(u, jnp.sum((hidden @ weights["out"]) * jnp.diff(around), axis=-1))

    return rollout(step, start)


def error(weights: Any, flows: jax.Array) -> Any:
    return jnp.mean((predict(weights, flows[0]) - flows) ** 2)


@jax.jit
def update(weights: Any, state: Any, flows: jax.Array) -> Any:
    changes, state = optimiser.update(jax.grad(error)(weights, flows), state)
    return optax.apply_updates(weights, changes), state


keys = jax.random.split(jax.random.key(0), 6)
unseen, *training = map(reference, keys[1:])
weights = untrained = {
    "in": jax.random.normal(keys[0], (4, HIDDEN)),
    "bias": jnp.zeros(HIDDEN),
    "out": jnp.zeros((HIDDEN, 3)),
}
optimiser = optax.adam(optax.cosine_decay_schedule(0.02, 200))
state = optimiser.init(weights)
for iteration in range(200):
    weights, state = update(weights, state, training[iteration % len(training)])
print(
    f"squared error on unseen flows: {error(untrained, unseen):.1e} -> {error(weights, unseen):.1e}"
)

if picture := sys.argv[1:]:
    plt.figure(figsize=(6, 2.6), layout="constrained")
    plt.plot(unseen[-1, 0], "k.", label="fine grid, averaged")
    plt.plot(predict(untrained, unseen[0])[-1, 0], ":", color="grey", label="coarse grid")
    plt.plot(predict(weights, unseen[0])[-1, 0], label="with the network")
    plt.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    plt.xlabel("cell")
    plt.ylabel("velocity")
    plt.savefig(picture[0])
