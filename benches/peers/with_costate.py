"""The workloads in costate's Python: the same in-place programs as in `benches/workloads`."""

import math
from collections.abc import Callable
from typing import Any

import costate as cs
import numpy as np
from costate.physics import Material, stencil

from cases import Case, Program

# A function that launches the rollout, and the parameters.
Rollout = tuple[Callable[[], None], list[cs.Field]]


def mpm(c: Case, rt: cs.Runtime, real: cs.DType, loss: cs.Field) -> Rollout:
    d, dx, dt, n, grid, wall, target = c.dim, c.dx, c.dt, c.n, c.grid, c.wall, cs.vector(c.target)
    material = (Material.corotated if d == 2 else Material.neo_hookean)(c.mu, c.la)
    vec, mat, fall = real[d], real[d, d], c.gravity * cs.identity(d)[1]

    def particles(name: str, dtype: cs.DType) -> cs.Field:
        return rt.tree(cs.root.dense(n, apart=True).place(name, dtype))[0]

    x0, v0, x, v = (particles(name, vec) for name in ("x0", "v0", "x", "v"))
    affine, f = particles("affine", mat), particles("f", mat)
    sums, velocity = cs.root.dense([grid] * d), rt.field("velocity", [grid] * d, vec)
    momentum, mass = rt.tree(sums.place("momentum", vec), sums.place("mass", real))
    x0.write(c.x0.astype(real.numpy))
    v0.write(c.param.astype(real.numpy))

    @rt.kernel
    def reset() -> None:
        for p in range(n):
            x[p], v[p], affine[p], f[p] = x0[p], v0[p], 0, cs.identity(d)

    @rt.kernel
    def clear() -> None:
        for node in mass:
            momentum[node], mass[node] = 0, 0

    @rt.kernel
    def to_grid() -> None:
        for p in range(n):
            f[p] += dt * affine[p] @ f[p]
            push = affine[p] - 4 * dt / dx**2 * material.kirchhoff_stress(f[p])
            for node, weight, arm, _ in stencil(x[p], dx):
                momentum[node] += weight * (v[p] + push @ arm)
                mass[node] += weight

    @rt.kernel
    def on_grid() -> None:
        for node in mass:
            free = momentum[node] / (mass[node] + 1e-10) - dt * fall
            hits = (node < wall) & (free < 0) | (node >= grid - wall) & (free > 0)
            velocity[node] = cs.where(hits, 0, free)

    @rt.kernel
    def to_particles() -> None:
        for p in range(n):
            mean, moment = vec(), mat()
            for node, weight, arm, _ in stencil(x[p], dx):
                share = weight * velocity[node]
                mean += share
                moment += share.outer(arm)
            v[p], affine[p] = mean, 4 / dx**2 * moment
            x[p] += dt * mean

    @rt.kernel
    def measure() -> None:
        loss[None] = 0
        for p in range(n):
            loss[None] += (x[p] - target).norm_squared() / n

    def rollout() -> None:
        reset()
        for _ in range(c.steps):
            clear()
            to_grid()
            on_grid()
            to_particles()
        measure()

    return rollout, [v0]


def cloth(c: Case, rt: cs.Runtime, real: cs.DType, loss: cs.Field) -> Rollout:
    n, side, dt, keep, stiffness, gravity = c.n, c.side, c.dt, c.keep, c.stiffness, c.gravity
    x, v, force = (rt.field(name, n, real[3]) for name in ("x", "v", "force"))
    start, rest = rt.array("start", c.x0, real[3]), rt.array("rest", c.param, real)
    ends = rt.array("ends", np.stack([c.a, c.b], axis=1), cs.i32[2])

    @rt.kernel
    def reset() -> None:
        for p in range(n):
            x[p], v[p], force[p] = start[p], 0, 0

    @rt.kernel
    def springs() -> None:
        for s in rest:
            a, b = ends[s]
            span = x[b] - x[a]
            pull = stiffness * (span.norm() - rest[s]) / span.norm() * span
            force[a] += pull
            force[b] -= pull

    @rt.kernel
    def advance() -> None:
        for p in range(n):
            i, j = divmod(p, side)
            free = keep * v[p] + dt * (force[p] - cs.vector(0, gravity, 0))
            v[p] = cs.where((min(i, j) > 0) & (max(i, j) < side - 1), free, 0)
            x[p] += dt * v[p]
            force[p] = 0

    @rt.kernel
    def measure() -> None:
        loss[None] = 0
        for p in range(n):
            loss[None] += x[p].y ** 2 / n

    def rollout() -> None:
        reset()
        for _ in range(c.steps):
            springs()
            advance()
        measure()

    return rollout, [rest]


def robot(c: Case, rt: cs.Runtime, real: cs.DType, loss: cs.Field) -> Rollout:
    batch, n, dt, waves, keep, gravity = c.batch, c.n, c.dt, c.waves, c.keep, c.gravity
    stiffness, ground, grip = c.stiffness, c.ground, c.grip
    first, second = np.split(c.param, [c.hidden * c.inputs])
    w1 = rt.array("w1", first.reshape(c.hidden, -1).T, real)
    w2 = rt.array("w2", second.reshape(c.springs, -1).T, real)
    x, v, force = (rt.field(name, (batch, n), real[2]) for name in ("x", "v", "force"))
    sensed, hidden = (rt.field(k, (batch, len(w)), real) for k, w in [("in", w1), ("hidden", w2)])
    start, rest = rt.array("start", c.x0, real[2]), rt.array("rest", c.rest, real)
    ends = rt.array("ends", np.stack([c.a, c.b], axis=1), cs.i32[2])

    def neuron(weights: cs.Field, inputs: cs.Field, r: Any, unit: Any) -> Any:
        total = 0.0
        for k in range(len(weights)):
            total += weights[k, unit] * inputs[r, k]
        return cs.tanh(total)

    @rt.kernel
    def reset() -> None:
        for r, p in x:
            x[r, p], v[r, p], force[r, p] = start[p], 0, 0

    @rt.kernel
    def advance(time: float) -> None:
        for r, p in x:
            if p < waves:
                sensed[r, p] = cs.sin(20 * time + math.tau * p / waves + r / batch)
            for k, reading in enumerate([*(x[r, p] - x[r, 0]), *(0.1 * v[r, p])]):
                sensed[r, 4 * p + waves + k] = reading
        for r, unit in hidden:
            hidden[r, unit] = neuron(w1, sensed, r, unit)
        for r, s in cs.ndrange(batch, len(rest)):
            a, b = ends[s]
            span, wanted = x[r, b] - x[r, a], rest[s] * (1 + 0.1 * neuron(w2, hidden, r, s))
            pull = stiffness * (span.norm() - wanted) / span.norm() * span
            force[r, a] += pull
            force[r, b] -= pull
        for mass in x:
            depth = 0.5 * (cs.sqrt(x[mass].y ** 2 + 1e-6) - x[mass].y)
            push = cs.vector(-grip * cs.tanh(200 * depth) * v[mass].x, ground * depth - gravity)
            v[mass] = keep * v[mass] + dt * (force[mass] + push)
            x[mass] += dt * v[mass]
            force[mass] = 0

    @rt.kernel
    def measure() -> None:
        loss[None] = 0
        for mass in x:
            loss[None] -= x[mass].x / (batch * n)

    def rollout() -> None:
        reset()
        for step in range(c.steps):
            advance(step * dt)
        measure()

    return rollout, [w1, w2]


def wave(c: Case, rt: cs.Runtime, real: cs.DType, loss: cs.Field) -> Rollout:
    side, speed, start = c.side, rt.array("speed", c.param, real), rt.array("start", c.u0, real)
    levels = [rt.field_like(name, start) for name in ("even", "odd")]

    @rt.kernel
    def advance(before: cs.Field, u: cs.Field) -> None:
        for i, j in cs.ndrange((1, side - 1), (1, side - 1)):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            before[i, j] = 2 * u[i, j] - before[i, j] + speed[i, j] * (around - 4 * u[i, j])

    @rt.kernel
    def measure(u: cs.Field) -> None:
        loss[None] = 0
        for cell in u:
            loss[None] += u[cell] ** 2 / side**2

    def rollout() -> None:
        for level in levels:
            level.copy_from(start)
        for step in range(c.steps):
            advance(levels[(step + 1) % 2], levels[step % 2])
        measure(levels[c.steps % 2])

    return rollout, [speed]


def build(c: Case, device: str, variant: str) -> Program:
    """Variants: `f32`, the default, and `f64`."""
    rt, real = cs.Runtime(device), cs.f64 if variant == "f64" else cs.f32
    loss, found = rt.field("loss", dtype=real), {}
    rollout, parameters = globals()[c.kind](c, rt, real, loss)

    def run() -> None:
        with rt.record(parameters) as tape:
            rollout()
        found["gradient"] = tape.gradient(loss)

    def result() -> tuple[float, Any]:
        # The peers list a robot's weights unit by unit.
        parts = [found["gradient"][field] for field in parameters]
        return loss[None], np.concatenate(
            [(p.T if c.kind == "robot" else p).ravel() for p in parts]
        )

    return run, result
