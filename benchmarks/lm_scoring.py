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
from typing import NamedTuple

from benchmarks import harness, kenlm_tools
from trfkit import NgramLanguageModel

WORDS = 8_000_000
REPEATS = 5
DISCARD = Path(os.devnull)

PROBING, TRIE = "KenLM", "KenLM's trie"

Scorer = Callable[[Path], harness.Run]


class Entry(NamedTuple):
    kind: str
    path: Path
    rival: str
    target: float | None  # Of its pace over the rival's, in processor time.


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


def speed(name: str, source: Path, models: list[Entry], settings: list[Scorer], trie: Path) -> None:
    text, words = repeated(source, WORDS)
    scorers = {PROBING: min(settings, key=lambda setting: setting(text).cpu_seconds)}
    scorers[TRIE] = partial(query, trie, "read")
    scorers |= {entry.kind: partial(score, entry.path, 1) for entry in models}
    runs = in_turns(scorers, text)
    cpu = {kind: min(run.cpu_seconds for run in runs[kind]) for kind in runs}
    for kind in runs:
        wall = min(run.seconds for run in runs[kind])
        harness.figure(f"{name}: {kind}, M words a second", words / wall / 1e6)
        harness.figure("  M words a CPU second", words / cpu[kind] / 1e6)
        harness.figure("  peak MiB", runs[kind][0].peak_mib)
        for entry in (entry for entry in models if entry.kind == kind):
            pace = cpu[entry.rival] / cpu[kind]
            harness.figure(f"  times the pace of {entry.rival}", pace, at_least=entry.target)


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
    parser.add_argument("--compact", type=Path, metavar="MODEL", help="and this compact TRF")
    parser.add_argument("--other", type=Path, action="append", default=[], help="and this model")
    parser.add_argument("--quick", action="store_true", help="time the held-out text alone")
    arguments = parser.parse_args()
    harness.heading("Scoring sentences")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (kenlm_tools.plain_text(f"ptb/{p}", folder / p) for p in ("train", "test"))
        ngram = NgramLanguageModel(5).fit(train)
        ngram.save(folder / "model")
        ngram.save_arpa(arpa := folder / "model.arpa")
        ngram.compact().save(folder / "compact")
        settings, trie = kenlm_settings(arpa), kenlm_tools.quantized_trie(arpa, folder / "trie")
        size, limit = (os.path.getsize(path) / 1e6 for path in (folder / "compact", trie))
        harness.figure("The compact 5-gram, MB", size, at_most=limit)
        entries = [
            Entry("5-gram", folder / "model", PROBING, 1),
            Entry("compact 5-gram", folder / "compact", TRIE, 1),
            Entry("TRF", arguments.trf, PROBING, 0.5),
            Entry("compact TRF", arguments.compact, PROBING, 1.2),
            *(Entry(path.name, path, PROBING, None) for path in arguments.other),
        ]
        models = [entry for entry in entries if entry.path]
        speed("held-out text", test, models, settings, trie)
        if not arguments.quick:
            speed("training text", train, models, settings, trie)
            for entry in models:
                memory_and_start(entry.kind, entry.path, test)


if __name__ == "__main__":
    main()
