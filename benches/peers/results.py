"""What a comparison measured, and the figures that follow from it."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

OURS = "costate"
REFERENCE = json.loads((Path(__file__).parent.parent / "reference.json").read_text())
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Result:
    """One program's line of output for one case."""

    peer: str
    case: str
    device: str
    seconds: float
    first_seconds: float
    peak_host_mb: float
    loss: float
    grad_norm: float
    grad_probe: float

    @property
    def cold_start(self) -> float:
        return max(self.first_seconds - self.seconds, 0)

    @property
    def matches(self) -> bool:
        """Whether loss and gradient agree with the float64 reference."""
        return all(
            math.isclose(getattr(self, key), expected, rel_tol=TOLERANCE)
            for key, expected in REFERENCE[self.case].items()
        )


def by_case(results: list[Result]) -> dict[str, list[Result]]:
    """Each case's results, fastest first."""
    cases: dict[str, list[Result]] = {}
    for result in results:
        cases.setdefault(result.case, []).append(result)
    return {case: sorted(rows, key=lambda row: row.seconds) for case, rows in cases.items()}


def speedup(rows: list[Result]) -> float | None:
    """The fastest peer's time over ours, where one case's rows hold both."""
    ours = [row.seconds for row in rows if row.peer == OURS]
    theirs = [row.seconds for row in rows if row.peer != OURS]
    return min(theirs) / ours[0] if ours and theirs else None


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def table(results: list[Result]) -> str:
    """The results in Markdown, with the geometric mean of the speed-ups below."""
    cells = [["case", "program", "ms", "peak MB", "cold start s", "reference", "speed-up"]]
    speedups = []
    for case, rows in by_case(results).items():
        ratio = speedup(rows)
        speedups += [ratio] if ratio else []
        for row in rows:
            figures = [
                milliseconds(row.seconds),
                f"{row.peak_host_mb:,.0f}",
                f"{row.cold_start:.2f}",
            ]
            verdict = "matches" if row.matches else "DIFFERS"
            lead = f"{ratio:.2f}" if ratio and row.peer == OURS else ""
            cells.append([case, row.peer, *figures, verdict, lead])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    aligns = "<<>>><>"
    lines = ["| " + " | ".join(map("{:{}{}}".format, row, aligns, widths)) + " |" for row in cells]
    if speedups:
        mean = statistics.geometric_mean(speedups)
        lines += ["", f"Speed-up is the fastest peer's time over ours. Geometric mean: {mean:.2f}"]
    return "\n".join(lines)
