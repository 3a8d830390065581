"""Robots from MJCF and URDF files, with MuJoCo's physics and gradients through contact.

`costate.environment` makes a batch of them an environment for PyTorch.
"""

from ._native import Model, Sensors, Worlds

__all__ = ["Model", "Sensors", "Worlds"]
