"""The workloads in Warp, as its guide advises: one array a time step, a tape, a captured graph."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp

from cases import Array, Case, Program

# A function that launches the forward sweep, and the parameter.
Rollout = tuple[Callable[[], None], wp.array]


def array(values: Array, dtype: type = float, grad: bool = False) -> wp.array:
    return wp.array(
        values.astype(np.int32 if dtype is int else np.float32), dtype=dtype, requires_grad=grad
    )


def history(steps: int, shape: int | tuple[int, ...], dtype: type = float) -> list[wp.array]:
    return [wp.zeros(shape, dtype=dtype, requires_grad=True) for _ in range(steps)]


def mpm(c: Case, loss: wp.array) -> Rollout:
    d, dx, dt, n, grid, wall = c.dim, c.dx, c.dt, c.n, c.grid, c.wall
    mu, la, gravity = c.mu, c.la, c.gravity
    vec: Any = wp.vec2 if d == 2 else wp.vec3
    mat: Any = wp.mat22 if d == 2 else wp.mat33
    target, up, ones = vec(*c.target), vec(*np.eye(d)[1]), vec(1.0)
    eye, layers, row = mat(*np.eye(d).ravel()), 1 if d == 2 else 3, 1 if d == 2 else grid

    @wp.func
    def kirchhoff(m: mat) -> mat:
        det = wp.determinant(m)
        if wp.static(d == 3):
            return mu * (m * wp.transpose(m) - eye) + la * wp.log(det) * eye
        else:
            cos, sin = m[0, 0] + m[1, 1], m[1, 0] - m[0, 1]
            rotation = wp.mat22(cos, -sin, sin, cos) / wp.sqrt(cos * cos + sin * sin)
            return 2.0 * mu * (m - rotation) * wp.transpose(m) + la * (det - 1.0) * det * eye

    @wp.func
    def point(i: int, j: int, k: int) -> vec:
        if wp.static(d == 3):
            return wp.vec3(float(i), float(j), float(k))
        else:
            return wp.vec2(float(i), float(j))

    @wp.func
    def spline(fx: float) -> wp.vec3:
        low, mid, high = 1.5 - fx, fx - 1.0, fx - 0.5
        return wp.vec3(0.5 * low * low, 0.75 - mid * mid, 0.5 * high * high)

    @wp.func
    def stencil(x: vec) -> tuple[int, vec, wp.vec3, wp.vec3, wp.vec3]:
        cell = x / dx - 0.5 * ones
        i, j, k = int(cell[0]), int(cell[1]), int(0)
        if wp.static(d == 3):
            k = int(cell[2])
        fx = x / dx - point(i, j, k)
        if wp.static(d == 3):
            return (i * grid + j) * row + k, fx, spline(fx[0]), spline(fx[1]), spline(fx[2])
        else:
            return i * grid + j, fx, spline(fx[0]), spline(fx[1]), wp.vec3(1.0)

    @wp.kernel
    def to_grid(
        x: wp.array(dtype=vec),
        v: wp.array(dtype=vec),
        affine: wp.array(dtype=mat),
        f: wp.array(dtype=mat),
        f_next: wp.array(dtype=mat),
        momentum: wp.array(dtype=vec),
        mass: wp.array(dtype=float),
    ) -> None:
        p = wp.tid()
        base, fx, wi, wj, wk = stencil(x[p])
        m = f[p] + dt * affine[p] * f[p]
        f_next[p] = m
        push, velocity = affine[p] - (4.0 * dt / (dx * dx)) * kirchhoff(m), v[p]
        for i in range(3):
            for j in range(3):
                for k in range(layers):
                    weight, node = wi[i] * wj[j] * wk[k], base + (i * grid + j) * row + k
                    wp.atomic_add(
                        momentum, node, weight * (velocity + push * ((point(i, j, k) - fx) * dx))
                    )
                    wp.atomic_add(mass, node, weight)

    @wp.kernel
    def on_grid(
        momentum: wp.array(dtype=vec), mass: wp.array(dtype=float), u: wp.array(dtype=vec)
    ) -> None:
        node = wp.tid()
        free = momentum[node] / (mass[node] + 1e-10) - dt * gravity * up
        at, keep = point(node // (grid * row), node // row % grid, node % row), vec()
        for k in range(d):
            low, high = at[k] < float(wall), at[k] >= float(grid - wall)
            keep[k] = wp.where((low and free[k] < 0.0) or (high and free[k] > 0.0), 0.0, 1.0)
        u[node] = wp.cw_mul(free, keep)

    @wp.kernel
    def to_particles(
        x: wp.array(dtype=vec),
        u: wp.array(dtype=vec),
        x_next: wp.array(dtype=vec),
        v_next: wp.array(dtype=vec),
        affine_next: wp.array(dtype=mat),
    ) -> None:
        p = wp.tid()
        base, fx, wi, wj, wk = stencil(x[p])
        velocity, m = vec(), mat()
        for i in range(3):
            for j in range(3):
                for k in range(layers):
                    share = wi[i] * wj[j] * wk[k] * u[base + (i * grid + j) * row + k]
                    velocity = velocity + share
                    m = m + wp.outer(share, point(i, j, k) - fx)
        v_next[p] = velocity
        affine_next[p] = 4.0 / dx * m
        x_next[p] = x[p] + dt * velocity

    @wp.kernel
    def finish(x: wp.array(dtype=vec), total: wp.array(dtype=float)) -> None:
        wp.atomic_add(total, 0, wp.length_sq(x[wp.tid()] - target) / float(n))

    x = [array(c.x0, vec)] + history(c.steps, n, vec)
    v = [array(c.param, vec, grad=True)] + history(c.steps, n, vec)
    f = [array(np.tile(np.eye(d), (n, 1, 1)), mat)] + history(c.steps, n, mat)
    affine, mass = history(c.steps + 1, n, mat), history(c.steps, grid**d)
    momentum, u = history(c.steps, grid**d, vec), history(c.steps, grid**d, vec)

    def forward() -> None:
        for t in range(c.steps):
            momentum[t].zero_()
            mass[t].zero_()
            wp.launch(to_grid, n, [x[t], v[t], affine[t], f[t]], [f[t + 1], momentum[t], mass[t]])
            wp.launch(on_grid, grid**d, [momentum[t], mass[t]], [u[t]])
            wp.launch(to_particles, n, [x[t], u[t]], [x[t + 1], v[t + 1], affine[t + 1]])
        wp.launch(finish, n, [x[-1]], [loss])

    return forward, v[0]


def cloth(c: Case, loss: wp.array) -> Rollout:
    n, side, dt, keep, stiffness, gravity = c.n, c.side, c.dt, c.keep, c.stiffness, c.gravity
    points: Any = wp.array(dtype=wp.vec3)

    @wp.kernel
    def springs(
        x: points,
        a: wp.array(dtype=int),
        b: wp.array(dtype=int),
        rest: wp.array(dtype=float),
        force: points,
    ) -> None:
        s = wp.tid()
        span = x[b[s]] - x[a[s]]
        length = wp.length(span)
        pull = stiffness * (length - rest[s]) / length * span
        wp.atomic_add(force, a[s], pull)
        wp.atomic_sub(force, b[s], pull)

    @wp.kernel
    def move(x: points, v: points, force: points, x_next: points, v_next: points) -> None:
        p = wp.tid()
        free = keep * v[p] + dt * (force[p] - wp.vec3(0.0, gravity, 0.0))
        i, j = p // side, p % side
        velocity = wp.where(wp.min(i, j) > 0 and wp.max(i, j) < side - 1, free, wp.vec3())
        v_next[p] = velocity
        x_next[p] = x[p] + dt * velocity

    @wp.kernel
    def finish(x: points, total: wp.array(dtype=float)) -> None:
        height = x[wp.tid()][1]
        wp.atomic_add(total, 0, height * height / float(n))

    a, b, rest = array(c.a, int), array(c.b, int), array(c.param, grad=True)
    x = [array(c.x0, wp.vec3)] + history(c.steps, n, wp.vec3)
    v, force = history(c.steps + 1, n, wp.vec3), history(c.steps, n, wp.vec3)

    def forward() -> None:
        for t in range(c.steps):
            force[t].zero_()
            wp.launch(springs, len(c.a), [x[t], a, b, rest], [force[t]])
            wp.launch(move, n, [x[t], v[t], force[t]], [x[t + 1], v[t + 1]])
        wp.launch(finish, n, [x[-1]], [loss])

    return forward, rest


def robot(c: Case, loss: wp.array) -> Rollout:
    batch, n, dt, waves, inputs, n_hidden = c.batch, c.n, c.dt, c.waves, c.inputs, c.hidden
    keep, gravity, stiffness, ground, grip = c.keep, c.gravity, c.stiffness, c.ground, c.grip
    points: Any = wp.array2d(dtype=wp.vec2)
    table: Any = wp.array2d(dtype=float)
    floats: Any = wp.array(dtype=float)
    ints: Any = wp.array(dtype=int)

    @wp.kernel
    def sense(t: int, x: points, v: points, sensed: table) -> None:
        r, p = wp.tid()
        if p < waves:
            phase = 2.0 * wp.pi * float(p) / float(waves) + float(r) / float(batch)
            sensed[r, p] = wp.sin(20.0 * dt * float(t) + phase)
        away, velocity = x[r, p] - x[r, 0], 0.1 * v[r, p]
        for k in range(2):
            sensed[r, waves + 4 * p + k] = away[k]
            sensed[r, waves + 4 * p + 2 + k] = velocity[k]

    @wp.kernel
    def think(w: floats, sensed: table, hidden: table) -> None:
        r, h = wp.tid()
        total = float(0.0)
        for i in range(wp.static(inputs)):
            total = total + w[h * inputs + wp.static(i)] * sensed[r, i]
        hidden[r, h] = wp.tanh(total)

    @wp.kernel
    def springs(
        w: floats, hidden: table, x: points, a: ints, b: ints, rest: floats, force: points
    ) -> None:
        r, s = wp.tid()
        total = float(0.0)
        for h in range(wp.static(n_hidden)):
            total = total + w[n_hidden * inputs + s * n_hidden + wp.static(h)] * hidden[r, h]
        span = x[r, b[s]] - x[r, a[s]]
        length = wp.length(span)
        pull = stiffness * (length - rest[s] * (1.0 + 0.1 * wp.tanh(total))) / length * span
        wp.atomic_add(force, r, a[s], pull)
        wp.atomic_sub(force, r, b[s], pull)

    @wp.kernel
    def move(x: points, v: points, force: points, x_next: points, v_next: points) -> None:
        r, p = wp.tid()
        height = x[r, p][1]
        depth = 0.5 * (wp.sqrt(height * height + 1e-6) - height)
        friction = -grip * wp.tanh(200.0 * depth) * v[r, p][0]
        velocity = keep * v[r, p] + dt * (force[r, p] + wp.vec2(friction, ground * depth - gravity))
        v_next[r, p] = velocity
        x_next[r, p] = x[r, p] + dt * velocity

    @wp.kernel
    def finish(x: points, total: floats) -> None:
        r, p = wp.tid()
        wp.atomic_sub(total, 0, x[r, p][0] / float(batch * n))

    a, b, rest, w = array(c.a, int), array(c.b, int), array(c.rest), array(c.param, grad=True)
    x = [array(np.tile(c.x0, (batch, 1, 1)), wp.vec2)] + history(c.steps, (batch, n), wp.vec2)
    v, force = history(c.steps + 1, (batch, n), wp.vec2), history(c.steps, (batch, n), wp.vec2)
    sensed, hidden = history(c.steps, (batch, inputs)), history(c.steps, (batch, n_hidden))

    def forward() -> None:
        for t in range(c.steps):
            force[t].zero_()
            wp.launch(sense, (batch, n), [t, x[t], v[t]], [sensed[t]])
            wp.launch(think, (batch, n_hidden), [w, sensed[t]], [hidden[t]])
            wp.launch(springs, (batch, c.springs), [w, hidden[t], x[t], a, b, rest], [force[t]])
            wp.launch(move, (batch, n), [x[t], v[t], force[t]], [x[t + 1], v[t + 1]])
        wp.launch(finish, (batch, n), [x[-1]], [loss])

    return forward, w


def wave(c: Case, loss: wp.array) -> Rollout:
    side = c.side
    table: Any = wp.array2d(dtype=float)

    @wp.kernel
    def advance(before: table, u: table, speed: table, after: table) -> None:
        row, col = wp.tid()
        i, j = row + 1, col + 1
        here, around = u[i, j], u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        after[i, j] = 2.0 * here - before[i, j] + speed[i, j] * (around - 4.0 * here)

    @wp.kernel
    def finish(u: table, total: wp.array(dtype=float)) -> None:
        i, j = wp.tid()
        wp.atomic_add(total, 0, u[i, j] * u[i, j] / float(side * side))

    speed = array(c.param, grad=True)
    u = [array(c.u0), array(c.u0)] + history(c.steps, (side, side))

    def forward() -> None:
        for t in range(c.steps):
            wp.launch(advance, (side - 2, side - 2), [u[t], u[t + 1], speed], [u[t + 2]])
        wp.launch(finish, (side, side), [u[-1]], [loss])

    return forward, speed


def build(c: Case, device: str, variant: str) -> Program:
    """Variants: `graph` replays one captured graph, `eager` launches from Python."""
    wp.config.kernel_cache_dir = tempfile.mkdtemp()
    wp.set_device(device)
    loss = wp.zeros(1, dtype=float, requires_grad=True)
    seed = wp.ones(1, dtype=float)
    forward, param = globals()[c.kind](c, loss)
    gradient = wp.zeros_like(param, requires_grad=False)

    def both() -> None:
        loss.zero_()
        with wp.Tape() as tape:
            forward()
        wp.copy(loss.grad, seed)
        tape.backward()
        wp.copy(gradient, param.grad)
        tape.zero()

    if variant == "graph":
        both()
        with wp.ScopedCapture() as capture:
            both()

    def run() -> None:
        wp.capture_launch(capture.graph) if variant == "graph" else both()
        wp.synchronize()

    return run, lambda: (float(loss.numpy()[0]), gradient.numpy())
