"""Joint SA from zero on words, with all moves and with the published ones."""

import math
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness
from benchmarks.trf_models import Trained, Workshop, main, ptb, words_of
from trfkit._plots import picture

ZERO = "--init", "zero", "--unchecked"


def _report(trained: Trained, train: Path, test: Path, at_most: float | None = None) -> None:
    model = trfkit.load(trained.path).set_params(unchecked=True)
    peer = trfkit.NgramLanguageModel(5).fit(train)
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


def other_texts(workshop: Workshop) -> None:
    for name in ("conll2000", "conll2002"):
        train, test = (words_of(name, part, workshop.folder) for part in ("train", "test"))
        trained = workshop.make(f"{name}-zero", "train", train, *ZERO)
        trained.show_cost()
        _report(trained, train, test)


def published(workshop: Workshop) -> None:
    trained = workshop.ptb("zero-published", *ZERO, "--moves", "published")
    trained.show_cost()
    _report(trained, ptb("train"), ptb("test"))


def curves(workshop: Workshop) -> None:
    """Draws joint-sa.png in the folder that is kept."""
    runs = {
        "Published moves": workshop.ptb("zero-published", *ZERO, "--moves", "published"),
        "With splices, priors and averaging": workshop.ptb("zero", *ZERO),
    }
    peer = trfkit.NgramLanguageModel(5).fit(ptb("train")).perplexity(ptb("valid"))
    with picture(workshop.folder / "joint-sa.png", 8.4, 3.8) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (title, trained) in zip(panels, runs.items(), strict=True):
            history, final = trained.run.json["history"], trained.run.json["valid_perplexity"]
            steps = [entry["step"] for entry in history]
            for key, label in (("_by_zeta", "by ζ"), ("", "by SMC, 1,000 particles or fewer")):
                values = [entry[f"valid_perplexity{key}"] for entry in history]
                axes.plot(steps, values, ".-", label=label)
            axes.plot(steps[-1], final, "k*", markersize=10, label="the model kept, by 100,000")
            axes.axhline(peer, color="grey", linestyle=":", label="Kneser-Ney 5-gram")
            axes.set(title=title, xlabel="Iteration")
            axes.locator_params("x", nbins=5)
        panels[0].set_ylabel("Validation perplexity")
        panels[1].legend()


PARTS = default, paper, other_texts, published, curves

if __name__ == "__main__":
    main("The TRF from zero", {part.__name__.replace("_", "-"): part for part in PARTS})
