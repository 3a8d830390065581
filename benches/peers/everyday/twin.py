"""What the twins share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

# The arrays that a scan carries from step to step.
State = tuple[jax.Array, ...]


class Twin(NamedTuple):
    # The timed part, which gives a value and its derivative.
    run: Callable[[], tuple[Any, Any]]
    # Puts the derivative's axes in costate's order.
    arrange: Callable[[Any], Any] = lambda derivative: derivative


def steps(step: Callable[[Any], Any], state: Any, count: int) -> Any:
    return jax.lax.scan(lambda state, _: (step(state), None), state, length=count)[0]


def gradient(loss: Callable[..., jax.Array], *inputs: Any) -> Twin:
    """The loss, and its gradient by the first input."""
    compiled, on_device = jax.jit(jax.value_and_grad(loss)), jax.device_put(inputs)
    return Twin(lambda: compiled(*on_device))


def transposed(twin: Twin) -> Twin:
    """For a twin that holds vectors with their components along the first axis."""
    return twin._replace(arrange=lambda derivative: derivative.T)
