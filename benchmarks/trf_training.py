"""Training the default TRF on the Penn Treebank with two threads, beside another version of trfkit.

The two take turns, and each figure is the least of its runs.
"""

import argparse
import lzma
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.trf_models import ptb


def main(other: str, turns: int) -> None:
    harness.heading("Training the default TRF: this version over the other")
    commands = {"ours": [sys.executable], "theirs": ["env", "-u", "PYTHONPATH", other]}
    runs: dict[str, list[harness.Run]] = {version: [] for version in commands}
    with tempfile.TemporaryDirectory() as folder:
        for part in ("train", "valid"):
            Path(folder, part).write_bytes(lzma.decompress(ptb(part).read_bytes()))
        here = Path.cwd()
        os.chdir(folder)  # Or the other version would import this one.
        for version in [*commands] * turns:
            arguments = f"-m trfkit lm train train --valid valid -o {version} --threads 2 --quiet"
            runs[version].append(harness.measure(*commands[version], *arguments.split()))
        os.chdir(here)
    targets = ("seconds", "s", 0.4), ("cpu_seconds", "CPU s", None), ("peak_mib", "MiB", 1)
    for what, unit, most in targets:
        ours, theirs = (min(getattr(run, what) for run in runs[x]) for x in commands)
        title = f"{ours:.1f} against {theirs:.1f} {unit}, times"
        harness.figure(title, ours / theirs, at_most=most)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the other version's interpreter")
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    main(os.path.abspath(given.python), given.turns)
