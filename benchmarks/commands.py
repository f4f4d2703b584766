"""How soon the command answers, and how each command grows with ten times the input."""

import compileall
import lzma
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import trfkit
from benchmarks import harness, librispeech
from benchmarks.maxent_data import write_task
from benchmarks.trf_models import Workshop, main

DISCARD = Path(os.devnull)
REPEATS = 9


def start(workshop: Workshop) -> None:
    """One line as a whole command, in turns with a Python that only imports NumPy."""
    folder, ptb = workshop.folder, harness.corpus("ptb/train.txt.xz")
    chunker, kneser_ney, line = folder / "chunks.model", folder / "start.kn", folder / "line"
    harness.trfkit("tagger", "train", harness.corpus("conll2000/train.txt.xz"), "-o", chunker)
    harness.trfkit("lm", "train", ptb, "-o", kneser_ney, "--model", "kn")
    full = workshop.ptb("default").path
    compact = workshop.make("ptb-compact", "compact", full).path
    line.write_text("the market fell\n")
    (tokens := folder / "tokens").write_text("Rain NN\nfalls VBZ\n")
    compare_starts(
        {
            "--help": ["--help"],
            "tagging": ["tagger", "tag", chunker, tokens],
            "Kneser-Ney": ["lm", "score", kneser_ney, line],
            "a compact TRF": ["lm", "score", compact, line],
            "a full TRF": ["lm", "score", full, line],
        }
    )


def compare_starts(commands: dict[str, list[object]]) -> None:
    def seconds(*arguments: object) -> float:  # `harness.measure` would add its launcher to both.
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - began

    for name, arguments in commands.items():
        ratios = (
            seconds("-m", "trfkit", *arguments) / seconds("-c", "import numpy")
            for _ in range(REPEATS)
        )
        harness.figure(f"{name}: times `import numpy`", statistics.median(ratios), at_most=1.3)


def growth(workshop: Workshop) -> None:
    """Training gets a tenth of a corpus and then all of it; the rest get it once and ten times.

    `benchmarks.trf scale` and `benchmarks.rescoring --scaling` have the TRF and `rescore`.
    """
    folder = workshop.folder
    chunks, text = (
        lzma.decompress(harness.corpus(name).read_bytes())
        for name in ("conll2000/train.txt.xz", "novels/train-1m.txt.xz")
    )
    examples = write_task(harness.corpus("conll2000"), "train", folder).read_bytes()
    tenth, whole, tenfold = (folder / name for name in ("tenth", "whole", "tenfold"))
    models = [folder / "small.model", folder / "large.model"]
    for group, data, options, uses in (
        ("tagger", chunks, [], ("tag", "eval")),
        ("maxent", examples, ["--pairs", "seen"], ("predict", "eval")),
        ("lm", text, ["--model", "kn"], ("score", "eval")),
    ):
        tenth.write_bytes(data[: data.index(b"\n", len(data) // 10) + 1])
        whole.write_bytes(data)
        tenfold.write_bytes(data * 10)
        _compare(f"{group} train", [tenth, whole], "-o", models, "--quiet", *options)
        if group != "lm":
            counts = [trfkit.load(model).n_iter_ for model in models]
            harness.figure(
                f"{group} train: {counts[0]} to {counts[1]} iterations, times",
                counts[1] / counts[0],
            )
        for use in uses:
            _compare(f"{group} {use}", models[1], [whole, tenfold])
    arpas = [model.with_suffix(".arpa") for model in models]
    _compare("lm export", models, "-o", arpas)
    _compare("lm import", arpas, "-o", folder / "imported.model")
    _compare("lm sample", models[1], "-n", [10_000, 100_000])
    _compare("lm cluster", [tenth, whole], "--quiet")
    _speech_growth(folder)


def memory(workshop: Workshop) -> None:
    """Training to the end on a corpus, and on ten copies of it, which have the same attributes."""
    chunks = lzma.decompress(harness.corpus("conll2000/train.txt.xz").read_bytes())
    examples = write_task(harness.corpus("conll2000"), "train", workshop.folder).read_bytes()
    file, model = workshop.folder / "data", workshop.folder / "model"
    for data, (group, *options), limit in (
        (chunks, ["tagger", "--template", "conll2000"], 1.5),
        (chunks, ["tagger"], 1.5),
        (examples, ["maxent", "--pairs", "seen"], None),
    ):
        runs = []
        for copies in 1, 10:
            file.write_bytes(data * copies)
            runs.append(harness.trfkit(group, "train", file, "-o", model, "--quiet", *options))
        name, (a, b) = " ".join([group, *options]), runs
        peaks, times = f"{a.peak_mib:.0f} to {b.peak_mib:.0f}", b.cpu_seconds / a.cpu_seconds
        harness.figure(f"{name}: {peaks} MiB, times", b.peak_mib / a.peak_mib, at_most=limit)
        harness.figure(f"{name}: {a.cpu_seconds:.1f} to {b.cpu_seconds:.1f} CPU s, times", times)


def _speech_growth(folder: Path) -> None:
    dev, model = librispeech.read("dev"), folder / "confidence.model"
    tenth = dev.only(dev.lists.utterances[::10]).write(folder / "tenth")
    whole, tenfold = dev.write(folder / "whole"), dev.write(folder / "tenfold", 10)
    _compare("confidence train", *map(list, zip(tenth, whole, strict=True)), "-o", model, "--quiet")
    lists, references = map(list, zip(whole, tenfold, strict=True))
    _compare("confidence apply", model, lists, "--quiet")
    _compare("confidence eval", model, lists, references, "--quiet")
    best = [path.with_suffix(".best") for path in lists]
    _compare("confidence consensus", lists, "-o", best)
    _compare("wer", references, best)


def _compare(command: str, *arguments: object) -> None:
    """An argument that is a list has a value for the small run and one for the large."""
    sized = [each if isinstance(each, list) else [each, each] for each in arguments]
    small, large = (
        harness.trfkit(*command.split(), *own, output=DISCARD) for own in zip(*sized, strict=True)
    )
    for what, unit in ("seconds", "s"), ("cpu_seconds", "CPU s"), ("peak_mib", "MiB"):
        before, after = getattr(small, what), getattr(large, what)
        harness.figure(f"{command}: {before:.2f} to {after:.2f} {unit}, times", after / before)


if __name__ == "__main__":
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    main("Whole commands", {"start": start, "growth": growth, "memory": memory})
