"""Times the compliance of a half MBB beam and its gradient, with SciPy's direct solver.

cargo bench --bench topology -- 480x160 --save /tmp
python topology_with_scipy.py /tmp/480x160.npy [RADIUS]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import linalg

POISSON, PENALTY, VOID = 0.3, 3, 1e-9
SOLVERS: dict[str, Callable[..., Any]] = {
    "spsolve": linalg.spsolve,
    "splu, told of the symmetry": lambda matrix, load: linalg.splu(
        matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    ).solve(load),
}
CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def cell_stiffness() -> Any:
    """That of a unit square under plane stress, by Gauss's rule."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    total = np.zeros((8, 8))
    for x, y in 0.5 + (np.array(CORNERS) - 0.5) / np.sqrt(3):
        strain = np.zeros((3, 8))
        for corner, (i, j) in enumerate(CORNERS):
            by_x, by_y = (2 * i - 1) * (y if j else 1 - y), (2 * j - 1) * (x if i else 1 - x)
            strain[:, 2 * corner : 2 * corner + 2] = [[by_x, 0], [0, by_y], [by_y, by_x]]
        total += strain.T @ law @ strain / 4
    return total


def main() -> None:
    design = np.load(sys.argv[1]).astype(float)
    radius = float(sys.argv[2]) if len(sys.argv) > 2 else 1.5
    (nx, ny), stiffness = design.shape, cell_stiffness()
    offsets = np.arange(-int(radius), int(radius) + 1)
    taps = np.maximum(radius - np.hypot(offsets[:, None], offsets), 0)
    blur = partial(ndimage.convolve, weights=taps, mode="constant")
    weights = blur(np.ones_like(design))

    nodes = np.arange((nx + 1) * (ny + 1)).reshape(nx + 1, ny + 1)
    corners = np.stack([nodes[i : i + nx, j : j + ny].ravel() for i, j in CORNERS], 1)
    dofs = (2 * corners[:, :, None] + [0, 1]).reshape(-1, 8)
    rows, columns = np.repeat(dofs, 8, 1).ravel(), np.tile(dofs, 8).ravel()
    free = np.setdiff1d(np.arange(2 * nodes.size), [*2 * nodes[0], 2 * nodes[nx, 0] + 1])
    load, u = np.zeros((2, 2 * nodes.size))
    load[2 * nodes[0, ny] + 1] = -1

    for name, solve in SOLVERS.items():
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            density = blur(design) / weights
            entries = np.outer(VOID + (1 - VOID) * density**PENALTY, stiffness).ravel()
            matrix = sparse.csc_array((entries, (rows, columns)))
            u[free] = solve(matrix[free][:, free], load[free])
            energies = ((u[dofs] @ stiffness) * u[dofs]).sum(1).reshape(nx, ny)
            gradient = blur(-(1 - VOID) * PENALTY * density ** (PENALTY - 1) * energies / weights)
            seconds.append(time.perf_counter() - start)
        norm = np.linalg.norm(gradient)
        print(f"{name}: {min(seconds):.3f} s, compliance {load @ u:.7g}, gradient {norm:.7g}")


if __name__ == "__main__":
    main()
