"""Trains a `torch.nn` policy to swing a pole up on a cart, by the gradient of its rewards."""

import sys

import matplotlib.pyplot as plt
import torch
from torch import Tensor

import costate as cs
from costate.environment import Environment, State

CART = """
<mujoco>
  <option timestep="0.02"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <body name="cart">
      <joint name="slide" type="slide" axis="1 0 0" damping="0.1"/>
      <geom type="box" size="0.12 0.05 0.06" mass="1"/>
      <body name="pole">
        <joint axis="0 1 0" damping="0.005"/>
        <geom type="capsule" fromto="0 0 0 0 0 -1" size="0.025" mass="0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="slide" gear="15"/></actuator>
</mujoco>
"""
STEPS, ITERATIONS = 50, 250


def observe(state: State) -> Tensor:
    x, angle = state["qpos"].T
    return torch.column_stack([x, angle.sin(), angle.cos(), 0.3 * state["qvel"]])


def reward(state: State, actions: Tensor) -> Tensor:
    x, angle = state["qpos"].T
    motion = state["qvel"].square().sum(dim=1)
    return -angle.cos() - 0.1 * x**2 - 0.02 * motion - 0.01 * actions[:, 0] ** 2


worlds = cs.robots.Worlds(cs.Runtime("cpu"), cs.robots.Model.parse(CART), 32)
env = Environment(worlds, reward, observe=observe, frame_skip=3, reset_noise=0.1)

torch.manual_seed(0)
torch.set_num_threads(1)
layers = torch.nn.Linear(5, 64), torch.nn.ELU(), torch.nn.Linear(64, 1), torch.nn.Tanh()
policy = torch.nn.Sequential(*layers)
optimiser = torch.optim.Adam(policy.parameters(), 0.01, betas=(0.7, 0.95))
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, ITERATIONS)

history = []
for iteration in range(ITERATIONS):
    observations = env.reset(seed=iteration)[0]
    rewards, poses = [], []
    for _ in range(STEPS):
        observations, earned = env.step(policy(observations))[:2]
        rewards.append(earned)
        poses.append(env.state["qpos"][0].detach())
    mean = torch.stack(rewards).mean()
    optimiser.zero_grad()
    (-mean).backward()
    torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
    optimiser.step()
    schedule.step()
    history.append(mean.item())
print(f"mean reward {history[0]:.2f} -> {history[-1]:.2f}; the last step earns {earned.mean():.2f}")

if picture := sys.argv[1:]:
    _, (curve, scene) = plt.subplots(1, 2, figsize=(6, 2.6), layout="constrained")
    curve.plot(history)
    curve.set(xlabel="iteration", ylabel="mean reward")
    for step, (x, angle) in enumerate(poses):
        colour = plt.cm.viridis(step / STEPS)
        scene.plot([x, x - angle.sin()], [0, -angle.cos()], color=colour, marker="o", markevery=[1])
    scene.set(aspect="equal", xlabel="m", title="the last episode, from dark to light")
    scene.title.set_size(9)
    plt.savefig(picture[0])
