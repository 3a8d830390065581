"""Compares one step of costate-robots, and its gradient, with C MuJoCo.

The states come from MuJoCo's rollouts under random controls, so most have contacts. MuJoCo solves its
constraints to convergence, and its slopes are central differences along a random direction.
"""

import argparse
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

import random_mjcf
import random_urdf
from draws import Draws

Array = NDArray[np.float64]
Arrays = dict[str, Array]

STATE = ("qpos", "qvel", "act")
DIFFERENTIATED = ("qpos", "qvel", "ctrl")
STEP_TOLERANCE, SLOPE_TOLERANCE = 1e-6, 1e-4
# A few states lie on a tie between two contact points, or within a difference's reach of a kink.
STEPS_NEEDED, SLOPES_NEEDED = 0.99, 0.95
ROLLOUT_STATES, STEPS_BETWEEN_STATES = 50, 10

# The folder of each package's models, and those of them that must agree.
PUBLISHED = {
    ("gymnasium", "gymnasium/envs/mujoco/assets"): "ant half_cheetah hopper walker2d_v5 humanoid "
    "humanoidstandup inverted_pendulum inverted_double_pendulum reacher swimmer",
    ("dm_control", "dm_control/suite"): "acrobot ball_in_cup cartpole cheetah finger hopper "
    "humanoid pendulum point_mass reacher walker",
    ("mujoco_mjx", "mujoco/mjx/test_data/actuator"): "arm26",
}


@dataclass
class Verdict:
    agrees: bool
    words: str


def published_models() -> dict[str, Path]:
    """By names such as `gymnasium/ant`."""
    return {
        f"{package}/{name}": Path(
            str(importlib.metadata.distribution(package).locate_file(f"{folder}/{name}.xml"))
        )
        for (package, folder), names in PUBLISHED.items()
        for name in names.split()
    }


def write_random_model(seed: int, without: list[str], folder: Path) -> Path:
    """Also lists the features that it uses, in a comment at its end."""
    draws = Draws(seed, without)
    is_urdf = draws.has("urdf", 0.1)
    path = folder / f"random{seed}.{'urdf' if is_urdf else 'xml'}"
    (random_urdf if is_urdf else random_mjcf).write(draws, path)
    with path.open("a") as file:
        print(f"\n<!-- {' '.join(sorted(draws.used))} -->", file=file)
    return path


def load(path: Path) -> Any:
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-15
    model.opt.iterations, model.opt.ls_iterations = 200, 100
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_WARMSTART
    return model


def is_tame(data: Any) -> bool:
    """A random model may be unstable, and the states in which it blows up say nothing."""
    return bool(np.abs(data.qvel).max(initial=0) <= 100)


def visit(model: Any, count: int, random: np.random.Generator) -> Arrays:
    data, rows = mujoco.MjData(model), []
    is_limited = model.actuator_ctrllimited.astype(bool)
    low, high = np.where(is_limited, model.actuator_ctrlrange.T, [[-1.0], [1.0]])
    for number in range(count):
        if number % ROLLOUT_STATES == 0 or not is_tame(data):
            mujoco.mj_resetDataKeyframe(model, data, 0)
            data.qvel += random.normal(0, 0.1, model.nv)
        data.ctrl = low + (high - low) * random.uniform(-0.1, 1.1, model.nu)
        rows.append({name: getattr(data, name).copy() for name in (*STATE, "ctrl")})
        mujoco.mj_step(model, data, STEPS_BETWEEN_STATES)
        if is_tame(data):
            rows[-1] |= {name: getattr(data, name).copy() for name in STATE}
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def step(model: Any, states: Arrays) -> Arrays:
    """The next states, and what the sensors read before the step."""
    data, rows = mujoco.MjData(model), []
    for world in range(len(states["qpos"])):
        mujoco.mj_resetData(model, data)
        for name in (*STATE, "ctrl"):
            setattr(data, name, states[name][world])
        mujoco.mj_step(model, data)
        rows.append({name: getattr(data, name).copy() for name in (*STATE, "sensordata")})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def errors(ours: Array, theirs: Array) -> Array:
    """For each world, relative to its largest entry, or to 1."""
    difference, size = (np.abs(it).max(1, initial=0) for it in (ours - theirs, theirs))
    return np.asarray(difference / (1 + size))


def compare(command: list[str], path: Path, count: int) -> Verdict:
    try:
        model, random = load(path), np.random.default_rng(0)
    except ValueError as refusal:
        return Verdict(False, f"MuJoCo refuses it: {' '.join(str(refusal).split())}")
    states = visit(model, count, random) | {"weights": random.normal(size=(count, model.nv))}
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, allow_pickle=False, **states)
        done = subprocess.run(
            [*command, "--sensors", path, given, made], capture_output=True, text=True
        )
        if done.returncode:
            return Verdict(False, f"refused: {' '.join(done.stderr.split())}")
        ours = dict(np.load(made))
    direction = {name: random.normal(size=states[name].shape) for name in DIFFERENTIATED}

    def value(by: float) -> Array:
        moved = states | {name: states[name] + by * direction[name] for name in DIFFERENTIATED}
        return np.asarray((states["weights"] * step(model, moved)["qvel"]).sum(1, keepdims=True))

    slope = np.hstack([ours[f"by_{it}"] * direction[it] for it in DIFFERENTIATED])
    slope = slope.sum(1, keepdims=True)
    slopes = np.mean(errors(slope, (value(1e-7) - value(-1e-7)) / 2e-7) <= SLOPE_TOLERANCE)
    agrees, words = bool(slopes >= SLOPES_NEEDED), [f"slopes {slopes:.0%}"]
    for name, theirs in step(model, states).items():
        if theirs.size:
            error = errors(ours[name], theirs)
            share = np.mean(error <= STEP_TOLERANCE)
            agrees &= bool(share >= STEPS_NEEDED)
            words.append(f"{name} {share:.0%} (worst {error.max():.0e})")
    return Verdict(agrees, ", ".join(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", help="the binary of the example `step`")
    parser.add_argument(
        "models", nargs="*", help="files, names such as gymnasium/ant, or `published`"
    )
    parser.add_argument("--random", type=int, default=0, help="the number of random models")
    parser.add_argument("--seed", type=int, default=0, help="that of the first random model")
    parser.add_argument("--without", nargs="+", default=[], help="features that they leave out")
    parser.add_argument(
        "--folder", type=Path, default="target/random-robots", help="for their files"
    )
    parser.add_argument("--states", type=int, default=200, help="the number for each model")
    parser.add_argument("--device", default="cpu", help="`interpreter` is quickest for few states")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="models at a time")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*settotalmass")
    mujoco.set_mju_user_warning(lambda _: None)

    published, paths = published_models(), list[Path]()
    for name in options.models:
        paths += published.values() if name == "published" else [published.get(name, Path(name))]
    for seed in range(options.seed, options.seed + options.random):
        options.folder.mkdir(parents=True, exist_ok=True)
        paths.append(write_random_model(seed, options.without, options.folder))

    command, agreeing = [options.step, "--device", options.device], 0
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = pool.map(lambda path: compare(command, path, options.states), paths)
        for path, verdict in zip(paths, verdicts, strict=True):
            agreeing += verdict.agrees
            label = Path(*path.parts[-2:])
            print(f"{'ok  ' if verdict.agrees else 'FAIL'} {label}: {verdict.words}", flush=True)
    print(f"{agreeing} of {len(paths)} models agree with MuJoCo")
    sys.exit(agreeing < len(paths))


if __name__ == "__main__":
    main()
