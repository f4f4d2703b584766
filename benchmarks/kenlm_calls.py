"""Each call of the `kenlm` module, beside `trfkit.compat.kenlm`, on a 5-gram of the Penn Treebank.

Times are the processor's, for the least of several turns, and include the Python loop. KenLM has
its probing format.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kenlm

import trfkit
from benchmarks import harness, kenlm_tools
from trfkit.compat import kenlm as adapter

TURNS = 9

Job = tuple[Callable[[], object], int]  # What to time, and how many calls it makes.


def jobs(module: Any, path: Path, lines: list[str]) -> dict[str, Job]:
    model, sentences = module.Model(str(path)), [[*line.split(), "</s>"] for line in lines]
    words = [word for sentence in sentences for word in sentence]

    def walk(step: Callable[..., object]) -> None:
        before, after = module.State(), module.State()
        for sentence in sentences:
            model.BeginSentenceWrite(before)
            for word in sentence:
                step(before, word, after)
                before, after = after, before

    state = module.State()
    model.BeginSentenceWrite(state)
    return {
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="more models of ptb to time")
    arguments = parser.parse_args()
    harness.heading("One call from Python")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (kenlm_tools.plain_text(f"ptb/{p}", folder / p) for p in ("train", "test"))
        ngram, lines = trfkit.NgramLanguageModel(5).fit(train), test.read_text().splitlines()
        ngram.save(folder / "5-gram")
        ngram.save(folder / "model.arpa")
        paths = [folder / "5-gram", *arguments.models]
        sides = {"KenLM": jobs(kenlm, folder / "model.arpa", lines)}
        sides |= {path.name: jobs(adapter, path, lines) for path in paths}
        for call in sides["KenLM"]:
            each = {side: sides[side][call] for side in sides}
            for path in paths if call == "score" else ():
                score = trfkit.load(path).score
                each[f"{path.name}, native"] = lambda s=score: [s(x) for x in lines], len(lines)
            times = microseconds(each)
            for side, taken in times.items():
                limit = round(times["KenLM"], 3) if side.startswith("5-gram") else None
                harness.figure(f"{call}: {side}, µs", round(taken, 3), at_most=limit)


if __name__ == "__main__":
    main()
