"""Each call of the `kenlm` module, beside `trfkit.compat.kenlm`, on a 5-gram of the Penn Treebank.

Times are the processor's, for the least of several turns, and include the Python loop. KenLM has
its probing format. The sides take turns, so each finds the caches as the others left them, and no
line comes twice in a turn. There are three texts: held-out lines; the training text, which matches
the longest n-grams; and novels, whose unknown words trfkit spells and KenLM does not.

For a whole file, trfkit also checks the encoding and prints the scores, and KenLM only scores.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kenlm

import trfkit
from benchmarks import harness, kenlm_tools
from trfkit.compat import kenlm as adapter

TURNS = 7
LINES = 7000  # For single calls.
# The least pace beside the module's. A call that is not named must match it, for the 5-gram.
COMPACT_TARGETS = {"whole file": 2, "score": 1, "score, no markers": 1, "BaseScore": 0.6}

Job = tuple[Callable[[], object], int]  # What to time, and how many calls it makes.


def jobs(model: Any, native: Any, text: Path) -> dict[str, Job]:
    """`native` is the same model by trfkit's own interface, or None for KenLM."""
    module = adapter if native else kenlm
    lines = text.read_text(encoding="utf-8").splitlines()
    size, lines = sum(len(line.split()) for line in lines), lines[:LINES]
    sentences = [[*line.split(), "</s>"] for line in lines]
    words = [word for sentence in sentences for word in sentence]

    def walk(step: Callable[..., object]) -> None:
        before, after = module.State(), module.State()
        for sentence in sentences:
            model.BeginSentenceWrite(before)
            for word in sentence:
                step(before, word, after)
                before, after = after, before

    def whole_file() -> None:
        with open(text, "rb") as file, open(os.devnull, "wb") as output:
            native.score_files(text, output) if native else sum(map(model.score, file))

    state = module.State()
    model.BeginSentenceWrite(state)
    return {
        "whole file": (whole_file, size),
        "trfkit's own score": (lambda: list(map((native or model).score, lines)), len(lines)),
        "score": (lambda: [model.score(line) for line in lines], len(lines)),
        "score, no markers": (lambda: [model.score(s, False, False) for s in lines], len(lines)),
        "perplexity": (lambda: [model.perplexity(line) for line in lines], len(lines)),
        "full_scores": (lambda: [len(list(model.full_scores(s))) for s in lines], len(lines)),
        "BaseScore": (lambda: walk(model.BaseScore), len(words)),
        "BaseFullScore": (lambda: walk(model.BaseFullScore), len(words)),
        "in": (lambda: [word in model for word in words], len(words)),
        "State()": (lambda: all(module.State() for _ in words), len(words)),
        "hash": (lambda: [hash(state) for _ in words], len(words)),
    }


def microseconds(each: dict[str, Job]) -> dict[str, float]:
    best = dict.fromkeys(each, float("inf"))
    for _ in range(TURNS):
        for name, (work, calls) in each.items():
            start = time.process_time()
            work()
            best[name] = min(best[name], (time.process_time() - start) / calls * 1e6)
    return best


def compare(sides: dict[str, dict[str, Job]], compact: str | None, calls: list[str] | None) -> None:
    for call in calls or sides["KenLM"]:
        times = microseconds({side: sides[side][call] for side in sides})
        theirs = times.pop("KenLM")
        harness.figure(f"{call}: KenLM, µs{' a word' * (call == 'whole file')}", round(theirs, 3))
        for side, taken in times.items():
            target = {"5-gram": 1, compact: COMPACT_TARGETS.get(call)}.get(side)
            name = f"  {side}, {taken:.3g} µs: times its pace"
            harness.figure(name, round(theirs / taken, 2), at_least=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="the compact TRF of ptb, and any more")
    parser.add_argument("--call", action="append", help="time only this call")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, valid, test, novels = (
            kenlm_tools.plain_text(part, folder / part.replace("/", "-"))
            for part in ("ptb/train", "ptb/valid", "ptb/test", "novels/train-1m")
        )
        test.write_bytes(test.read_bytes() + valid.read_bytes())
        ngram = trfkit.NgramLanguageModel(5).fit(train)
        ngram.save(folder / "5-gram")
        ngram.save(folder / "model.arpa")
        models = {"KenLM": (kenlm.Model(str(folder / "model.arpa")), None)}
        for path in folder / "5-gram", *arguments.models:
            models[path.name] = adapter.Model(path), trfkit.load(path).set_params(threads=1)
        compact = arguments.models[0].name if arguments.models else None
        for title, text in {
            "held-out text": test,
            "training text": train,
            "novels": novels,
        }.items():
            harness.heading(f"Calls from Python, on {title}")
            sides = {side: jobs(*both, text) for side, both in models.items()}
            compare(
                sides, compact, arguments.call or (None if text == test else [*COMPACT_TARGETS])
            )


if __name__ == "__main__":
    main()
