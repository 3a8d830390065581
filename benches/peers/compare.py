"""Time costate and its peers one after another on this machine, and print a table.

python compare.py                                   # the five ordinary cases, every peer
python compare.py cloth wave --peers warp jax --svg chart.svg
python compare.py mpm3d-large --device cuda
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from chart import chart
from results import OURS, REFERENCE, Result, table

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
ORDINARY = ["mpm2d", "mpm3d", "cloth", "robot", "wave"]
CARGO_BENCH = ["cargo", "bench", "--bench", "workloads"]


@dataclasses.dataclass(frozen=True)
class Peer:
    variants: list[str]
    # The package to install for each device that the peer runs on.
    packages: dict[str, str]
    cases: list[str]

    def runs(self, case: str, device: str) -> bool:
        return device in self.packages and case.partition("-")[0] in self.cases


PEERS = {
    "warp": Peer(["warp:graph"], {"cpu": "warp-lang", "cuda": "warp-lang"}, ORDINARY),
    "jax": Peer(["jax:store", "jax:recompute"], {"cpu": "jax", "cuda": "jax[cuda12]"}, ORDINARY),
    "drjit": Peer(["drjit"], {"cpu": "drjit", "cuda": "drjit"}, ["mpm2d", "mpm3d", "cloth"]),
    "taichi": Peer(["taichi"], dict.fromkeys(["cpu", "cuda", "vulkan"], "taichi"), ORDINARY),
}
VARIANTS = {variant: peer for peer in PEERS.values() for variant in peer.variants}


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def install(packages: set[str]) -> Path:
    """The Python of an environment under target/ that holds these packages."""
    folder = ROOT / "target" / "peers"
    python = folder / "bin" / "python"
    note(f"installing {', '.join(sorted(packages))} in {folder}")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [str(python), "-m", "pip", "install", "--quiet"]
    subprocess.run(
        [*pip, "--constraint", HERE / "requirements.txt", "numpy", *packages], check=True
    )
    return python


def measure(name: str, command: list[str], env: dict[str, str], timeout: float) -> Result | None:
    """Runs one program. A peer that crashes or hangs is reported, and the comparison goes on."""
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | env, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        note(f"  stopped after {timeout:g} s")
        return None
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or not lines:
        last_words = done.stderr.strip().splitlines()[-3:]
        note("\n  ".join([f"  failed with status {done.returncode}", *last_words]))
        return None
    line = json.loads(lines[-1]) | {"peer": name}
    return Result(**{field.name: line[field.name] for field in dataclasses.fields(Result)})


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", default=ORDINARY, metavar="CASE", help=", ".join(REFERENCE))
    add("--peers", nargs="*", default=list(PEERS), choices=PEERS | VARIANTS)
    add("--device", default="cpu", choices=["cpu", "cuda", "vulkan"])
    add("--runs", type=int, default=5, help="timed runs after the first (default: 5)")
    add("--timeout", type=float, default=900, help="seconds for each program (default: 900)")
    add("--python", type=Path, help="a Python that has the peers (default: install them)")
    add("--json", type=Path, help="write the results here")
    add("--svg", type=Path, help="write a bar chart here")
    args = parser.parse_args()
    for case in args.cases:
        if case not in REFERENCE:
            parser.error(f"no case is called {case}; choose from {', '.join(REFERENCE)}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    for path in (args.json, args.svg):
        if path and not path.parent.is_dir():
            parser.error(f"the folder {path.parent} does not exist")
    return args


def main() -> int:
    args = arguments()
    chosen = [v for v in VARIANTS if v in args.peers or v.partition(":")[0] in args.peers]
    jobs = {case: [v for v in chosen if VARIANTS[v].runs(case, args.device)] for case in args.cases}
    packages = {VARIANTS[v].packages[args.device] for variants in jobs.values() for v in variants}
    python = args.python.absolute() if args.python else install(packages)
    if subprocess.run([*CARGO_BENCH, "--no-run"], cwd=ROOT).returncode:
        return 1

    measured: list[Result | None] = []
    for case, variants in jobs.items():
        options = [case, "--device", args.device, "--runs", str(args.runs)]
        note(f"{case}: {OURS}")
        measured.append(measure(OURS, [*CARGO_BENCH, "--", *options], {}, args.timeout))
        for variant in variants:
            note(f"{case}: {variant}")
            command = [str(python), str(HERE / "bench.py"), variant, *options]
            # Peers cache compiled kernels under the home folder, which would hide their cold start.
            with tempfile.TemporaryDirectory() as empty:
                env = {"HOME": empty, "TMPDIR": empty}
                measured.append(measure(variant, command, env, args.timeout))

    results = [result for result in measured if result]
    print(table(results))
    if args.json:
        args.json.write_text(json.dumps(list(map(dataclasses.asdict, results)), indent=1) + "\n")
    if args.svg:
        title = f"Loss and gradient on {args.device.upper()}: shorter is faster"
        args.svg.write_text(chart(results, title), encoding="utf-8")
    right = sum(result.peer == OURS and result.matches for result in results)
    return 0 if right == len(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
