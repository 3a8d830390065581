"""Optimisers, and a rollout as a plain function of an array."""

from typing import Any, Self

from ._native import Descent, Minimiser, MovingAsymptotes, Objective, Schedule

__all__ = ["Adam", "GradientDescent", "Minimiser", "MovingAsymptotes", "Objective", "Schedule"]


class GradientDescent(Descent):
    """Steps against the gradient, on the device. `clip` limits the gradient's norm."""

    def __new__(cls, parameters: Any, rate: float, *, clip: float | None = None) -> Self:
        return super().__new__(cls, parameters, rate, clip, None)


class Adam(Descent):
    """Adam, on the device. Its steps do not depend on the scale of the loss, so it needs no epsilon."""

    def __new__(
        cls,
        parameters: Any,
        rate: float,
        *,
        clip: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 0.0,
    ) -> Self:
        return super().__new__(cls, parameters, rate, clip, (betas, epsilon))
