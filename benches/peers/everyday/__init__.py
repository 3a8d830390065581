"""The twins of benches/workloads/cases/everyday, as a JAX user would write them."""

import jax
import numpy as np

from cases import Array, Case, Program

from . import grids, learning, particles, pendulums, primitives, rays, reductions, solves

MODULES = [grids, learning, particles, pendulums, primitives, rays, reductions, solves]


def build(case: Case) -> Program:
    name = case.kind.replace("-", "_")
    twin = next(getattr(module, name) for module in MODULES if hasattr(module, name))(case.size)
    last: list[jax.Array] = []

    def run() -> None:
        last[:] = jax.block_until_ready(twin.run())

    def result() -> tuple[float, Array]:
        leaves = jax.tree.leaves(twin.arrange(last[1]))
        return float(last[0]), np.concatenate([np.ravel(leaf) for leaf in leaves])

    return run, result
