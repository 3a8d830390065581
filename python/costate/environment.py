"""A batch of robots as a differentiable environment for PyTorch, in the style of Gymnasium."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .robots import Sensors, Worlds
from .torch import function

__all__ = ["Environment", "State"]

State = Mapping[str, Tensor]
"""`qpos`, `qvel`, `act`, `time` and the chosen readings, each with a row for each world."""

_CARRIED = "qpos", "qvel", "act", "time", "qacc_warmstart"
_POSES = {"xpos", "xquat", "xipos", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"}


def _positions_and_velocities(state: State) -> Tensor:
    return torch.cat([state["qpos"], state["qvel"]], dim=1)


class Environment:
    """As Gymnasium's vector environments, but observations and rewards are tensors with gradients.

    `reward(state, actions)`, `observe(state)` and `terminated(state)` are PyTorch code. `readings`
    names fields of `Sensors` to add to the state. An episode starts where the worlds are now, moved
    by up to `reset_noise` in each position and velocity. A world whose episode ends starts the next
    in the same step, and `info["final_obs"]` has the observations from before that.
    """

    def __init__(
        self,
        worlds: Worlds,
        reward: Callable[[State, Tensor], Tensor],
        *,
        observe: Callable[[State], Tensor] = _positions_and_velocities,
        terminated: Callable[[State], Tensor] | None = None,
        readings: tuple[str, ...] = (),
        frame_skip: int = 1,
        max_episode_steps: int = 1000,
        reset_noise: float = 0.0,
    ) -> None:
        self.worlds, self.num_envs, self.dt = (
            worlds,
            len(worlds),
            frame_skip * worlds.model.timestep,
        )
        self.reward, self.observe, self.terminated = reward, observe, terminated
        self.max_episode_steps, self.reset_noise = max_episode_steps, reset_noise
        sensors = Sensors(worlds) if readings else None
        carried = [getattr(worlds, name) for name in _CARRIED]

        def advance(steps: int = frame_skip) -> None:
            worlds.step(steps)
            if sensors:
                sensors.update_poses() if _POSES.issuperset(readings) else sensors.update()

        self._start = {field.name: torch.from_dlpack(field) for field in carried}
        # An empty field, such as `act` without activations, takes no part.
        self._moving = [name for name, values in self._start.items() if values.numel()]
        inputs = [getattr(worlds, name) for name in self._moving]
        outputs = inputs + [getattr(sensors, name) for name in readings]
        self._advance = function(advance, [*inputs, worlds.ctrl], outputs)
        self._readings = readings
        self._no_actions = torch.from_dlpack(worlds.ctrl).zero_()
        self.generator = torch.Generator(self._no_actions.device)
        self.reset()

    def _advanced(self, state: State, actions: Tensor, **keywords: int) -> dict[str, Tensor]:
        # The solver's first guess affects only the last digits, so it gets no gradient.
        inputs = [state[k].detach() if k == "qacc_warmstart" else state[k] for k in self._moving]
        results = self._advance(*inputs, actions, **keywords)
        return {**state, **dict(zip([*self._moving, *self._readings], results, strict=True))}

    def _fresh(self) -> dict[str, Tensor]:
        state = dict(self._start)
        for name in "qpos", "qvel":
            noise = torch.empty_like(state[name]).uniform_(-1, 1, generator=self.generator)
            state[name] = state[name] + self.reset_noise * noise
        return self._advanced(state, self._no_actions, steps=0) if self._readings else state

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """Starts an episode in each world, and gives the observations."""
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state = self._fresh()
        self.steps = torch.zeros(self.num_envs, dtype=torch.int64, device=self._no_actions.device)
        return self.observe(self.state), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        """Gives the observations, the rewards, which worlds terminated, and which were truncated."""
        self.state, self.steps = self._advanced(self.state, actions), self.steps + 1
        rewards, observations = self.reward(self.state, actions), self.observe(self.state)
        truncated = self.steps >= self.max_episode_steps
        terminated = self.terminated(self.state) if self.terminated else torch.zeros_like(truncated)
        info = {"final_obs": observations}
        if (ended := terminated | truncated).any():
            for name, new in self._fresh().items():
                rows = ended.reshape(-1, *[1] * (new.ndim - 1))
                self.state[name] = torch.where(rows, new, self.state[name])
            self.steps, observations = torch.where(ended, 0, self.steps), self.observe(self.state)
        return observations, rewards, terminated, truncated, info

    def detach(self) -> Tensor:
        """Cuts the gradient at the present state, as after each update, and gives the observations."""
        self.state = {name: values.detach() for name, values in self.state.items()}
        return self.observe(self.state)

    @property
    def single_action_space(self) -> Any:
        """The range of one world's controls. Only the two spaces need Gymnasium."""
        from gymnasium.spaces import Box

        dtype: Any = self.worlds.ctrl.dtype.numpy
        low, high = np.array(self.worlds.model.ctrlrange, dtype).reshape(-1, 2).T
        return Box(low, high, dtype=dtype)

    @property
    def single_observation_space(self) -> Any:
        """The shape of one world's observation."""
        from gymnasium.spaces import Box

        dtype: Any = self.worlds.qpos.dtype.numpy
        return Box(-np.inf, np.inf, tuple(self.observe(self.state).shape[1:]), dtype)

    def __repr__(self) -> str:
        return f"<Environment of {self.worlds!r}>"
