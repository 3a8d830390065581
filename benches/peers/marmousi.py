"""Invert one set of traces in Deepwave and in `wave`, by the same bands, and compare the models.

python marmousi.py true_vp.npy smooth_vp.npy --wave ../../target/release/wave --device cuda

Both files hold velocities in m/s, as [z, x]. Deepwave makes the traces from the first, and both
inversions start from the second. It needs deepwave and scipy.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import deepwave
import numpy as np
import torch
from scipy import optimize, signal

from cases import Array

BOUNDS = (1400.0, 5600.0)
# The most that a velocity changes in the first trial of each band.
FIRST_STEP = 50.0
PML_WIDTH = 20


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("truth", type=Path)
    add("start", type=Path)
    add("--wave", type=Path, required=True, help="the binary")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--spacing", type=float, default=20, help="in m (default: 20)")
    add("--water", type=int, default=12, help="the rows that stay fixed (default: 12)")
    add("--shots", type=int, default=20, help="(default: 20)")
    add("--dt", type=float, default=0.004, help="in s (default: 0.004)")
    add("--samples", type=int, default=1000, help="(default: 1000)")
    add("--ricker", type=float, default=6, help="its peak in Hz (default: 6)")
    add("--bands", type=float, nargs="+", default=[2.5, 4, 6, 9], help="(default: 2.5 4 6 9 Hz)")
    add("--steps", type=int, default=15, help="of L-BFGS in each band (default: 15)")
    add(
        "--same-grid",
        action="store_true",
        help="make the traces with the very stencil and layers that Deepwave inverts them with"
        " (default: a stencil of order 8, and layers three times as wide)",
    )
    add("--out", type=Path, help="keep the scene, its files and both results in this folder")
    return parser.parse_args()


class Survey:
    """Shots along the second row of the model, with a receiver in each of that row's cells."""

    def __init__(self, args: argparse.Namespace, width: int) -> None:
        self.args = args
        columns = ((np.arange(args.shots) + 0.5) * width / args.shots).astype(int)
        self.sources = np.array([[[1, x]] for x in columns])
        self.receivers = np.array([[[1, x] for x in range(width)]] * args.shots)
        wavelet = deepwave.wavelets.ricker(args.ricker, args.samples, args.dt, 1.5 / args.ricker)
        self.wavelet: Array = wavelet.numpy()

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.args.device)

    def traces(self, velocity: torch.Tensor, wavelet: Array, is_fine: bool = False) -> torch.Tensor:
        return deepwave.scalar(
            velocity,
            self.args.spacing,
            self.args.dt,
            source_amplitudes=self.tensor(wavelet).repeat(self.args.shots, 1, 1),
            source_locations=torch.tensor(self.sources, device=self.args.device),
            receiver_locations=torch.tensor(self.receivers, device=self.args.device),
            accuracy=8 if is_fine else 4,
            pml_width=3 * PML_WIDTH if is_fine else PML_WIDTH,
            pml_freq=min(self.args.bands),
            max_vel=BOUNDS[1],
        )[-1]


def fit_band(survey: Survey, observed: Array, start: Array, corner: float) -> Array:
    """Some steps of L-BFGS-B with Deepwave's gradients, on the loss that `wave` has."""
    args = survey.args
    sections = signal.butter(6, corner, fs=1 / args.dt, output="sos")
    wavelet = signal.sosfilt(sections, survey.wavelet)
    data = survey.tensor(signal.sosfilt(sections, observed))

    def misfit(point: Array) -> tuple[float, Array]:
        velocity = survey.tensor(point.reshape(start.shape)).requires_grad_()
        loss = (survey.traces(velocity, wavelet) - data).square().sum() / data.square().sum()
        loss.backward()
        velocity.grad[: args.water] = 0
        return loss.item(), velocity.grad.cpu().numpy().astype(np.float64).ravel()

    # Within bounds, L-BFGS-B first tries a step as long as the gradient.
    scale = FIRST_STEP / np.abs(misfit(start)[1]).max()
    found = optimize.minimize(
        lambda point: tuple(scale * part for part in misfit(point)),
        start.ravel(),
        method="L-BFGS-B",
        jac=True,
        bounds=optimize.Bounds(*BOUNDS),
        options={"maxiter": args.steps, "maxcor": 10, "ftol": 0, "gtol": 0},
    )
    return np.reshape(found.x, start.shape)


def invert_in_deepwave(survey: Survey, observed: Array, start: Array) -> tuple[Array, float]:
    """The model, and the seconds that its iterations took."""
    velocity, begun = start.astype(np.float64), time.perf_counter()
    for corner in survey.args.bands:
        velocity = fit_band(survey, observed, velocity, corner)
    return velocity, time.perf_counter() - begun


def invert_in_wave(survey: Survey, observed: Array, folder: Path) -> tuple[Array, float]:
    """The model, and the seconds that its iterations took."""
    args = survey.args
    for name in ("wavelet", "sources", "receivers"):
        np.save(folder / f"{name}.npy", getattr(survey, name))
    np.save(folder / "shots.npy", observed)
    # The first iteration of a band only measures where it starts.
    bands = [f"{{ high = {corner}, iterations = {args.steps + 1} }}" for corner in args.bands]
    scene = f"""
        [model]
        shape = {list(np.load(args.start).shape)}
        spacing = {args.spacing}
        bounds = {list(BOUNDS)}
        start = {{ file = '{args.start.resolve()}' }}
        truth = {{ file = '{args.truth.resolve()}' }}
        fixed = {{ above = {args.water * args.spacing} }}
        [boundaries]
        pml_width = {PML_WIDTH}
        [survey]
        wavelet = {{ file = "wavelet.npy" }}
        sources = {{ indices = "sources.npy" }}
        receivers = {{ indices = "receivers.npy" }}
        [data]
        dt = {args.dt}
        samples = {args.samples}
        file = "shots.npy"
        [inversion]
        bands = [{", ".join(bands)}]
        [training]
        optimiser = "l-bfgs"
        first_step = {FIRST_STEP}
    """
    (folder / "scene.toml").write_text(scene, encoding="utf-8")
    run = folder / "run"
    options = ["--device", args.device, "--out", str(run), "--overwrite"]
    subprocess.run([args.wave.resolve(), folder / "scene.toml", *options], check=True)
    history = np.genfromtxt(run / "history.csv", delimiter=",", names=True)
    return np.load(run / "weights.npz")["velocity"], float(history["seconds"].sum())


def main() -> None:
    args = arguments()
    truth, start = np.load(args.truth), np.load(args.start)
    survey = Survey(args, truth.shape[1])
    traces = survey.traces(survey.tensor(truth), survey.wavelet, is_fine=not args.same_grid)
    observed = traces.cpu().numpy()

    def report(name: str, model: Array, seconds: float) -> None:
        error = np.linalg.norm(model - truth) / np.linalg.norm(truth)
        print(f"{name:>8}: model error {100 * error:.3f}% after {seconds:.1f} s", flush=True)

    report("start", start, 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        report("wave", *invert_in_wave(survey, observed, folder))
        theirs, seconds = invert_in_deepwave(survey, observed, start)
        report("deepwave", theirs, seconds)
        np.save(folder / "deepwave.npy", theirs)


if __name__ == "__main__":
    main()
