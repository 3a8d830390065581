"""Rollouts in `f64` that the tests of PyTorch and of JAX both differentiate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import costate as cs


class Rollout(NamedTuple):
    launch: Callable[..., None]
    inputs: list[cs.Field]
    outputs: list[cs.Field]

    def point(self) -> list[np.ndarray]:
        generator = np.random.default_rng(1)
        return [generator.uniform(0.5, 1.5, x.shape + x.dtype.shape) for x in self.inputs]


def in_place(rt: cs.Runtime) -> Rollout:
    x, v = rt.field("x", 2, cs.f64[2]), rt.field("v", 2, cs.f64[2])
    drag = rt.field("drag", dtype=cs.f64)

    @rt.kernel
    def swing(dt: float) -> None:
        for i in x:
            v[i] -= dt * (cs.sin(x[i]) * x[i].norm() + drag[None] * v[i])
            x[i] += dt * v[i]

    def launch(steps: int = 10) -> None:
        for _ in range(steps):
            swing(0.1)

    return Rollout(launch, [x, v, drag], [x, v])


def run_time_loops(rt: cs.Runtime) -> Rollout:
    x, loss, counts = (
        rt.field("x", 3, cs.f64),
        rt.field("loss", (), cs.f64),
        rt.array("n", [3, 0, 5]),
    )

    @rt.kernel
    def iterate() -> None:
        for i in x:
            a = x[i]
            for _ in range(counts[i]):
                a = cs.sin(a * x[i]) + 0.5
            while a < 10:
                a *= 1 + x[i]
            loss[None] += a

    return Rollout(iterate, [x], [loss])


def solve(rt: cs.Runtime) -> Rollout:
    heat, conductivity = rt.field("heat", 4, cs.f64), rt.field("k", 3, cs.f64)
    solver = cs.solve.Solver(heat, tolerance=1e-13)

    @rt.kernel
    def implicit_step(u: cs.Field, image: cs.Field) -> None:
        for i in u:
            image[i] = u[i]
        for i in conductivity:
            flux = conductivity[i] * (u[i] - u[i + 1])
            image[i] += flux
            image[i + 1] -= flux

    return Rollout(lambda: solver.solve(implicit_step, heat, heat), [heat, conductivity], [heat])


ALL = [in_place, run_time_loops, solve]
