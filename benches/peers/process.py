"""One program of a comparison, in a process of its own."""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from results import Result, milliseconds


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class GpuMemory:
    """What an NVIDIA GPU's driver says that a process holds, its context and its pools included."""

    def __init__(self, pid: int) -> None:
        self.pid, self.samples = pid, tempfile.TemporaryFile("w+")  # noqa: SIM115
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        command = ["nvidia-smi", *query, "--loop-ms=200"]
        self.sampler = subprocess.Popen(command, stdout=self.samples, text=True)

    def stop(self) -> None:
        self.sampler.terminate()
        self.sampler.wait()

    def peak_mb(self) -> float | None:
        self.stop()
        self.samples.seek(0)
        own = re.findall(rf"^{self.pid}, (\d+)$", self.samples.read(), re.MULTILINE)
        return max(map(float, own), default=None)


class Process:
    """A program that times one case. If it crashes or hangs, that is reported, and the comparison
    goes on."""

    def __init__(
        self,
        case: str,
        name: str,
        command: Sequence[str | Path],
        env: dict[str, str],
        timeout: float,
        watches_gpu: bool,
    ) -> None:
        self.case, self.name, self.timeout, self.timed_out = case, name, timeout, False
        # Peers cache compiled kernels under the home folder, which would hide their cold start.
        self.home = tempfile.TemporaryDirectory()
        self.log = Path(self.home.name) / "stderr"
        env = os.environ | env | {"HOME": self.home.name, "TMPDIR": self.home.name}
        with self.log.open("w") as log:
            pipe = subprocess.PIPE
            self.child = subprocess.Popen(
                command, env=env, stdin=pipe, stdout=pipe, stderr=log, text=True
            )
        self.gpu = GpuMemory(self.child.pid) if watches_gpu else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        if self.gpu:
            self.gpu.stop()
        self.home.cleanup()

    def stop(self) -> None:
        self.timed_out = True
        self.child.kill()

    @contextlib.contextmanager
    def time_limit(self) -> Iterator[None]:
        timer = threading.Timer(self.timeout, self.stop)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def wait_until_ready(self) -> None:
        """Waits for the first run of a peer that was started with `--wait`."""
        with self.time_limit():
            for line in self.child.stdout or []:
                if line == "ready\n":
                    return

    def result(self) -> Result | None:
        with self.time_limit():
            output, _ = self.child.communicate("\n")
        lines = [line for line in output.splitlines() if line.startswith("{")]
        if self.timed_out:
            note(f"{self.case}: {self.name} was stopped after {self.timeout:g} s")
            return None
        if self.child.returncode or not lines:
            failure = f"{self.case}: {self.name} failed with status {self.child.returncode}"
            note("\n  ".join([failure, *self.log.read_text().strip().splitlines()[-3:]]))
            return None
        peak_gpu_mb = self.gpu.peak_mb() if self.gpu else None
        line = json.loads(lines[-1]) | {"peer": self.name, "peak_gpu_mb": peak_gpu_mb}
        result = Result(**{field.name: line[field.name] for field in dataclasses.fields(Result)})
        note(f"{self.case}: {self.name} takes {milliseconds(result.seconds)} ms")
        return result
