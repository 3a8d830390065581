from typing import Any

import numpy as np
import pytest
import torch

import costate as cs
from costate.environment import Environment
from costate.robots import Model, Worlds

BALL = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body name="ball" pos="0 0 0.12">
      <joint name="up" type="slide"/>
      <geom size="0.1" mass="2"/>
    </body>
  </worldbody>
  <actuator><motor joint="up"/></actuator>
</mujoco>
"""


def test_a_mass_has_a_gradient(rt: cs.Runtime) -> None:
    model = Model.parse(BALL)
    worlds = Worlds(rt, model, 2, cs.f64, varying=["body_mass"])
    worlds.ctrl.write([[40], [80]])
    with rt.record(worlds.body_mass) as tape:
        worlds.step(10)
    assert model.bodies == ["world", "ball"]
    np.testing.assert_allclose(worlds.qvel.read()[:, 0], [2 - 0.981, 4 - 0.981])
    slopes = tape.vjp({worlds.qvel: [[1], [1]]})[worlds.body_mass]
    np.testing.assert_allclose(slopes[:, 1], [-1, -2])


def test_an_environment_has_gradients_through_contact_and_resets(rt: cs.Runtime) -> None:
    worlds = Worlds(rt, Model.parse(BALL), 2, cs.f64)
    env = Environment(
        worlds,
        lambda state, actions: state["xpos"][:, 1, 2],
        readings=("xpos",),
        frame_skip=4,
        max_episode_steps=5,
    )

    def total_reward(actions: Any) -> Any:
        env.reset(seed=0)
        return sum(env.step(actions)[1] for _ in range(6))

    actions = env.reset()[0].new_tensor([[1.0], [5.0]]).requires_grad_()
    assert torch.autograd.gradcheck(total_reward, actions, nondet_tol=1e-10)
    env.reset()
    for _ in range(5):
        observations, _, _, truncated, info = env.step(actions)
    assert truncated.all() and not observations.any() and (info["final_obs"][:, 0] < -0.019).all()


def test_a_bad_model_names_its_line() -> None:
    with pytest.raises(cs.FileError, match="6"):
        Model.parse(BALL.replace('pos="0 0 0.12"', 'pos="up"'))
