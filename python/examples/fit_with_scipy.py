"""Finds the drag and the bounce of a ball, and how it was thrown, from noisy sightings."""

import sys
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import costate as cs
from costate.physics import Impact, collide

SIGHTINGS, STEPS, DT = 40, 50, 1e-3

rt = cs.Runtime("cpu")
throw, drag, bounce = rt.field("throw", (), cs.vec2), rt.field("drag"), rt.field("bounce")
path, seen = rt.field("path", SIGHTINGS, cs.vec2), rt.field("seen", SIGHTINGS, cs.vec2)
loss = rt.field("loss")


def coast(x: Any, v: Any, time: Any) -> Any:
    kick = time * (cs.vector(0, -9.8) - drag[None] * v.norm() * v)
    return x + time * (v + kick / 2), v + kick


@rt.kernel
def fly() -> None:
    x, v = cs.vector(0, 1), throw[None]
    for sighting in cs.serial(SIGHTINGS):
        for _ in range(STEPS):
            # The step is split at a bounce, so the path does not jump as that moves to another step.
            happens, time = Impact.with_plane(x.y, (coast(x, v, DT)[0].y - x.y) / DT, DT)
            x, v = coast(x, v, time)
            if happens:
                x, v = coast(x, collide(v, cs.vector(0, 1), 0, bounce[None]), DT - time)
        path[sighting] = x
    for sighting in path:
        loss[None] += (path[sighting] - seen[sighting]).norm_squared()


objective = cs.optim.Objective([throw, drag, bounce], loss, fly)


def path_for(point: np.ndarray) -> np.ndarray:
    objective.set_point(point)
    fly()
    loss.fill(0)
    return path.read()


truth, guess = np.array([3.0, 2.0, 0.1, 0.8]), np.array([2.0, 2.5, 0.0, 0.6])
noise = np.random.default_rng(0).normal(0, 0.02, (SIGHTINGS, 2))
seen.write((path_for(truth) + noise).astype(np.float32))

bounds = [(None, None), (None, None), (0, 1), (0, 1)]
fit = minimize(objective, guess, jac=True, method="L-BFGS-B", bounds=bounds)
print(f"found {fit.x.round(3)} for {truth}, in {fit.nfev} gradients")

if picture := sys.argv[1:]:
    plt.figure(figsize=(6, 2.6), layout="constrained")
    plt.plot(*path_for(guess).T, ":", color="grey", label="guess")
    plt.plot(*path_for(fit.x).T, label="fit")
    plt.plot(*seen.read().T, ".", label="sightings")
    plt.legend()
    plt.xlabel("distance, m")
    plt.ylabel("height, m")
    plt.savefig(picture[0])
