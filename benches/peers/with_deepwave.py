"""The twins of the surveys in benches/workloads/cases/everyday, in Deepwave."""

import math

import deepwave
import torch

from cases import Array, Case, Program, uniform

SPACING, DT, FREQUENCY, PML_WIDTH = 10.0, 1e-3, 15.0, 20
# Deepwave derives its layers' damping from a velocity. This one gives ours, 110 / s at the far side.
PML_VELOCITY = 110 * 2 * PML_WIDTH * SPACING / (3 * math.log(1000))


def build(case: Case, device: str, variant: str) -> Program:
    n = case.size
    shots, model, steps = (n, (600, 250), 1000) if case.kind == "survey2d" else (1, (n, n, n), 400)
    speed = torch.tensor(uniform(model, 1, 1900, 2100), device=device, requires_grad=True)
    # Sources and receivers lie along the first axis of the model, two cells below its top.
    rest = [side // 2 for side in model[1:-1]] + [2]
    gap = model[0] // (shots + 1)
    sources = torch.tensor([[[(shot + 1) * gap, *rest]] for shot in range(shots)], device=device)
    receivers = torch.tensor([[[k, *rest] for k in range(model[0])]] * shots, device=device)
    wavelet = deepwave.wavelets.ricker(FREQUENCY, steps, DT, 1.5 / FREQUENCY)
    amplitudes = wavelet.repeat(shots, 1, 1).to(device)
    losses = [0.0]

    def run() -> None:
        speed.grad = None
        traces = deepwave.scalar(
            speed,
            SPACING,
            DT,
            source_amplitudes=amplitudes,
            source_locations=sources,
            receiver_locations=receivers,
            accuracy=4,
            pml_width=PML_WIDTH,
            pml_freq=0.0,
            max_vel=PML_VELOCITY,
        )[-1]
        loss = (traces**2).sum()
        loss.backward()
        # Reading the loss waits for the backward pass too, which is on the same stream.
        losses[0] = loss.item()

    def result() -> tuple[float, Array]:
        return losses[0], speed.grad.cpu().numpy()

    return run, result
