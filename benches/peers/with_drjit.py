"""The two scatter-heavy workloads in Dr.Jit, the peer with explicit SIMD and threads."""

import importlib
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import drjit as dr
import numpy as np

from cases import Case, Program

Loss = Callable[[dr.ArrayBase], dr.ArrayBase]


class Barrier(dr.CustomOp):
    """Ends the fused kernel at a step's edge in both sweeps; else the adjoint is one huge kernel."""

    def eval(self, state: Any) -> Any:
        dr.eval(state)
        return state

    def backward(self) -> None:
        adjoint = self.grad_out()
        dr.eval(adjoint)
        self.set_grad_in("state", adjoint)


def mpm(c: Case, t: ModuleType) -> Loss:
    d, axes = c.dim, range(c.dim)
    vec, mat = getattr(t, f"Array{d}f"), getattr(t, f"Matrix{d}f")
    strides, eye = [c.grid ** (d - 1 - k) for k in axes], dr.identity(mat)
    x0 = vec(c.x0.T.astype(np.float32))

    def kirchhoff(f: dr.ArrayBase) -> dr.ArrayBase:
        det = dr.det(f)
        if d == 3:
            return (f @ f.T - eye) * c.mu + eye * (c.la * dr.log(det))
        cos, sin = f[0, 0] + f[1, 1], f[1, 0] - f[0, 1]
        rotation = mat(cos, -sin, sin, cos) * dr.rsqrt(cos * cos + sin * sin)
        return (f - rotation) @ f.T * (2 * c.mu) + eye * (c.la * (det - 1) * det)

    def loss(v0: dr.ArrayBase) -> dr.ArrayBase:
        x, v = vec(x0), dr.unravel(vec, v0)
        affine, f = dr.zeros(mat, c.n), dr.identity(mat, c.n)
        for _ in range(c.steps):
            base = dr.detach(dr.floor(x / c.dx - 0.5))
            fx, first = x / c.dx - base, sum(t.UInt32(base[k]) * strides[k] for k in axes)
            w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
            stencil = [
                (
                    first + int(np.dot(o, strides)),
                    dr.prod([w[o[k]][k] for k in axes]),
                    (vec(o) - fx) * c.dx,
                )
                for o in itertools.product(range(3), repeat=d)
            ]
            f = f + affine @ f * c.dt
            push = affine - kirchhoff(f) * (4 * c.dt / c.dx**2)
            mass, momentum = dr.zeros(t.Float, c.grid**d), dr.zeros(vec, c.grid**d)
            for node, weight, arm in stencil:
                dr.scatter_add(mass, weight, node)
                dr.scatter_add(momentum, weight * (v + push @ arm), node)
            u = momentum / (mass + 1e-10)
            u[1] -= c.dt * c.gravity
            for k in axes:
                at = dr.arange(t.UInt32, c.grid**d) // strides[k] % c.grid
                blocked = ((at < c.wall) & (u[k] < 0)) | ((at >= c.grid - c.wall) & (u[k] > 0))
                u[k] = dr.select(blocked, 0, u[k])
            u = dr.custom(Barrier, u)
            v, rows = dr.zeros(vec), [dr.zeros(vec) for _ in axes]
            for node, weight, arm in stencil:
                share = weight * dr.gather(vec, u, node)
                v, rows = v + share, [rows[i] + share[i] * arm for i in axes]
            x, affine = x + c.dt * v, mat(*rows) * (4 / c.dx**2)
            x, v, affine, f = dr.custom(Barrier, (x, v, affine, f))
        return dr.sum(dr.squared_norm(x - vec(c.target.tolist()))) / c.n

    return loss


def cloth(c: Case, t: ModuleType) -> Loss:
    x0, free = t.Array3f(c.x0.T.astype(np.float32)), t.Bool(c.free)
    a, b = t.UInt32(c.a.astype(np.uint32)), t.UInt32(c.b.astype(np.uint32))

    def loss(rest: dr.ArrayBase) -> dr.ArrayBase:
        x, v = t.Array3f(x0), dr.zeros(t.Array3f, c.n)
        for _ in range(c.steps):
            span = dr.gather(t.Array3f, x, b) - dr.gather(t.Array3f, x, a)
            length, force = dr.norm(span), dr.zeros(t.Array3f, c.n)
            pull = c.stiffness * (length - rest) / length * span
            dr.scatter_add(force, pull, a)
            dr.scatter_add(force, -pull, b)
            v = dr.select(free, c.keep * v + c.dt * (force - t.Array3f(0, c.gravity, 0)), 0)
            x = x + c.dt * v
            x, v, rest = dr.custom(Barrier, (x, v, rest))
        return dr.sum(x[1] ** 2) / c.n

    return loss


def build(c: Case, device: str, variant: str) -> Program:
    del variant
    types = importlib.import_module({"cpu": "drjit.llvm.ad", "cuda": "drjit.cuda.ad"}[device])
    loss = globals()[c.kind](c, types)
    last: list[Any] = []

    def run() -> None:
        param = types.Float(c.param.astype(np.float32).ravel())
        dr.enable_grad(param)
        value = loss(param)
        dr.backward(value)
        last[:] = float(value.numpy()[0]), param.grad.numpy()

    return run, lambda: (last[0], last[1])
