"""The cases `closest` and `rollout` of meshes/benches/meshes.rs, in Warp.

python meshes_with_warp.py [DEVICE] [CASE...]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import warp as wp
import warp.optim.linear as linear
import warp.sparse as sparse

QUERIES, STEPS, RUNS = 1_000_000, 10, 2
DT, DENSITY, POISSON, PENALTY, TOLERANCE = 0.01, 1000.0, 0.4, 1e8, 1e-4
GRAVITY = wp.vec3(0.0, -9.8, 0.0)
NORMAL = wp.normalize(wp.vec3(0.1, 1.0, 0.0))

Floats: Any = wp.array(dtype=float)
Vectors: Any = wp.array(dtype=wp.vec3)
Matrices: Any = wp.array(dtype=wp.mat33)
Indices: Any = wp.array2d(dtype=int)
# A function that gives the terms of the loss, and then the gradient by each parameter.
Evaluation = Callable[[], list[Any]]


@wp.kernel
def measure(mesh: wp.uint64, faces: Indices, x: Vectors, points: Vectors, loss: Floats) -> None:
    point = points[wp.tid()]
    hit = wp.mesh_query_point_no_sign(mesh, point, 1e6)
    # `mesh_eval_position` passes no gradient to the vertices.
    closest = hit.u * x[faces[hit.face, 0]] + hit.v * x[faces[hit.face, 1]]
    closest += (1.0 - hit.u - hit.v) * x[faces[hit.face, 2]]
    wp.atomic_add(loss, wp.tid() % 1024, wp.length_sq(closest - point) / float(QUERIES))


def closest() -> Evaluation:
    n, m = 256, 128
    i, j = np.divmod(np.arange(n * m), m)
    a, b = 2 * np.pi * i / n, 2 * np.pi * j / m
    tube = 0.25 + 0.05 * np.sin(5 * a) * np.cos(3 * b)
    ring = 0.6 + tube * np.cos(b)
    vertices = [ring * np.cos(a), tube * np.sin(b) + 0.15 * np.sin(3 * a), ring * np.sin(a)]
    quads = np.stack(
        [(i + p) % n * m + (j + q) % m for p, q in [(0, 0), (0, 1), (1, 1), (1, 0)]], 1
    )
    faces = wp.array(quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), dtype=int)
    turns = np.outer(np.arange(1, QUERIES + 1), [0.8191725134, 0.6710436067, 0.5497004779])
    points = wp.array((2 * (turns % 1) - 1) * [1, 0.5, 1], dtype=wp.vec3, requires_grad=True)
    x = wp.array(np.stack(vertices, 1), dtype=wp.vec3, requires_grad=True)
    mesh, loss = wp.Mesh(x, faces.flatten()), wp.zeros(1024, dtype=float, requires_grad=True)

    def evaluate() -> list[Any]:
        for array in (loss, points.grad, x.grad):
            array.zero_()
        mesh.refit()
        with wp.Tape() as tape:
            wp.launch(measure, QUERIES, [mesh.id, faces, x, points, loss])
        tape.backward(grads={loss: wp.ones_like(loss)})
        wp.synchronize()
        return [loss, points.grad, x.grad]

    return evaluate


@wp.struct
class Block:
    cells: Indices
    # The gradient of each shape function, by cell and corner.
    slopes: wp.array2d(dtype=wp.vec3)
    # The place in the matrix of each pair of corners, and of each node's diagonal block.
    entries: Indices
    diagonal: wp.array(dtype=int)
    volume: float
    rest: Vectors
    mass: Floats


@wp.func
def deformation(block: Block, u: Vectors, cell: int) -> wp.mat33:
    f = wp.identity(3, dtype=float)
    for a in range(1, 4):
        f += wp.outer(u[block.cells[cell, a]] - u[block.cells[cell, 0]], block.slopes[cell, a])
    return f


@wp.func
def lame(log_stiffness: float) -> wp.vec2:
    mu = wp.exp(log_stiffness) / (2.0 + 2.0 * POISSON)
    return wp.vec2(mu, 2.0 * mu * POISSON / (1.0 - 2.0 * POISSON))


@wp.kernel
def add_stress(block: Block, log_stiffness: Floats, u: Vectors, residual: Vectors) -> None:
    cell = wp.tid()
    f, moduli = deformation(block, u, cell), lame(log_stiffness[0])
    pressure = moduli[1] * wp.log(wp.determinant(f)) - moduli[0]
    piola = moduli[0] * f + pressure * wp.transpose(wp.inverse(f))
    for a in range(4):
        wp.atomic_add(residual, block.cells[cell, a], block.volume * piola * block.slopes[cell, a])


@wp.kernel(enable_backward=False)
def add_stiffness(block: Block, log_stiffness: Floats, u: Vectors, values: Matrices) -> None:
    cell = wp.tid()
    f, moduli = deformation(block, u, cell), block.volume * lame(log_stiffness[0])
    pushed, pressure = (
        wp.transpose(wp.inverse(f)),
        moduli[1] * wp.log(wp.determinant(f)) - moduli[0],
    )
    for a in range(4):
        for b in range(4):
            g = block.slopes[cell, a]
            h = block.slopes[cell, b]
            outer = wp.outer(pushed * g, pushed * h)
            entry = moduli[0] * wp.dot(g, h) * wp.identity(3, dtype=float)
            entry += moduli[1] * outer - pressure * wp.transpose(outer)
            wp.atomic_add(values, block.entries[cell, 4 * a + b], entry)


@wp.kernel(enable_backward=False)
def set_nodal(
    block: Block, u: Vectors, now: Vectors, before: Vectors, residual: Vectors, values: Matrices
) -> None:
    i = wp.tid()
    depth = wp.max(-wp.dot(block.rest[i] + u[i], NORMAL), 0.0)
    acceleration = (u[i] - 2.0 * now[i] + before[i]) / (DT * DT) - GRAVITY
    residual[i] = block.mass[i] * (acceleration - PENALTY * depth * depth * NORMAL)
    contact = 2.0 * PENALTY * depth * wp.outer(NORMAL, NORMAL)
    values[block.diagonal[i]] = block.mass[i] * (wp.identity(3, dtype=float) / (DT * DT) + contact)


@wp.kernel(enable_backward=False)
def pass_back(block: Block, adjoint: Vectors, now: Vectors, before: Vectors) -> None:
    i = wp.tid()
    share = block.mass[i] / (DT * DT) * adjoint[i]
    now[i] += 2.0 * share
    before[i] -= share


def make_block(counts: list[int], spacing: float) -> tuple[Block, sparse.BsrMatrix]:
    numbers = np.arange(np.prod(np.add(counts, 1))).reshape(np.add(counts, 1))
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    steps = [(i, j, k) for k in (0, 1) for i, j in square]
    boxes = np.stack(
        [numbers[i:, j:, k:][: counts[0], : counts[1], : counts[2]].ravel() for i, j, k in steps], 1
    )
    cells = boxes[
        :, [[0, a, b, 6] for a, b in [(1, 2), (2, 3), (3, 7), (7, 4), (4, 5), (5, 1)]]
    ].reshape(-1, 4)
    rest, nodes = spacing * np.argwhere(numbers >= 0), numbers.size
    slopes = np.linalg.inv(rest[cells[:, 1:]] - rest[cells[:, :1]]).transpose(0, 2, 1)
    pairs, entries = np.unique(nodes * cells[:, :, None] + cells[:, None, :], return_inverse=True)

    block = Block()
    block.cells, block.rest = wp.array(cells, dtype=int), wp.array(rest, dtype=wp.vec3)
    block.slopes = wp.array(
        np.concatenate([-slopes.sum(1, keepdims=True), slopes], 1), dtype=wp.vec3
    )
    block.entries = wp.array(entries.reshape(-1, 16), dtype=int)
    block.diagonal = wp.array(np.searchsorted(pairs, (nodes + 1) * np.arange(nodes)), dtype=int)
    block.volume = spacing**3 / 6
    block.mass = wp.array(np.bincount(cells.ravel()) * DENSITY * block.volume / 4, dtype=float)
    rows, columns = (wp.array(part, dtype=int) for part in np.divmod(pairs, nodes))
    ones = wp.ones(len(pairs), dtype=wp.mat33)
    return block, sparse.bsr_from_triplets(nodes, nodes, rows, columns, ones)


def rollout() -> Evaluation:
    """Newton's method with a Hessian by hand, and the adjoint of each solve by hand too."""
    block, matrix = make_block([20, 13, 16], 0.01)
    nodes, cells = len(block.mass), len(block.cells)
    log_stiffness = wp.array([np.log(1e5)], dtype=float, requires_grad=True)
    residual, step = wp.zeros(nodes, dtype=wp.vec3), wp.zeros(nodes, dtype=wp.vec3)

    def assemble(states: list[wp.array]) -> None:
        before, now, u = states
        matrix.values.zero_()
        wp.launch(set_nodal, nodes, [block, u, now, before, residual, matrix.values])
        wp.launch(add_stress, cells, [block, log_stiffness, u, residual])
        wp.launch(add_stiffness, cells, [block, log_stiffness, u, matrix.values])

    def solve(right: wp.array, tolerance: float) -> None:
        step.zero_()
        jacobi = linear.preconditioner(matrix, "diag")
        linear.cg(matrix, right, step, tol=tolerance, atol=0.0, maxiter=5000, M=jacobi)

    def evaluate() -> list[Any]:
        states = [wp.full(nodes, wp.vec3(0.0, DT, 0.0)), wp.zeros(nodes, dtype=wp.vec3)]
        for _ in range(STEPS):
            states.append(u := wp.clone(states[-1]))
            # Newton's steps are solved for only roughly, which is fastest.
            for _ in range(50):
                assemble(states[-3:])
                solve(residual, 1e-2)
                u -= step
                moved = u - states[-2]
                if wp.utils.array_inner(step, step) < TOLERANCE**2 * wp.utils.array_inner(
                    moved, moved
                ):
                    break

        log_stiffness.grad.zero_()
        adjoints = [wp.zeros_like(u) for _ in states[1:]] + [u * (2.0 / nodes)]
        for k in reversed(range(STEPS)):
            assemble(states[k : k + 3])
            solve(adjoints[k + 2], TOLERANCE)
            wp.launch(pass_back, nodes, [block, step, adjoints[k + 1], adjoints[k]])
            inputs = [block, log_stiffness, states[k + 2], residual]
            seeds = [Block(), log_stiffness.grad, None, step]
            wp.launch(add_stress, cells, inputs, adj_inputs=seeds, adjoint=True)
        by_velocity = DT * adjoints[0].numpy().sum(0)
        return [(u.numpy() ** 2).sum() / nodes, log_stiffness.grad, by_velocity]

    return evaluate


def main() -> None:
    wp.set_device(sys.argv[1] if len(sys.argv) > 1 else None)
    cases = {"closest": closest, "rollout": rollout}
    for case in sys.argv[2:] or cases:
        evaluate, seconds = cases[case](), []
        for _ in range(1 + RUNS):
            start = time.perf_counter()
            results = evaluate()
            seconds.append(time.perf_counter() - start)
        loss, *gradients = (x.numpy() if isinstance(x, wp.array) else x for x in results)
        norms = [float(np.linalg.norm(gradient)) for gradient in gradients]
        print(f"{case}: {min(seconds[1:]):.4f} s, loss {np.sum(loss):e}, gradients {norms}")


if __name__ == "__main__":
    main()
