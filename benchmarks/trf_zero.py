"""Joint SA from zero on words, with all moves and with the published ones."""

import math
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness
from benchmarks.trf_models import Trained, Workshop, main, ptb

ZERO = "--init", "zero", "--unchecked"


def _report(trained: Trained, train: Path, test: Path, at_most: float | None = None) -> None:
    model = trfkit.load(trained.path).set_params(as_is=True, unchecked=True)
    peer = trfkit.NgramLanguageModel(5, as_is=True).fit(train)
    if set(peer.vocabulary_) != set(model.vocabulary_):
        raise SystemExit("The vocabularies differ, so the perplexities do not compare.")
    harness.figure("  Kneser-Ney 5-gram", theirs := peer.perplexity(test))
    by_smc = trained.perplexity(test, at_most or theirs)
    corpus = model._vocabulary.encode(test).without_empty()
    lengths = model._fitted.lengths.pieces(corpus)[0].lengths
    shifts = (np.array(model._fitted.record["sa_log_z"]) - model.log_z_)[lengths]
    by_zeta = model.perplexity(test) * math.exp(shifts.sum() / corpus.tokens)
    harness.figure("  test perplexity, by joint SA's own ζ", by_zeta)
    harness.figure("  apart, %", abs(by_zeta / by_smc - 1) * 100, at_most=2)


def default(workshop: Workshop) -> None:
    trained = workshop.ptb("zero", *ZERO)
    trained.show_cost(minutes=20)
    _report(trained, ptb("train"), ptb("test"), at_most=134)


def paper(workshop: Workshop) -> None:
    trained = workshop.ptb("zero-paper", *ZERO, "--features", "paper")
    trained.show_cost()
    _report(trained, ptb("train"), ptb("test"))


def published(workshop: Workshop) -> None:
    trained = workshop.ptb("zero-published", *ZERO, "--moves", "published")
    trained.show_cost()
    _report(trained, ptb("train"), ptb("test"))


PARTS = default, paper, published

if __name__ == "__main__":
    main("The TRF from zero", {part.__name__.replace("_", "-"): part for part in PARTS})
