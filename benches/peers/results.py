"""What a comparison measured, and the figures that follow from it."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from suites import suite_of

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
    peak_gpu_mb: float | None = None

    @property
    def cold_start(self) -> float:
        return max(self.first_seconds - self.seconds, 0)

    @property
    def is_ours(self) -> bool:
        return self.peer.partition(":")[0] == OURS


def matches(row: Result, rows: list[Result]) -> bool | None:
    """Whether loss and gradient agree with the float64 reference or, in a case without one, with
    a peer's among the case's `rows`. None if there is neither."""
    if row.case in REFERENCE:
        return all(
            math.isclose(getattr(row, key), expected, rel_tol=TOLERANCE)
            for key, expected in REFERENCE[row.case].items()
        )
    twin = next((other for other in rows if not other.is_ours), None)
    if twin is None or twin is row:
        return None
    # The probe's terms cancel, so its error is held against the size of the gradient.
    probe_error = TOLERANCE * twin.grad_norm
    return (
        math.isclose(row.loss, twin.loss, rel_tol=TOLERANCE)
        and math.isclose(row.grad_norm, twin.grad_norm, rel_tol=TOLERANCE)
        and math.isclose(row.grad_probe, twin.grad_probe, rel_tol=TOLERANCE, abs_tol=probe_error)
    )


def by_case(results: list[Result]) -> dict[str, list[Result]]:
    """Each case's results, fastest first."""
    cases: dict[str, list[Result]] = {}
    for result in results:
        cases.setdefault(result.case, []).append(result)
    return {case: sorted(rows, key=lambda row: row.seconds) for case, rows in cases.items()}


def speedup(rows: list[Result], program: str = OURS) -> float | None:
    """The fastest peer's time over that of one of our programs, where one case's rows hold both."""
    ours = [row.seconds for row in rows if row.peer == program]
    theirs = [row.seconds for row in rows if not row.is_ours]
    return min(theirs) / ours[0] if ours and theirs else None


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{sum(seconds < limit for limit in (0.1, 0.01, 0.001))}f}"


def summary(results: list[Result]) -> list[str]:
    """The geometric mean of the speed-ups and the worst one, for each suite and for all."""
    cases, lines = by_case(results), []
    suites = list(dict.fromkeys(map(suite_of, cases)))
    for program in sorted({row.peer for row in results if row.is_ours}):
        ratios = {case: ratio for case, rows in cases.items() if (ratio := speedup(rows, program))}
        groups = {suite: [case for case in ratios if suite_of(case) == suite] for suite in suites}
        for name, group in (groups | {"all": list(ratios)} if len(suites) > 1 else groups).items():
            if group:
                mean = statistics.geometric_mean(ratios[case] for case in group)
                worst = min(group, key=ratios.__getitem__)
                slower = sum(ratios[case] < 1 for case in group)
                lines.append(
                    f"- {program}, {name}: geometric mean {mean:.3g}; slower in {slower} of"
                    f" {len(group)}; the worst is {worst} at {ratios[worst]:.3g}"
                )
    return ["", "Speed-up is the fastest peer's time over ours.", "", *lines] if lines else []


def table(results: list[Result]) -> str:
    """The results in Markdown, with their summary below."""
    on_gpu = ["peak GPU MB"] if any(row.peak_gpu_mb for row in results) else []
    cells = [["case", "program", "ms", "peak MB", *on_gpu, "cold start s", "reference", "speed-up"]]
    for case, rows in by_case(results).items():
        for row in rows:
            figures = [
                milliseconds(row.seconds),
                f"{row.peak_host_mb:,.0f}",
                *(f"{row.peak_gpu_mb:,.0f}" if row.peak_gpu_mb else "" for _ in on_gpu),
                f"{row.cold_start:.2f}",
            ]
            verdict = {True: "matches", False: "DIFFERS", None: ""}[matches(row, rows)]
            ratio = speedup(rows, row.peer) if row.is_ours else None
            cells.append([case, row.peer, *figures, verdict, f"{ratio:.3g}" if ratio else ""])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    aligns = "<<>>" + ">" * len(on_gpu) + "><>"
    lines = ["| " + " | ".join(map("{:{}{}}".format, row, aligns, widths)) + " |" for row in cells]
    return "\n".join(lines + summary(results))
