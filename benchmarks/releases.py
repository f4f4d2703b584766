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


def main(other: str) -> None:
    harness.heading("This version over the other")
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    commands = {"ours": [sys.executable], "theirs": ["env", "-u", "PYTHONPATH", other]}
    with tempfile.TemporaryDirectory() as name:
        for version in commands:
            Path(name, version).mkdir()
        for job, arguments in jobs(Path(name)).items():
            runs: dict[str, list[harness.Run]] = {version: [] for version in commands}
            for version in [*commands] * TURNS:
                os.chdir(Path(name, version))
                command = *commands[version], "-m", "trfkit", *job.split(), *arguments
                runs[version].append(harness.measure(*command, output=Path(os.devnull)))
            for what, unit in ("seconds", "s"), ("cpu_seconds", "CPU s"), ("peak_mib", "MiB"):
                ours, theirs = (min(getattr(run, what) for run in runs[x]) for x in commands)
                title = f"{job}: {ours:.2f} against {theirs:.2f} {unit}, times"
                harness.figure(title, ours / theirs, at_most=LIMIT)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
