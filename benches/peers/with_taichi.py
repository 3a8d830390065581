"""The workloads in Taichi, as its differentiable examples are written: state indexed by time,
scratch fields rebuilt in the backward sweep, adjoint kernels called by hand.
Set TAICHI_FORK=quadrants to run the maintained fork."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from cases import Array, Case, Program

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
ti = importlib.import_module(os.environ.get("TAICHI_FORK", "taichi"))

# A function that runs both sweeps, and one that reads the gradient.
Sweeps = tuple[Callable[[], None], Callable[[], Array]]


def filled(
    array: Array, dtype: Any = ti.f32, grad: bool = False, width: int | None = None
) -> ti.Field:
    shape = array.shape[:-1] if width else array.shape
    if width:
        field = ti.Vector.field(width, dtype, shape, needs_grad=grad)
    else:
        field = ti.field(dtype, shape, needs_grad=grad)
    field.from_numpy(array.astype(np.int32 if dtype == ti.i32 else np.float32))
    return field


def sweep(
    steps: int,
    loss: ti.Field,
    adjoints: list[ti.Field],
    start: Callable[[], object],
    forward: Callable[[int], object],
    finish: Any,
    backward: Callable[[int], object],
) -> Callable[[], None]:
    def run() -> None:
        for field in adjoints:
            field.grad.fill(0)
        loss[None] = 0
        start()
        for t in range(steps):
            forward(t)
        finish()
        loss.grad[None] = 1
        finish.grad()
        for t in reversed(range(steps)):
            backward(t)
        ti.sync()

    return run


def mpm(c: Case, loss: ti.Field) -> Sweeps:
    d, dx, dt, n, grid, steps = c.dim, c.dx, c.dt, c.n, c.grid, c.steps
    mu, la, wall, gravity, target = c.mu, c.la, c.wall, c.gravity, ti.Vector(c.target.tolist())
    x0, v0 = filled(c.x0, width=d), filled(c.param, grad=True, width=d)
    history = dict(shape=(steps + 1, n), needs_grad=True, layout=ti.Layout.SOA)
    x, v = (ti.Vector.field(d, ti.f32, **history) for _ in range(2))
    affine, f = (ti.Matrix.field(d, d, ti.f32, **history) for _ in range(2))
    momentum, u = (ti.Vector.field(d, ti.f32, (grid,) * d, needs_grad=True) for _ in range(2))
    mass = ti.field(ti.f32, (grid,) * d, needs_grad=True)

    @ti.kernel
    def start():
        for p in range(n):
            x[0, p], v[0, p], f[0, p] = x0[p], v0[p], ti.Matrix.identity(ti.f32, d)

    @ti.kernel
    def clear():
        for at in ti.grouped(mass):
            mass[at], momentum[at] = 0, 0

    @ti.kernel
    def clear_adjoints():
        for at in ti.grouped(mass):
            mass[at], momentum[at], mass.grad[at], momentum.grad[at], u.grad[at] = 0, 0, 0, 0, 0

    mat: Any = ti.types.matrix(d, d, ti.f32)

    @ti.func
    def kirchhoff(m: mat) -> mat:
        eye, det = ti.Matrix.identity(ti.f32, d), m.determinant()
        if ti.static(d == 3):
            return mu * (m @ m.transpose() - eye) + la * ti.log(det) * eye
        else:
            cos, sin = m[0, 0] + m[1, 1], m[1, 0] - m[0, 1]
            rotation = ti.Matrix([[cos, -sin], [sin, cos]]) / ti.sqrt(cos * cos + sin * sin)
            return 2 * mu * (m - rotation) @ m.transpose() + la * (det - 1) * det * eye

    @ti.kernel
    def to_grid(t: ti.i32):
        for p in range(n):
            base = ti.cast(x[t, p] / dx - 0.5, ti.i32)
            fx = x[t, p] / dx - base
            w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
            m = f[t, p] + dt * affine[t, p] @ f[t, p]
            f[t + 1, p] = m
            push, velocity = affine[t, p] - 4 * dt / dx**2 * kirchhoff(m), v[t, p]
            for o in ti.static(ti.grouped(ti.ndrange(*(3,) * d))):
                weight = (
                    w[o[0]][0] * w[o[1]][1] * (w[o[d - 1]][d - 1] if ti.static(d == 3) else 1.0)
                )
                momentum[base + o] += weight * (velocity + push @ ((o - fx) * dx))
                mass[base + o] += weight

    @ti.kernel
    def on_grid():
        for at in ti.grouped(mass):
            out = momentum[at] / (mass[at] + 1e-10) - dt * gravity * ti.Vector.unit(d, 1)
            u[at] = ti.select(((at < wall) & (out < 0)) | ((at >= grid - wall) & (out > 0)), 0, out)

    @ti.kernel
    def to_particles(t: ti.i32):
        for p in range(n):
            base = ti.cast(x[t, p] / dx - 0.5, ti.i32)
            fx = x[t, p] / dx - base
            w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
            velocity, m = ti.Vector.zero(ti.f32, d), ti.Matrix.zero(ti.f32, d, d)
            for o in ti.static(ti.grouped(ti.ndrange(*(3,) * d))):
                weight = (
                    w[o[0]][0] * w[o[1]][1] * (w[o[d - 1]][d - 1] if ti.static(d == 3) else 1.0)
                )
                share = weight * u[base + o]
                velocity += share
                m += share.outer_product(o - fx)
            v[t + 1, p], affine[t + 1, p] = velocity, 4 / dx * m
            x[t + 1, p] = x[t, p] + dt * velocity

    @ti.kernel
    def finish():
        for p in range(n):
            loss[None] += (x[steps, p] - target).norm_sqr() / n

    def forward(t: int) -> None:
        clear(), to_grid(t), on_grid(), to_particles(t)

    def backward(t: int) -> None:
        clear_adjoints(), to_grid(t), on_grid()
        to_particles.grad(t), on_grid.grad(), to_grid.grad(t)
        if t == 0:
            start.grad()

    run = sweep(steps, loss, [x, v, affine, f, v0], start, forward, finish, backward)
    return run, v0.grad.to_numpy


def cloth(c: Case, loss: ti.Field) -> Sweeps:
    n, side, steps, dt, keep = c.n, c.side, c.steps, c.dt, c.keep
    stiffness, gravity = c.stiffness, c.gravity
    x0, rest = filled(c.x0, width=3), filled(c.param, grad=True)
    a, b = filled(c.a, ti.i32), filled(c.b, ti.i32)
    x, v = (ti.Vector.field(3, ti.f32, (steps + 1, n), needs_grad=True) for _ in range(2))
    force = ti.Vector.field(3, ti.f32, (steps, n), needs_grad=True)

    @ti.kernel
    def place():
        for p in range(n):
            x[0, p] = x0[p]

    @ti.kernel
    def springs(t: ti.i32):
        for s in rest:
            span = x[t, b[s]] - x[t, a[s]]
            length = span.norm()
            pull = stiffness * (length - rest[s]) / length * span
            force[t, a[s]] += pull
            force[t, b[s]] -= pull

    @ti.kernel
    def move(t: ti.i32):
        for p in range(n):
            free = keep * v[t, p] + dt * (force[t, p] - gravity * ti.Vector.unit(3, 1))
            i, j = p // side, p % side
            velocity = ti.select((ti.min(i, j) > 0) & (ti.max(i, j) < side - 1), free, 0)
            v[t + 1, p], x[t + 1, p] = velocity, x[t, p] + dt * velocity

    @ti.kernel
    def finish():
        for p in range(n):
            loss[None] += x[steps, p][1] ** 2 / n

    run = sweep(
        steps,
        loss,
        [x, v, force, rest],
        lambda: (force.fill(0), place()),
        lambda t: (springs(t), move(t)),
        finish,
        lambda t: (move.grad(t), springs.grad(t)),
    )
    return run, rest.grad.to_numpy


def robot(c: Case, loss: ti.Field) -> Sweeps:
    batch, n, steps, dt, waves, inputs = c.batch, c.n, c.steps, c.dt, c.waves, c.inputs
    n_hidden, n_springs, keep, gravity = c.hidden, c.springs, c.keep, c.gravity
    stiffness, ground, grip = c.stiffness, c.ground, c.grip
    x0, rest, w = filled(c.x0, width=2), filled(c.rest), filled(c.param, grad=True)
    a, b = filled(c.a, ti.i32), filled(c.b, ti.i32)
    shape = (steps + 1, batch, n)
    x, v, force = (ti.Vector.field(2, ti.f32, shape, needs_grad=True) for _ in range(3))
    sensed = ti.field(ti.f32, (steps, batch, inputs), needs_grad=True)
    hidden = ti.field(ti.f32, (steps, batch, n_hidden), needs_grad=True)

    @ti.kernel
    def place():
        for r, p in ti.ndrange(batch, n):
            x[0, r, p] = x0[p]

    @ti.kernel
    def sense(t: ti.i32):
        for r, p in ti.ndrange(batch, n):
            if p < waves:
                sensed[t, r, p] = ti.sin(20 * dt * t + 2 * np.pi * p / waves + r / batch)
            for k in ti.static(range(2)):
                sensed[t, r, waves + 4 * p + k] = x[t, r, p][k] - x[t, r, 0][k]
                sensed[t, r, waves + 4 * p + 2 + k] = 0.1 * v[t, r, p][k]

    @ti.kernel
    def think(t: ti.i32):
        for r, h in ti.ndrange(batch, n_hidden):
            total = 0.0
            for i in ti.static(range(inputs)):
                total += w[h * inputs + i] * sensed[t, r, i]
            hidden[t, r, h] = ti.tanh(total)

    @ti.kernel
    def springs(t: ti.i32):
        for r, s in ti.ndrange(batch, n_springs):
            total = 0.0
            for h in ti.static(range(n_hidden)):
                total += w[n_hidden * inputs + s * n_hidden + h] * hidden[t, r, h]
            span = x[t, r, b[s]] - x[t, r, a[s]]
            length = span.norm()
            pull = stiffness * (length - rest[s] * (1 + 0.1 * ti.tanh(total))) / length * span
            force[t, r, a[s]] += pull
            force[t, r, b[s]] -= pull

    @ti.kernel
    def move(t: ti.i32):
        for r, p in ti.ndrange(batch, n):
            height = x[t, r, p][1]
            depth = 0.5 * (ti.sqrt(height * height + 1e-6) - height)
            friction = -grip * ti.tanh(200 * depth) * v[t, r, p][0]
            total = force[t, r, p] + ti.Vector([friction, ground * depth - gravity])
            velocity = keep * v[t, r, p] + dt * total
            v[t + 1, r, p], x[t + 1, r, p] = velocity, x[t, r, p] + dt * velocity

    @ti.kernel
    def finish():
        for r, p in ti.ndrange(batch, n):
            loss[None] -= x[steps, r, p][0] / (batch * n)

    stages = [sense, think, springs, move]
    run = sweep(
        steps,
        loss,
        [x, v, force, sensed, hidden, w],
        lambda: (force.fill(0), place()),
        lambda t: [k(t) for k in stages],
        finish,
        lambda t: [k.grad(t) for k in stages[::-1]],
    )
    return run, w.grad.to_numpy


def wave(c: Case, loss: ti.Field) -> Sweeps:
    side, steps = c.side, c.steps
    u0, speed = filled(c.u0), filled(c.param, grad=True)
    u = ti.field(ti.f32, (steps + 2, side, side), needs_grad=True)

    @ti.kernel
    def start():
        for i, j in u0:
            u[0, i, j], u[1, i, j] = u0[i, j], u0[i, j]

    @ti.kernel
    def advance(t: ti.i32):
        for i, j in ti.ndrange((1, side - 1), (1, side - 1)):
            s, here = t + 1, u[t + 1, i, j]
            around = u[s, i - 1, j] + u[s, i + 1, j] + u[s, i, j - 1] + u[s, i, j + 1]
            u[t + 2, i, j] = 2 * here - u[t, i, j] + speed[i, j] * (around - 4 * here)

    @ti.kernel
    def finish():
        for i, j in u0:
            loss[None] += u[steps + 1, i, j] ** 2 / side**2

    return sweep(steps, loss, [u, speed], start, advance, finish, advance.grad), speed.grad.to_numpy


def build(c: Case, device: str, variant: str) -> Program:
    del variant
    arch = {"cpu": ti.cpu, "cuda": ti.cuda, "vulkan": ti.vulkan}[device]
    ti.init(arch=arch, enable_fallback=False, offline_cache=False, unrolling_limit=0)
    loss = ti.field(ti.f32, (), needs_grad=True)
    run, gradient = globals()[c.kind](c, loss)
    return run, lambda: (loss[None], gradient())
