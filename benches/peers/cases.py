"""The benchmark cases: sizes, constants and inputs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Case = SimpleNamespace
# What a peer makes of a case: a function that runs both sweeps, and one that reads loss and gradient.
Program = tuple[Callable[[], None], Callable[[], tuple[float, Array]]]


def noise(*shape: int, start: int = 0) -> Array:
    """Repeatable values in [-1, 1], filled in row-major order from index `start`."""
    n = (np.arange(1009, dtype=np.int64) + start) % 1009
    return np.resize(2 * ((7 * n * n + 13 * n + 5) % 1009) / 1008 - 1, shape)


def uniform(shape: tuple[int, ...], seed: int, low: float, high: float) -> Array:
    """Repeatable float32 values, spread evenly. Unlike those of `noise`, they have no short period."""
    counter = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed * 0x9E3779B9 % 2**32)
    mixed = counter * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(2246822519)
    unit = ((mixed ^ (mixed >> 13)) >> 8).astype(np.float32) / np.float32(2**24)
    return np.reshape(np.float32(low) + (np.float32(high) - np.float32(low)) * unit, shape)


def lattice(*shape: int) -> Array:
    """Integer coordinates of a box, one row a point, last axis fastest."""
    return np.indices(shape).reshape(len(shape), -1).T


def lattice_springs(rows: int, cols: int) -> tuple[Array, Array]:
    """Both axes and both diagonals of a lattice, one direction after another."""
    ids = np.arange(rows * cols).reshape(rows, cols)
    pairs = [
        (ids[:, :-1], ids[:, 1:]),
        (ids[:-1, :], ids[1:, :]),
        (ids[:-1, :-1], ids[1:, 1:]),
        (ids[:-1, 1:], ids[1:, :-1]),
    ]
    ends = [np.concatenate([pair[end].ravel() for pair in pairs]) for end in (0, 1)]
    return ends[0].astype(np.int32), ends[1].astype(np.int32)


def mpm(dim: int, side: int, grid: int, steps: int) -> Case:
    n, dx = side**dim, 1 / grid
    corner = np.array([0.25, 4 * dx, 0.25][:dim])
    x0 = corner + (lattice(*[side] * dim) + 0.5 + 0.25 * noise(n, dim)) * dx / 2
    v0 = np.array([0.5, -1.5, 0.25][:dim]) + 0.1 * noise(n, dim, start=500)
    return Case(
        kind="mpm",
        dim=dim,
        n=n,
        grid=grid,
        steps=steps,
        dx=dx,
        dt=0.036 * dx,
        mu=100.0,
        la=100.0,
        gravity=9.8,
        wall=3,
        x0=x0,
        param=v0,
        target=np.array([0.6, 0.4, 0.5][:dim]),
    )


def cloth(side: int, steps: int) -> Case:
    n = side * side
    ij = lattice(side, side)
    x0 = np.stack([ij[:, 0], 0.2 * noise(n), ij[:, 1]], axis=1).astype(np.float64)
    a, b = lattice_springs(side, side)
    rest = np.linalg.norm(ij[a] - ij[b], axis=1) * (0.8 + 0.05 * noise(len(a), start=300))
    return Case(
        kind="cloth",
        n=n,
        side=side,
        steps=steps,
        dt=0.01,
        stiffness=500.0,
        keep=0.99,
        gravity=9.8,
        x0=x0,
        a=a,
        b=b,
        param=rest,
        free=((ij > 0) & (ij < side - 1)).all(axis=1),
    )


def robot(batch: int, steps: int) -> Case:
    x0 = 0.1 * lattice(6, 3).astype(np.float64)
    a, b = lattice_springs(6, 3)
    n, springs, waves, hidden = len(x0), len(a), 8, 32
    inputs = waves + 4 * n
    return Case(
        kind="robot",
        batch=batch,
        steps=steps,
        n=n,
        springs=springs,
        waves=waves,
        hidden=hidden,
        inputs=inputs,
        dt=0.002,
        stiffness=5000.0,
        keep=0.98,
        gravity=9.8,
        ground=5000.0,
        grip=50.0,
        x0=x0,
        a=a,
        b=b,
        rest=np.linalg.norm(x0[a] - x0[b], axis=1),
        param=0.2 * noise(hidden * inputs + springs * hidden, start=100),
    )


def wave(side: int, steps: int) -> Case:
    i, j = np.indices((side, side))
    u0 = np.sin(0.2 * i) * np.sin(0.3 * j)
    u0[[0, -1], :] = u0[:, [0, -1]] = 0
    return Case(
        kind="wave",
        side=side,
        steps=steps,
        u0=u0,
        param=0.3 + 0.05 * noise(side, side),
    )


CASES: dict[str, Callable[[], Case]] = {
    "mpm2d": lambda: mpm(2, 80, 120, 1024),
    "mpm3d": lambda: mpm(3, 32, 64, 64),
    "cloth": lambda: cloth(128, 256),
    "robot": lambda: robot(1, 512),
    "wave": lambda: wave(256, 512),
    "mpm3d-large": lambda: mpm(3, 100, 128, 64),
    "cloth-large": lambda: cloth(1024, 128),
    "robot-large": lambda: robot(4096, 512),
    "wave-large": lambda: wave(4096, 128),
    "mpm2d-tiny": lambda: mpm(2, 8, 16, 64),
    "mpm3d-tiny": lambda: mpm(3, 4, 16, 48),
    "cloth-tiny": lambda: cloth(6, 32),
    "robot-tiny": lambda: robot(3, 48),
    "wave-tiny": lambda: wave(13, 24),
}


def case_named(word: str) -> Case:
    """A simulation by its name, or an everyday program as NAME:SIZE."""
    name, _, size = word.partition(":")
    return Case(kind=name, size=int(size), steps=None) if size else CASES[name]()
