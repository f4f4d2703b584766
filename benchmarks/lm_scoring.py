"""`trfkit lm score` on 8 M words and one thread, beside KenLM's compiled `query` program.

Both are whole commands that read text and print a score for each line. KenLM gets its binary
probing format, with whichever of four settings is fastest here. Held-out text, repeated, stays in
the processor's cache; training text matches the longest n-grams and does not. Both are shown.
"""

import argparse
import math
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks import harness, kenlm_tools
from trfkit import NgramLanguageModel

WORDS = 8_000_000
REPEATS = 5
DISCARD = Path(os.devnull)

Scorer = Callable[[Path], harness.Run]


def repeated(source: Path, words: int) -> tuple[Path, int]:
    text, target = source.read_bytes(), source.with_suffix(f".{words}")
    copies = math.ceil(words / (size := len(text.split())))
    with open(target, "wb") as file:
        file.writelines([text] * copies)
    return target, size * copies


def score(model: Path, threads: int, text: Path) -> harness.Run:
    return harness.trfkit("lm", "score", model, text, "--threads", threads, output=DISCARD)


def query(binary: Path, loading: str, text: Path) -> harness.Run:
    arguments = ("-v", "sentence", "-l", loading, binary)
    return kenlm_tools.run("query", *arguments, stdin=text, output=DISCARD)


def kenlm_settings(arpa: Path) -> list[Scorer]:
    binaries = {space: arpa.with_suffix(f".{space}.bin") for space in (1.5, 3)}
    for space, binary in binaries.items():
        kenlm_tools.run("build_binary", "-p", space, "probing", arpa, binary, stdin=DISCARD)
    return [
        partial(query, *setting) for setting in product(binaries.values(), ("populate", "read"))
    ]


def in_turns(scorers: dict[str, Scorer], text: Path) -> dict[str, list[harness.Run]]:
    """Each one's runs. They take turns, so that a busy spell falls on all alike."""
    rounds = [{name: run(text) for name, run in scorers.items()} for _ in range(REPEATS)]
    return {name: [runs[name] for runs in rounds] for name in scorers}


def speed(name: str, source: Path, models: dict[str, Path], settings: list[Scorer]) -> None:
    text, words = repeated(source, WORDS)
    scorers = {"KenLM": min(settings, key=lambda setting: setting(text).cpu_seconds)}
    scorers |= {kind: partial(score, model, 1) for kind, model in models.items()}
    runs = in_turns(scorers, text)
    wall = {kind: min(run.seconds for run in runs[kind]) for kind in runs}
    cpu = {kind: min(run.cpu_seconds for run in runs[kind]) for kind in runs}
    for kind in runs:
        harness.figure(f"{name}: {kind}, M words a second", words / wall[kind] / 1e6)
        harness.figure("  M words a CPU second", words / cpu[kind] / 1e6)
        harness.figure("  peak MiB", runs[kind][0].peak_mib)
        if kind in models:
            target = 0.5 if kind == "TRF" else 1
            harness.figure("  times KenLM's pace", wall["KenLM"] / wall[kind], at_least=target)


def memory_and_start(kind: str, model: Path, source: Path) -> None:
    small, large = (score(model, 1, repeated(source, size)[0]) for size in (WORDS // 10, WORDS))
    growth = large.peak_mib / small.peak_mib
    harness.figure(f"{kind}: peak memory on 8 M words, over that on a tenth", growth, at_most=1.05)
    line = source.with_suffix(".line")
    line.write_bytes(source.read_bytes().splitlines(keepends=True)[0])
    runs = [score(model, 1, line) for _ in range(REPEATS)]
    harness.figure(f"{kind}: one line, seconds", median(run.seconds for run in runs), at_most=0.5)
    harness.figure("  CPU seconds", median(run.cpu_seconds for run in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trf", type=Path, metavar="MODEL", help="also time this TRF, of ptb")
    arguments = parser.parse_args()
    harness.heading("Scoring sentences")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (kenlm_tools.plain_text(f"ptb/{p}", folder / p) for p in ("train", "test"))
        models = {"5-gram": folder / "model"} | ({"TRF": arguments.trf} if arguments.trf else {})
        ngram = NgramLanguageModel(5).fit(train)
        ngram.save(models["5-gram"])
        ngram.save_arpa(folder / "model.arpa")
        settings = kenlm_settings(folder / "model.arpa")
        speed("held-out text", test, models, settings)
        speed("training text", train, models, settings)
        for kind, model in models.items():
            memory_and_start(kind, model, test)


if __name__ == "__main__":
    main()
