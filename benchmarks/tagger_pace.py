"""The tagger's whole commands beside those of an earlier release, on one thread.

python -m benchmarks.tagger_pace chunker|tagging|brown|sizes ITS_PYTHON

Each version trains its own models. The two take turns, and each figure is the least of its runs.
TRFKIT_SIMD=avx2 applies to both.
"""

import compileall
import lzma
import os
import sys
import tempfile
from itertools import accumulate, pairwise
from pathlib import Path

import trfkit
from benchmarks import harness
from benchmarks.releases import in_turns
from benchmarks.tagging import million_tokens, unpacked

TRAINING = "-o", "model", "--threads", 1, "--quiet", "--json"
REFERENCE = "--template", "conll2000", "--l2", 1
DEFAULT = "--template", "default"  # With none, versions choose different presets.
SIZES = 1000, 2500, 5000, 10_000, 19_500, 20_500, 40_000


def chunker(other: str, folder: Path) -> None:
    harness.heading("Training the reference task")
    command = ["tagger", "train", unpacked("train", folder), *REFERENCE, *TRAINING]
    compare_training(in_turns(other, folder, command), at_least=1.35)


def brown(other: str, folder: Path) -> None:
    harness.heading("Training on brown, with the preset default: one run each")
    train, test = (harness.corpus(f"brown/{part}.tsv.xz") for part in ("train", "test"))
    command = ["tagger", "train", train, *DEFAULT, *TRAINING]
    compare_training(in_turns(other, folder, command, 1), at_least=1.5)
    ours, theirs = in_turns(other, folder, ["tagger", "eval", "model", test, "--json"], 1)
    harness.figure("the release: accuracy", 100 * theirs[0].json["accuracy"])
    harness.figure("accuracy", 100 * ours[0].json["accuracy"], at_least=96.5)


def tagging(other: str, folder: Path) -> None:
    """Text that repeats could flatter a cache, so brown's million tokens are tagged too."""
    sentences = unpacked("train", folder).read_text("utf-8")
    lines = (line.split()[:2] for line in sentences.splitlines())
    (tags := folder / "tags").write_text("".join(" ".join(x) + "\n" for x in lines), "utf-8")
    lines = (line.split()[:1] for line in read("brown/train.tsv.xz").splitlines())
    (words := folder / "words").write_text("".join("".join(x) + "\n" for x in lines), "utf-8")
    (repeated := folder / "repeated").write_bytes(million_tokens(folder))

    def tag(title: str, path: Path, at_least: float | None = None) -> None:
        harness.heading(title)
        compare(in_turns(other, folder, ["tagger", "tag", "model", path, "--threads", 1]), at_least)

    in_turns(other, folder, ["tagger", "train", tags, "--template", "pos", *TRAINING], 1)
    tag("The preset pos with CoNLL-2000's 44 tags, on brown's words", words)
    tagged = (folder / "ours" / "output").rename(folder / "tagged")
    in_turns(other, folder, ["tagger", "train", folder / "train.txt", *REFERENCE, *TRAINING], 1)
    tag("The reference chunker, on brown's words with those tags", tagged, 1.6)
    tag("The reference chunker, on CoNLL-2000 four times over", repeated, 1.6)


def sizes(other: str, folder: Path) -> None:
    harness.heading(
        "Training on the first tokens of brown, with the preset default: processor seconds"
    )
    sentences = read("brown/train.tsv.xz").split("\n\n")
    counts, times = [*accumulate(each.count("\n") + 1 for each in sentences)], []
    for size in SIZES:
        kept = sentences[: sum(count <= size for count in counts)]
        (path := folder / "part").write_text("\n\n".join(kept) + "\n", "utf-8")
        both = in_turns(other, folder, ["tagger", "train", path, *DEFAULT, *TRAINING], 1)
        times.append([run.cpu_seconds for [run] in both])
        for name, [run] in zip(("", "the release: "), both, strict=True):
            figures = "{iterations} iterations to {objective:.1f}".format(**run.json)
            harness.figure(f"{name}{size:,} tokens, {figures}", run.cpu_seconds)
    ours, theirs = (max(a / b for a, b in pairwise(own)) for own in zip(*times, strict=True))
    harness.figure("the release: the most by which less data is slower, times", theirs)
    harness.figure("the most by which less data is slower, times", ours, at_most=1.2)


def read(name: str) -> str:
    return lzma.decompress(harness.corpus(name).read_bytes()).decode()


def compare_training(both: tuple[list[harness.Run], ...], at_least: float) -> None:
    for name, runs in zip(("", "the release: "), both, strict=True):
        for key in "iterations", "objective":
            harness.figure(f"{name}{key}", runs[0].json[key])
    compare(both, at_least)


def compare(both: tuple[list[harness.Run], ...], at_least: float | None) -> None:
    for what, unit in ("seconds", "s"), ("cpu_seconds", "processor s"):
        ours, theirs = (min(getattr(run, what) for run in runs) for runs in both)
        title = f"{ours:.3f} against {theirs:.3f} {unit}, times the pace"
        harness.figure(title, theirs / ours, at_least=at_least)
    ours, theirs = (min(run.peak_mib for run in runs) for runs in both)
    harness.figure(f"{ours:.0f} against {theirs:.0f} MiB, times", ours / theirs, at_most=1.05)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (chunker, tagging, brown, sizes)}
    if len(sys.argv) != 3 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    with tempfile.TemporaryDirectory() as temporary:
        parts[sys.argv[1]](os.path.abspath(sys.argv[2]), Path(temporary))
