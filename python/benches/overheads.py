"""Times what Python adds to a launch, and to a differentiable call from PyTorch, on tiny fields."""

import sys
import timeit
from collections.abc import Callable
from typing import Any

import torch

import costate as cs
from costate.torch import function

device = sys.argv[1] if sys.argv[1:] else "cpu"
rt = cs.Runtime(device)
x, push = rt.field("x", 16), rt.field("push", 16)


@rt.kernel
def advance() -> None:
    for i in x:
        x[i] += 0.1 * cs.sin(x[i]) * push[i]


def report(name: str, work: Callable[[], Any], repeats: int = 1) -> None:
    work()
    seconds = sorted(timeit.repeat(work, number=10, repeat=11))[5]
    print(f"{name:32}{1e5 * seconds / repeats:8.2f} µs")


def launches() -> None:
    for _ in range(1000):
        advance()
    rt.synchronise()


def recorded_launches() -> None:
    with rt.record():
        launches()


def steps(step: Callable[..., Any]) -> Any:
    state = start
    for _ in range(20):
        state = step(state, start)
    return state


start = torch.ones(16, device=device, requires_grad=True)
report("launch", launches, 1000)
report("launch in a recording", recorded_launches, 1000)
for name, step in ("costate", function(advance, [x, push], x)), ("torch.mul", torch.mul):
    report(f"{name}, forward", lambda step=step: steps(step), 20)  # type: ignore[misc]
    report(f"{name}, forward and backward", lambda step=step: steps(step).sum().backward(), 20)  # type: ignore[misc]
