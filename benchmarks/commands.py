"""How soon the command answers, and how each command grows with ten times the input."""

import compileall
import lzma
import os
import statistics
from collections.abc import Callable
from pathlib import Path

import trfkit
from benchmarks import harness
from benchmarks.maxent_data import write_task
from benchmarks.trf_models import Workshop, main

DISCARD = Path(os.devnull)
REPEATS = 9


def start(workshop: Workshop) -> None:
    model, line = workshop.folder / "chunks.model", workshop.folder / "line"
    harness.trfkit(
        "tagger", "train", harness.corpus("conll2000/train.txt.xz"), "-o", model, "--quiet"
    )
    line.write_text("Rain NN\nfalls VBZ\n")
    for name, arguments, limit in (
        ("--help", ["--help"], 0.3),
        ("tagging one line", ["tagger", "tag", model, line], 0.5),
    ):
        seconds = statistics.median(harness.trfkit(*arguments).seconds for _ in range(REPEATS))
        harness.figure(f"{name}: seconds", seconds, at_most=limit)


def growth(workshop: Workshop) -> None:
    """Training gets a tenth of a corpus and then all of it; the rest get it once and ten times.

    `benchmarks.trf scale` and `benchmarks.rescoring --scaling` have the TRF and the lists.
    """
    folder, model = workshop.folder, workshop.folder / "growth.model"
    chunks, text = (
        lzma.decompress(harness.corpus(name).read_bytes())
        for name in ("conll2000/train.txt.xz", "novels/train-1m.txt.xz")
    )
    examples = write_task(harness.corpus("conll2000"), "train", folder).read_bytes()

    def run(name: str, data: bytes, arguments: Callable[[Path], list[object]]) -> None:
        tenth = data[: data.index(b"\n", len(data) // 10) + 1]
        runs = []
        for part in (tenth, data) if name.endswith(("train", "cluster")) else (data, data * 10):
            (path := folder / "growth.txt").write_bytes(part)
            runs.append(harness.trfkit(*name.split(), *arguments(path), output=DISCARD))
        small, large = runs
        harness.figure(f"{name}: times the time", large.seconds / small.seconds)
        harness.figure("  times the memory", large.peak_mib / small.peak_mib)

    for group, data, options, uses in (
        ("tagger", chunks, [], ("tag", "eval")),
        ("maxent", examples, ["--pairs", "seen"], ("predict", "eval")),
        ("lm", text, ["--model", "kn"], ("score", "eval")),
    ):
        run(
            f"{group} train", data, lambda path, more=options: [path, "-o", model, "--quiet", *more]
        )
        for use in uses:
            run(f"{group} {use}", data, lambda path: [model, path])
    run("lm cluster", text, lambda path: [path, "--quiet"])


if __name__ == "__main__":
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    main("Whole commands", {"start": start, "growth": growth})
