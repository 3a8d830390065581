import json
from pathlib import Path

import numpy as np
import pytest
from cases import case_named, noise
from with_costate import build

import costate as cs

REFERENCE = json.loads((Path(__file__).parents[2] / "benches/reference.json").read_text())


@pytest.mark.parametrize("name", ["mpm2d", "mpm3d", "cloth", "robot", "wave"])
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-3), ("f64", 1e-9)])
def test_a_workload_matches_its_reference(
    rt: cs.Runtime, name: str, precision: str, tolerance: float
) -> None:
    run, result = build(case_named(f"{name}-tiny"), rt.device, precision)
    run()
    loss, gradient = result()
    found = np.array([loss, np.linalg.norm(gradient), gradient @ noise(gradient.size, start=700)])
    wanted = [REFERENCE[f"{name}-tiny"][key] for key in ("loss", "grad_norm", "grad_probe")]
    np.testing.assert_allclose(found, wanted, rtol=tolerance)
