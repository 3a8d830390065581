"""Records Gymnasium's hopper in C MuJoCo, for `robot` to find its masses and its floor's friction.

    pip install "gymnasium[mujoco]"
    python benches/peers/fit_hopper.py runs/hopper --seed 0
    cargo run --release --bin robot -- runs/hopper/fit.toml

Each coordinate gets normal noise of 1% of its standard deviation, and each guess is 50% off.
"""

import argparse
import shutil
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

TRIALS, STEPS, SUBSTEPS = 40, 250, 4
NOISE = 0.01


def record(model: mujoco.MjModel, random: np.random.Generator, folder: Path) -> None:
    """Writes trials from the standing start, under controls that wander at random."""
    qpos, qvel = (np.zeros((TRIALS, STEPS + 1, size)) for size in (model.nq, model.nv))
    ctrl = np.zeros((TRIALS, STEPS, model.nu))
    for trial in range(TRIALS):
        data = mujoco.MjData(model)
        qpos[trial, 0] = data.qpos
        for step in range(STEPS):
            data.ctrl = np.clip(0.9 * data.ctrl + 0.15 * random.normal(size=model.nu), -1, 1)
            ctrl[trial, step] = data.ctrl
            mujoco.mj_step(model, data, SUBSTEPS)
            qpos[trial, step + 1], qvel[trial, step + 1] = data.qpos, data.qvel
    np.save(folder / "ctrl.npy", ctrl)
    for name, exact in [("qpos", qpos), ("qvel", qvel)]:
        noise = NOISE * exact.std(axis=(0, 1)) * random.normal(size=exact.shape)
        np.save(folder / f"{name}.npy", exact + noise)


def scene(model: mujoco.MjModel, random: np.random.Generator) -> str:
    truths = {
        f"mass.{name}": model.body(name).mass[0] for name in ["torso", "thigh", "leg", "foot"]
    }
    truths["friction.floor"] = model.geom("floor").friction[0]
    unknowns = "\n".join(
        f"{name} = {{ guess = {truth * random.choice([0.5, 1.5])}, truth = {truth} }}"
        for name, truth in truths.items()
    )
    return f"""model = "hopper.xml"

[world]
substeps = {SUBSTEPS}

[fit]
{unknowns}

[recording]
qpos = "qpos.npy"
qvel = "qvel.npy"
ctrl = "ctrl.npy"
segment = 25
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    path = shutil.copy(gymnasium.make("Hopper-v5").unwrapped.fullpath, options.folder)
    model, random = mujoco.MjModel.from_xml_path(str(path)), np.random.default_rng(options.seed)
    record(model, random, options.folder)
    (options.folder / "fit.toml").write_text(scene(model, random))


if __name__ == "__main__":
    main()
