"""Time one peer on one benchmark case and print one JSON line.

python bench.py taichi mpm2d
python bench.py warp:graph cloth-large --device cuda
python bench.py jax:f64 wave-tiny          # the reference values
"""

import argparse
import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

from cases import CASES, noise


def timed(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def peak_host_mb() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 2**20


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "peer", help="taichi, drjit, warp:graph, warp:eager, jax:store, jax:recompute or jax:f64"
    )
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--steps", type=int, help="in place of the case's own")
    args = parser.parse_args()

    name, _, variant = args.peer.partition(":")
    build, case = importlib.import_module(f"with_{name}").build, CASES[args.case]()
    case.steps = args.steps or case.steps
    start = time.perf_counter()
    run, result = build(case, args.device, variant)
    run()
    first = time.perf_counter() - start
    seconds = [timed(run) for _ in range(args.runs)]
    loss, gradient = result()
    gradient = np.asarray(gradient, dtype=np.float64).ravel()
    print(
        json.dumps(
            {
                "peer": args.peer,
                "case": args.case,
                "device": args.device,
                "seconds": statistics.median(seconds) if seconds else None,
                "first_seconds": first,
                "peak_host_mb": peak_host_mb(),
                "loss": loss,
                "grad_norm": float(np.linalg.norm(gradient)),
                "grad_probe": float(gradient @ noise(gradient.size, start=700)),
            }
        )
    )


if __name__ == "__main__":
    main()
