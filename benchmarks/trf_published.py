"""The published algorithm on letter trigrams, beside their exact optimum and exact ln Z."""

import lzma

import trfkit
from benchmarks import harness
from benchmarks.exact_trigrams import TrigramField
from benchmarks.trf_models import Workshop, main
from trfkit._trf import settings

LONGEST_COMPARED = 15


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


if __name__ == "__main__":
    main("The published TRF", {"letters": letters})
