"""Time one peer on one benchmark case and print one JSON line.

python bench.py taichi mpm2d
python bench.py warp:graph cloth-large --device cuda
python bench.py jax:plain nbody:1024
python bench.py deepwave survey2d:2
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

from cases import CASES, case_named, noise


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
        "peer",
        help="costate, taichi, drjit, deepwave, warp:graph, warp:eager,"
        " jax:store, jax:recompute, jax:f64 or jax:plain",
    )
    parser.add_argument(
        "case", help=f"NAME:SIZE for jax:plain and deepwave, or one of {', '.join(CASES)}"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--runs", type=int, default=15, help="the most timed runs")
    parser.add_argument("--seconds", type=float, default=2, help="after which no run starts")
    parser.add_argument(
        "--wait", action="store_true", help="after the first run, say `ready` and read a line"
    )
    parser.add_argument("--steps", type=int, help="in place of the case's own")
    args = parser.parse_args()

    name, _, variant = args.peer.partition(":")
    build, case = importlib.import_module(f"with_{name}").build, case_named(args.case)
    case.steps = args.steps or case.steps
    start = time.perf_counter()
    run, result = build(case, args.device, variant)
    run()
    first = time.perf_counter() - start
    if args.wait:
        print("ready", flush=True)
        sys.stdin.readline()
    seconds: list[float] = []
    while len(seconds) < args.runs and sum(seconds) <= args.seconds:
        seconds.append(timed(run))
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
