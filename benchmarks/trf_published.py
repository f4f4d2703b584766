"""The published algorithm: its sampler's pace, and joint SA beside exact and other answers."""

import lzma
import math
import time

import numpy as np

import trfkit
from benchmarks import harness
from benchmarks.exact_trigrams import TrigramField
from benchmarks.trf_models import Workshop, main, ptb
from trfkit._trf import settings
from trfkit._trf.settings import Moves
from trfkit._trf.unnormalized.sampling import SentenceChains

SAMPLING_SECONDS = 5
LONGEST_COMPARED = 15


def sampling(workshop: Workshop) -> None:
    """On one thread, in a field of the papers' features that was trained from zero."""
    options = "--init", "zero", "--features", "paper", "--unchecked"
    model = trfkit.load(workshop.ptb("zero-paper", *options).path)
    run, text = model._run(0), model._vocabulary.encode(ptb("valid"))
    field, log_z = run.field, model.log_z_
    log_prior = np.append(-np.inf, np.log(run.lengths.sampling_shares()[1:]) - log_z[1:])
    chain = np.full((1, len(log_prior) + 1), field.layout.end, np.int32)
    chain[0, 1:21] = text.words[:20]
    paces = []
    for moves in (Moves(jump=1, sweep=1), Moves(jump=1, plain_sweep=1)):
        chains = SentenceChains(field, field.weights != 0, moves, text, 1)
        chain = chains.walk(chain, log_prior, 20, run.seeds).samples[-1]
        start, words = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < SAMPLING_SECONDS:
            samples = chains.walk(chain, log_prior, 20, run.seeds.child(words)).samples
            chain, words = samples[-1], words + np.count_nonzero(samples != field.layout.end)
        paces.append(seconds / words * 1e6)
    harness.figure("  µs a word: jump and class-accelerated sweep", paces[0], at_most=30)
    harness.figure("  µs a word: jump and plain Gibbs sweep", paces[1])
    harness.figure("  times as fast", paces[1] / paces[0])


def letters(workshop: Workshop) -> None:
    train, test = (harness.corpus(f"enwords/{part}.txt.xz") for part in ("train", "test"))
    (features := workshop.folder / "letters.features").write_text("w[1:3]\n")
    options = "--characters", "--features", features, "--init", "zero", "--moves", "published"
    trained = workshop.make("letters", "train", train, *options)
    trained.show_cost()
    model = trfkit.load(trained.path).normalize("exact")
    train_words, test_words = (
        lzma.decompress(p.read_bytes()).decode().split() for p in (train, test)
    )

    # Both sides are taken given the lengths, whose probability is not fitted by SA.
    exact = TrigramField(model.vocabulary_).fit(train_words, settings.PUBLISHED.penalty)
    best = exact.log_likelihood(test_words)
    weights = model.score_batch(test_words, unnormalized=True)
    ours = (weights - model.log_z_[list(map(len, test_words))]).mean()
    harness.figure("  test log-likelihood a word: exact optimum", best)
    harness.figure("  test log-likelihood a word: joint SA", ours)
    harness.figure("  apart, %", abs(ours / best - 1) * 100, at_most=0.5)

    lengths = range(1, LONGEST_COMPARED + 1)
    estimates = {name: model.estimate_log_z(name, lengths=lengths)[0] for name in ("ais", "smc")}
    for name, log_z in {"ζ": model._fitted.record["sa_log_z"], **estimates}.items():
        miss = max(abs(log_z[length] - model.log_z_[length]) for length in lengths)
        harness.figure(f"  largest miss of the exact ln Z: {name}", miss, at_most=0.1)


def normalisers(workshop: Workshop) -> None:
    model = trfkit.load(workshop.ptb("zero", "--init", "zero", "--unchecked").path)
    log_z, errors = model.estimate_log_z("ais", lengths=(5, 20, 40), particles=32, steps=10_000)
    for length, by_ais in log_z.items():
        by_smc, error = model.log_z_[length], model.standard_error_[length]
        ais, smc = f"{by_ais:.3f} ± {errors[length]:.3f}", f"{by_smc:.3f} ± {error:.3f}"
        print(f"  length {length}: AIS {ais}, SMC {smc}")
        apart = abs(by_ais - by_smc) / math.hypot(error, errors[length])
        harness.figure("  standard errors apart", apart, at_most=2)


PARTS = letters, sampling, normalisers

if __name__ == "__main__":
    main("The published TRF", {part.__name__.replace("_", "-"): part for part in PARTS})
