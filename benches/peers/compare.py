"""Time costate and its peers one after another on this machine, and print a table.

python compare.py                                   # every suite, every peer
python compare.py cloth wave --peers warp jax --svg chart.svg
python compare.py everyday --device cuda --also vulkan
python compare.py nbody mlp:512 --binary ./workloads --python python3      # builds and installs nothing
"""

import argparse
import contextlib
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from chart import chart
from process import Process, note
from results import OURS, REFERENCE, Result, by_case, matches, table
from suites import PROGRAMS, SIMULATIONS, SUITES, SURVEYS, TWINS, expand, suite_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
DEVICES = ["cpu", "cuda", "vulkan"]


@dataclasses.dataclass(frozen=True)
class Peer:
    # The package to install for each device that the peer runs on.
    packages: dict[str, str]
    cases: list[str]

    def runs(self, case: str, device: str) -> bool:
        name = case.partition(":")[0].removesuffix("-large").removesuffix("-tiny")
        return device in self.packages and name in self.cases


JAX = {"cpu": "jax", "cuda": "jax[cuda12]"}
VARIANTS = {
    "warp:graph": Peer({"cpu": "warp-lang", "cuda": "warp-lang"}, SIMULATIONS),
    "jax:store": Peer(JAX, SIMULATIONS),
    "jax:recompute": Peer(JAX, SIMULATIONS),
    "jax:plain": Peer(JAX, TWINS),
    "drjit": Peer({"cpu": "drjit", "cuda": "drjit"}, ["mpm2d", "mpm3d", "cloth"]),
    "deepwave": Peer({"cpu": "deepwave", "cuda": "deepwave"}, SURVEYS),
    "taichi": Peer(dict.fromkeys(DEVICES, "taichi"), SIMULATIONS),
}
PEERS = sorted({variant.partition(":")[0] for variant in VARIANTS})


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


def build() -> Path:
    """The program that runs costate's side of the cases."""
    command = ["cargo", "bench", "--bench", "workloads", "--no-run"]
    command += ["--message-format", "json-render-diagnostics"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    artefacts = [
        line for line in map(json.loads, done.stdout.splitlines()) if line.get("executable")
    ]
    return next(Path(a["executable"]) for a in artefacts if a["target"]["name"] == "workloads")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    suites = ["simulations", *SUITES]
    choices = (
        f"a suite ({', '.join(suites)}), a simulation ({', '.join(REFERENCE)}),"
        f" or a program, alone or as NAME:SIZE ({', '.join(PROGRAMS)})"
    )
    add = parser.add_argument
    add("cases", nargs="*", default=suites, metavar="CASE", help=choices)
    add("--peers", nargs="*", default=PEERS, choices=sorted({*PEERS, *VARIANTS}))
    add("--device", default="cpu", choices=DEVICES)
    add("--also", nargs="*", default=[], metavar="DEVICE", help="time costate on these too")
    add("--runs", type=int, default=15, help="the most timed runs after the first (default: 15)")
    add("--seconds", type=float, default=2, help="after which no timed run starts (default: 2)")
    add("--timeout", type=float, default=900, help="seconds for each program (default: 900)")
    add(
        "--overlap",
        type=int,
        default=1,
        metavar="N",
        help="let N peers compile at once, which spoils their cold starts; they are timed in turn",
    )
    add("--python", help="a Python that has the peers (default: install them)")
    add("--binary", type=Path, help="the benchmark `workloads`, already built (default: build it)")
    add("--json", type=Path, help="write the results here")
    add("--svg", type=Path, help="write a bar chart here")
    args = parser.parse_args()
    args.cases = [case for word in args.cases for case in expand(word, args.device)]
    for case in args.cases:
        name, _, size = case.partition(":")
        if case not in REFERENCE and not (name in PROGRAMS and size.isdecimal()):
            parser.error(f"no case is called {case}; choose {choices}")
    if not args.cases:
        parser.error("these programs have no usual size on this device; give one, as NAME:SIZE")
    if min(args.runs, args.overlap) < 1 or args.seconds < 0:
        parser.error("--runs and --overlap must be at least 1, and --seconds at least 0")
    for path in (args.json, args.svg):
        if path and not path.parent.is_dir():
            parser.error(f"the folder {path.parent} does not exist")
    return args


def options(case: str, device: str, args: argparse.Namespace) -> list[str]:
    return [case, "--device", device, "--runs", str(args.runs), "--seconds", str(args.seconds)]


def watches_gpu(case: str, device: str) -> bool:
    """Only for the surveys, which are large enough that the driver's own memory hides nothing."""
    return device == "cuda" and suite_of(case) == "surveys"


def time_peers(jobs: list[tuple[str, str]], args: argparse.Namespace) -> list[Result | None]:
    """Starts the peers of these cases together, and times each while the others are idle."""
    # JAX would take most of a GPU's memory at its start, and leave none for the others.
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if len(jobs) > 1 else {}
    with contextlib.ExitStack() as stack:
        processes = []
        for case, variant in jobs:
            command = [args.python, HERE / "bench.py", variant, *options(case, args.device, args)]
            watch = watches_gpu(case, args.device)
            process = Process(case, variant, [*command, "--wait"], env, args.timeout, watch)
            processes.append(stack.enter_context(process))
        for process in processes:
            process.wait_until_ready()
        return [process.result() for process in processes]


def time_ours(case: str, device: str, args: argparse.Namespace) -> Result | None:
    name = OURS if device == args.device else f"{OURS}:{device}"
    command = [args.binary, *options(case, device, args)]
    with Process(case, name, command, {}, args.timeout, watches_gpu(case, device)) as ours:
        return ours.result()


def main() -> int:
    args = arguments()
    chosen = [v for v in VARIANTS if v in args.peers or v.partition(":")[0] in args.peers]
    jobs = [(case, v) for case in args.cases for v in chosen if VARIANTS[v].runs(case, args.device)]
    packages = {VARIANTS[variant].packages[args.device] for _, variant in jobs}
    args.python = args.python or (install(packages) if jobs else None)
    args.binary = (args.binary or build()).absolute()

    results: list[Result] = []
    is_complete = True
    for start in range(0, len(args.cases), args.overlap):
        cases = args.cases[start : start + args.overlap]
        ours = [time_ours(c, device, args) for c in cases for device in [args.device, *args.also]]
        is_complete &= all(ours)
        results += filter(None, ours)
        theirs = [job for job in jobs if job[0] in cases]
        for first in range(0, len(theirs), args.overlap):
            results += filter(None, time_peers(theirs[first : first + args.overlap], args))
        # A comparison that is cut short keeps what it has measured.
        if args.json:
            rows = list(map(dataclasses.asdict, results))
            args.json.write_text(json.dumps(rows, indent=1) + "\n")

    print(table(results))
    if args.svg:
        title = f"Loss and gradient on {args.device.upper()}: shorter is faster"
        args.svg.write_text(chart(results, title), encoding="utf-8")
    rows_of = by_case(results)
    differs = any(row.is_ours and matches(row, rows_of[row.case]) is False for row in results)
    return 0 if is_complete and not differs else 1


if __name__ == "__main__":
    sys.exit(main())
