"""Trains policies with `robot`, and measures their returns in Gymnasium's own v5 environments.

    pip install "gymnasium[mujoco]"
    python benches/peers/in_gymnasium.py hopper ant --out runs/gymnasium

The scenes are in benches/policies, and each is trained beside a copy of Gymnasium's model. A task
that already has weights under --out is only measured.
"""

import argparse
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CHECKOUT = Path(__file__).parents[2]
ENVIRONMENTS = {
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "half_cheetah": "HalfCheetah-v5",
    "humanoid": "Humanoid-v5",
}


def load_policy(path: Path, low: Array, high: Array) -> Callable[[Array], Array]:
    """The function from an observation to the controls, which lie from `low` to `high`."""
    arrays = dict(np.load(path))
    layers = sum(name.startswith("weights_") for name in arrays)
    mean, deviation = arrays["observation_mean"], arrays["observation_deviation"]

    def policy(observation: Array) -> Array:
        # The scenes observe the positions and the velocities, which Gymnasium lists first.
        x = (observation[: len(mean)] - mean) / deviation
        for k in range(layers):
            x = x @ arrays[f"weights_{k}"] + arrays[f"bias_{k}"]
            if k < layers - 1:
                x = x * (1 + np.tanh(x / 2)) / 2
        controls: Array = low + (high - low) * (1 + np.tanh(x)) / 2
        return controls

    return policy


def train(task: str, folder: Path, device: str) -> float:
    """Trains into `folder`/run, and gives the seconds that it took."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(gymnasium.make(ENVIRONMENTS[task]).unwrapped.fullpath, folder)
    scene = shutil.copy(CHECKOUT / "benches" / "policies" / f"{task}.toml", folder)
    target = ["--release", "--manifest-path", str(CHECKOUT / "Cargo.toml"), "--bin", "robot"]
    subprocess.run(["cargo", "build", *target], check=True)
    start = time.perf_counter()
    arguments = [str(scene), "--device", device, "--out", str(folder / "run")]
    subprocess.run(["cargo", "run", *target, "--", *arguments], check=True)
    return time.perf_counter() - start


def returns(task: str, weights: Path, episodes: int) -> list[float]:
    """The return of each episode. Episode k is reset with the seed k."""
    environment = gymnasium.make(ENVIRONMENTS[task])
    policy = load_policy(weights, environment.action_space.low, environment.action_space.high)
    totals = []
    for seed in range(episodes):
        observation, _ = environment.reset(seed=seed)
        total, has_ended = 0.0, False
        while not has_ended:
            observation, reward, terminated, truncated, _ = environment.step(policy(observation))
            total, has_ended = total + float(reward), terminated or truncated
        totals.append(total)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=ENVIRONMENTS)
    parser.add_argument("--out", type=Path, default=Path("runs/gymnasium"))
    parser.add_argument("--device", default="best")
    parser.add_argument("--episodes", type=int, default=20)
    options = parser.parse_args()
    for task in options.tasks:
        weights = options.out / task / "run" / "weights.npz"
        if not weights.exists():
            print(f"{task}: trained in {train(task, options.out / task, options.device):.0f} s")
        totals = returns(task, weights, options.episodes)
        print(
            f"{task}: mean return {np.mean(totals):.0f}, from {min(totals):.0f} to {max(totals):.0f}"
        )


if __name__ == "__main__":
    main()
