"""Language models on text that is unlike their training text: junk, rare words and other forms.

`--trf` adds the random fields, which take minutes to train.
"""

import argparse
import base64
import json
import lzma
import random
import string
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks import harness
from trfkit import InterpolatedLanguageModel, NgramLanguageModel, TRFLanguageModel, adapt

NOVELS = "novels/train-1m.txt.xz"
LANGUAGES = "ud_hu_szeged", "ud_tr_imst", "ud_zh_gsd"


def lines(name: str) -> list[str]:
    with lzma.open(harness.corpus(name), "rt") as file:
        return file.read().splitlines()


def treebank(name: str) -> list[str]:
    """Its sentences as they were written, or else its words."""
    rows = lines(f"{name}.conllu.xz")
    written = [row.removeprefix("# text = ") for row in rows if row.startswith("# text = ")]
    runs = (run for is_word, run in groupby(rows, lambda row: row[:1].isdigit()) if is_word)
    return written or ["".join(row.split("\t")[1] for row in run) for run in runs]


def tokenised(name: str) -> list[str]:
    runs = (run for is_word, run in groupby(lines(name), bool) if is_word)
    return [" ".join(row.split()[0] for row in run) for run in runs]


def junk(count: int = 500) -> dict[str, list[str]]:
    rng = random.Random(0)

    def letters() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9)))

    return {
        "random strings": [" ".join(letters() for _ in range(12)) for _ in range(count)],
        "base64": [base64.b64encode(rng.randbytes(57)).decode() for _ in range(count)],
        "hashes": [rng.randbytes(20).hex() for _ in range(count)],
        "symbols": [
            " ".join("".join(rng.choices(string.punctuation, k=3)) for _ in range(12))
            for _ in range(count)
        ],
        **{name: tokenised(f"conll2002/{name}.dev.txt.xz")[:count] for name in ("esp", "ned")},
        **{name: treebank(f"{name}/dev")[:count] for name in LANGUAGES},
    }


def filtering(name: str, model: Any) -> None:
    """Documents of one, five and twenty lines, ranked by perplexity."""

    def entropies(text: list[str], size: int) -> np.ndarray:
        scores, lengths, _ = model._score_lines("\n".join([*text, ""]).encode())
        starts = np.arange(0, len(text), size)
        return -np.add.reduceat(scores, starts) / np.add.reduceat(lengths + 1, starts)

    web, kinds = treebank("ud_en_ewt/test"), junk()
    for size in 1, 5, 20:
        good, areas = entropies(web, size), {}
        for kind, text in kinds.items():
            bad = entropies(text, size)
            areas[kind] = mannwhitneyu(bad, good).statistic / len(good) / len(bad)
        worst = min(areas, key=areas.__getitem__)
        harness.figure(f"{name}, {size} lines: least AUC ({worst})", areas[worst], at_least=0.98)


def garbage_wins(model: Any, sentences: list[str], is_chosen: Callable[[str], bool]) -> float:
    """How often a sentence gains when one of the chosen words gives way to garbage."""
    pairs = [
        (words, [*words[:place], "zzqx", *words[place + 1 :]])
        for words in map(str.split, sentences)
        for place, word in enumerate(words)
        if is_chosen(word)
    ]
    real, garbage = map(model.score_batch, zip(*pairs, strict=True))
    return float(np.mean(garbage > real))


def rare_words(name: str, model: Any) -> None:
    counts, test = Counter(" ".join(lines(NOVELS)).split()), lines("novels/test.txt.xz")
    share = garbage_wins(model, test, lambda word: counts[word] == 1)
    harness.figure(f"{name}: garbage beats a word seen once", share, at_most=0.02)
    harness.figure(f"{name}: test perplexity, with spelling", model.perplexity(test))


def speed(model: Any) -> None:
    """Beside `as_is`, in turns. One word in fifty is reversed, or else none is unknown."""
    known = [[w for w in line.split() if w in model] for line in lines("novels/test.txt.xz")]
    rng = random.Random(0)
    texts = {
        "no unknown words": [" ".join(words) for words in known],
        "2% unknown": [" ".join(w + "ish" * (rng.random() < 0.02) for w in x) for x in known],
        "upper case": [" ".join(words).upper() for words in known],
    }
    calls = {"batch": model.score_batch, "one by one": lambda text: list(map(model.score, text))}
    for kind, text in texts.items():
        for way, call in calls.items():
            runs = (True, texts["no unknown words"] if text[0].isupper() else text), (False, text)
            times = [[seconds(model, call, *run) for run in runs] for _ in range(15)]
            as_is, default = np.min(times, axis=0)
            harness.figure(f"{kind}, {way}: time over that as is", default / as_is)


def seconds(model: Any, call: Callable[[list[str]], object], as_is: bool, text: list[str]) -> float:
    model.set_params(as_is=as_is)
    start = time.process_time()
    call(text)
    return time.process_time() - start


def fashion(part: str) -> list[str]:
    return [json.loads(line)["text"] for line in lines(f"fashion_brands/{part}.jsonl.xz")]


def adaptation(name: str, model: Any) -> None:
    """Beside a mixture of 5-grams of the two texts, whose weights may even see the test text."""
    train, test = fashion("train"), fashion("test")
    start = time.process_time()
    adapted = adapt(model, train)
    harness.figure(f"{name}: seconds to adapt", time.process_time() - start, at_most=30)

    def in_form(text: list[str]) -> list[str]:
        lines = "\n".join([*text, ""]).encode()
        return model._vocabulary.encoder(False).reform(lines).decode().split("\n")

    counts = Counter(" ".join(in_form(train)).split())
    share = garbage_wins(adapted, in_form(test), lambda w: counts[w] == 3 and w not in model)
    harness.figure(f"{name}: garbage beats a new word seen three times", share, at_most=0.02)
    parts = [NgramLanguageModel().fit(text) for text in (harness.corpus(NOVELS), in_form(train))]
    mixed = InterpolatedLanguageModel(parts).fit(test)
    before, after, theirs = (each.perplexity(test) for each in (model, adapted, mixed))
    harness.figure(f"{name}: perplexity before", before)
    harness.figure(f"{name}: perplexity after", after)
    harness.figure(f"{name}: % below two mixed 5-grams", 100 * (1 - after / theirs), at_least=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trf", action="store_true")
    kinds: dict[str, Any] = {"5-gram": NgramLanguageModel}
    if parser.parse_args().trf:
        kinds["TRF"] = TRFLanguageModel
    harness.heading("Real text")
    for kind, model_class in kinds.items():
        make, web = partial(model_class, threads=1), treebank("ud_en_ewt/train")
        novels = make().fit(harness.corpus(NOVELS))
        filtering(f"{kind} of ptb", make().fit(harness.corpus("ptb/train.txt.xz")))
        filtering(f"{kind} of novels", novels)
        filtering(f"{kind} of raw web text", make().fit(web))
        filtering(f"{kind} of its pieces", make(tokenizer="pieces").fit(web))
        rare_words(kind, novels)
        speed(novels)
        adaptation(kind, novels)


if __name__ == "__main__":
    main()
