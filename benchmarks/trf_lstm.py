"""The papers' comparison: Kneser-Ney, a TRF and an LSTM, all of one text and vocabulary.

The LSTM cannot spell an unknown word, so the other two score the text as is.
"""

import lzma
import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import trfkit
from benchmarks import harness, librispeech
from benchmarks.lstm import Lstm
from benchmarks.rescoring import KNESER_NEY, NEURAL, table
from benchmarks.trf_models import Workshop, main

VOCABULARY = 10_000
SHARES = np.linspace(0.05, 0.95, 19)


class Remembering:
    """Scores each batch once, so that the table's several systems do not repeat the work."""

    def __init__(self, model: Any) -> None:
        self._model, self._known = model, {}

    def score_batch(self, texts: Sequence[str]) -> np.ndarray:
        if (key := tuple(texts)) not in self._known:
            self._known[key] = self._model.score_batch(texts)
        return self._known[key]


def _lines(name: str) -> list[str]:
    return (
        lzma.decompress(harness.corpus(f"novels/{name}.txt.xz").read_bytes()).decode().splitlines()
    )


def _lstm(workshop: Workshop, words: Sequence[str]) -> Lstm:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    known, train = set(words), _lines("train-1m")
    counts = Counter(w if w in known else "<unk>" for line in train for w in line.split())
    model = Lstm(sorted(words, key=lambda word: (-counts[word], word)))
    if not (path := workshop.folder / "lstm.pt").exists():
        start = time.process_time()
        torch.save(model.fit(train, _lines("valid")).state_dict(), path)
        harness.figure("  training the LSTM, CPU minutes", (time.process_time() - start) / 60)
    model.load_state_dict(torch.load(path))
    return model


def _mixture(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> float:
    """The test text's log probability under the mixture that suits the validation text best."""

    def total(part: str, share: float) -> float:
        return np.logaddexp(first[part] + math.log(share), second[part] + math.log1p(-share)).sum()

    return total("test", max(SHARES, key=lambda share: total("valid", share)))


def compare(workshop: Workshop) -> None:
    train, valid = (harness.corpus(f"novels/{name}.txt.xz") for name in ("train-1m", "valid"))
    options = "train", train, "--vocab-size", VOCABULARY
    trained = workshop.make("novels-10k", *options, "--valid", valid)
    trained.show_cost()
    trf = trfkit.load(trained.path).set_params(as_is=True, threads=1)
    ngram = trfkit.NgramLanguageModel(5, vocab_size=VOCABULARY, as_is=True, threads=1).fit(train)
    if set(ngram.vocabulary_) != set(trf.vocabulary_):
        raise SystemExit("The vocabularies differ, so the perplexities do not compare.")
    lstm, texts = _lstm(workshop, trf.vocabulary_), {n: _lines(n) for n in ("valid", "test")}

    models = {KNESER_NEY: ngram, "TRF": trf, NEURAL: lstm}
    scores = {name: {n: m.score_batch(t) for n, t in texts.items()} for name, m in models.items()}
    totals = {name: parts["test"].sum() for name, parts in scores.items()}
    for name in (KNESER_NEY, "TRF"):
        totals[f"{NEURAL} + {name}, mixed by sentence"] = _mixture(scores[name], scores[NEURAL])
    # A TRF's word scores are not probabilities, so it cannot be mixed in this way.
    totals[f"{NEURAL} + {KNESER_NEY}, mixed by word"] = _mixture(
        {
            n: np.array([s for line in t for _, s in ngram.score_words(line)])
            for n, t in texts.items()
        },
        {n: np.concatenate(lstm.word_scores(t)) for n, t in texts.items()},
    )
    tokens = sum(len(line.split()) + 1 for line in texts["test"])
    print("Test perplexity; the TRF is normalised by sampling")
    for name, total in totals.items():
        harness.figure(f"  {name}", math.exp(-total / tokens))
    remembering = {name: Remembering(model) for name, model in models.items()}
    table(remembering, librispeech.read("dev"), librispeech.read("test"))


if __name__ == "__main__":
    main("A TRF beside an LSTM", {"compare": compare})
