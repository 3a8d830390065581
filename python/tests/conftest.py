import os

import pytest

import costate as cs


@pytest.fixture
def rt() -> cs.Runtime:
    """On the CPU, unless COSTATE_DEVICE names another device."""
    return cs.Runtime(os.environ.get("COSTATE_DEVICE", "cpu"))
