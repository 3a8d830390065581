import os
import signal
from collections.abc import Iterator

import jax
import pytest

import costate as cs

# JAX would take most of a card's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A shell starts its background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rt() -> cs.Runtime:
    """On the CPU, unless COSTATE_DEVICE names another device."""
    return cs.Runtime(os.environ.get("COSTATE_DEVICE", "cpu"))


@pytest.fixture
def double_precision() -> Iterator[None]:
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)
