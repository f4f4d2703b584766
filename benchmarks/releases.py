"""Time and memory beside another version of trfkit: python -m benchmarks.releases ITS_PYTHON

Each version trains its own models. The two take turns, and each figure is the least of its runs.
"""

import compileall
import lzma
import os
import sys
import tempfile
from pathlib import Path

import trfkit
from benchmarks import harness, librispeech
from benchmarks.maxent_data import write_task

TURNS = 5
LIMIT = 1.05


def jobs(folder: Path) -> dict[str, list[object]]:
    """Each command's arguments. Models have relative names, in a folder for each version."""

    def unpacked(name: str, copies: int = 1) -> Path:
        path = folder / f"{copies}-{name.replace('/', '-').removesuffix('.xz')}"
        path.write_bytes(lzma.decompress(harness.corpus(name).read_bytes()) * copies)
        return path

    chunks, text = "conll2000/train.txt.xz", "novels/train-1m.txt.xz"
    examples = write_task(harness.corpus("conll2000"), "train", folder)
    (dev, dev_ref), (test, ref) = (librispeech.read(x).write(folder / x) for x in ("dev", "test"))
    quiet, tuning = "--quiet", ("--tune-on", dev, "--tune-ref", dev_ref)
    return {
        "tagger train": [unpacked(chunks), "-o", "crf", "--template", "conll2000", quiet],
        "tagger tag": ["crf", unpacked(chunks, 5)],
        "maxent train": [examples, "-o", "maxent", "--pairs", "seen", quiet],
        "maxent predict": ["maxent", examples],
        "lm train": [unpacked(text), "-o", "kn", "--model", "kn", quiet],
        "lm score": ["kn", unpacked(text, 5)],
        "rescore": [test, "--lm", "kn", *tuning, "--ref", ref, quiet],
    }


def in_turns(
    other: str, folder: Path, arguments: list[object], turns: int = TURNS
) -> tuple[list[harness.Run], list[harness.Run]]:
    """Our runs of a command and the other version's, each in its own folder inside `folder`."""
    commands = {"theirs": ["env", "-u", "PYTHONPATH", other], "ours": [sys.executable]}
    runs: dict[str, list[harness.Run]] = {version: [] for version in commands}
    output = None if "--json" in arguments else Path("output")
    for version in [*commands] * turns:
        (folder / version).mkdir(exist_ok=True)
        os.chdir(folder / version)
        command = *commands[version], "-m", "trfkit", *arguments
        runs[version].append(harness.measure(*command, output=output))
    return runs["ours"], runs["theirs"]


def main(other: str) -> None:
    harness.heading("This version over the other")
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    with tempfile.TemporaryDirectory() as name:
        for job, arguments in jobs(Path(name)).items():
            both = in_turns(other, Path(name), [*job.split(), *arguments])
            for what, unit in ("seconds", "s"), ("cpu_seconds", "CPU s"), ("peak_mib", "MiB"):
                ours, theirs = (min(getattr(run, what) for run in runs) for runs in both)
                title = f"{job}: {ours:.2f} against {theirs:.2f} {unit}, times"
                harness.figure(title, ours / theirs, at_most=LIMIT)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
