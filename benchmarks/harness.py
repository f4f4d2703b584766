"""Running whole commands under measurement, and printing figures beside their targets."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trfkit._native.core import usable_widths

# A child's peak memory starts from its parent's, so a bare interpreter stands between the two.
_LAUNCHER = """
import os, sys
pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(pid, 0)
with open(sys.argv[1], "w") as file:
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    """One whole command: start-up, reading and writing included."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    stdout: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


def corpus(name: str) -> Path:
    if "TRFKIT_CORPORA" not in os.environ:
        sys.exit("Set TRFKIT_CORPORA to the folder of corpora; see docs/benchmarks.md.")
    return Path(os.environ["TRFKIT_CORPORA"], name)


def measure(*command: object, output: Path | None = None) -> Run:
    """Run a command. Its standard output goes to `output` if given, otherwise into the result."""
    with tempfile.TemporaryDirectory() as folder:
        usage, captured = Path(folder, "usage"), Path(folder, "stdout")
        launch = [sys.executable, "-S", "-c", _LAUNCHER, usage, *map(str, command)]
        with open(output or captured, "wb") as stdout:
            start = time.perf_counter()
            subprocess.run(launch, stdout=stdout, check=True)
            seconds = time.perf_counter() - start
        cpu_seconds, peak_mib = map(float, usage.read_text().split())
        return Run(seconds, cpu_seconds, peak_mib, "" if output else captured.read_text())


def trfkit(*arguments: object, output: Path | None = None) -> Run:
    return measure(sys.executable, "-m", "trfkit", *arguments, output=output)


def heading(title: str) -> None:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    machine = f"{processor}, {os.cpu_count()} cores, {usable_widths()[-1]}"
    print(f"# {title} ({machine}, load {os.getloadavg()[0]:.1f})", flush=True)


def figure(
    name: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print a figure and, where it has a target, whether it meets it."""
    verdicts = []
    if at_least is not None:
        verdicts.append(f"at least {at_least:g}: {'met' if value >= at_least else 'MISSED'}")
    if at_most is not None:
        verdicts.append(f"at most {at_most:g}: {'met' if value <= at_most else 'MISSED'}")
    print(f"{name:<64}{value:>14.8g}  {'; '.join(verdicts)}".rstrip(), flush=True)
