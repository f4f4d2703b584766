"""The TRF's perplexity and cost, beside Kneser-Ney under the same vocabulary."""

import lzma
import time

import trfkit
from benchmarks import harness
from benchmarks.trf_models import Workshop, main, ptb


def default(workshop: Workshop) -> None:
    model = workshop.ptb("default")
    model.show_cost(minutes=2, gigabytes=4)
    with_sa = model.perplexity(ptb("test"), at_most=108)
    without = workshop.ptb("no-joint-sa", "--max-iterations", 0).perplexity(ptb("test"))
    harness.figure("  what joint SA takes off, %", (1 - with_sa / without) * 100, at_least=3)


def large(workshop: Workshop) -> None:
    model = workshop.ptb("large", "--features", "large")
    model.show_cost(minutes=15)
    model.perplexity(ptb("test"), at_most=96)


def pruned(workshop: Workshop) -> None:
    whole = workshop.ptb("default")
    model = workshop.make("ptb-pruned", "prune", whole.path, "--size", 0.25)
    model.show_cost()
    share = model.path.stat().st_size / whole.path.stat().st_size
    harness.figure("  share of the whole file", share, at_most=0.25)
    model.perplexity(ptb("test"), at_most=141.2)


def next_words(workshop: Workshop) -> None:
    """Whole rows of the next word's probabilities, beside a loop over KenLM's `BaseScore`."""
    import kenlm

    ngram = trfkit.NgramLanguageModel(5).fit(ptb("train"))
    ngram.save(arpa := workshop.folder / "ptb.arpa")
    peer, words = kenlm.Model(str(arpa)), [*ngram.vocabulary_, "</s>"]
    lines = lzma.decompress(ptb("test").read_bytes()).decode().splitlines()[:200]
    prefixes = [line.split()[: 1 + number % 8] for number, line in enumerate(lines)]
    start, after, score = time.process_time(), kenlm.State(), peer.BaseScore
    for prefix in prefixes:
        peer.BeginSentenceWrite(state := kenlm.State())
        for word in prefix:
            score(state, word, state := kenlm.State())
        [score(state, word, after) for word in words]
    theirs = time.process_time() - start
    for name, model in ("5-gram", ngram), ("TRF", trfkit.load(workshop.ptb("default").path)):
        model.next_log_probabilities(prefixes)  # The first call makes an index.
        for size in (1, 16):
            start = time.process_time()
            for first in range(0, len(prefixes), size):
                model.next_log_probabilities(prefixes[first : first + size])
            ratio = theirs / (time.process_time() - start)
            harness.figure(f"{name}, {size} a call: times KenLM's pace", ratio, at_least=20)


def novels(workshop: Workshop) -> None:
    train, valid, test = (
        harness.corpus(f"novels/{name}.txt.xz") for name in ("train-10m", "valid", "test")
    )
    model = workshop.make("novels-10m", "train", train, "--valid", valid)
    model.show_cost(minutes=60, gigabytes=8)
    peer = trfkit.NgramLanguageModel(5, as_is=True).fit(train)
    if set(peer.vocabulary_) != set(trfkit.load(model.path).vocabulary_):
        raise SystemExit("The vocabularies differ, so the perplexities do not compare.")
    ours, theirs = model.perplexity(test, at_most=150), peer.perplexity(test)
    harness.figure("  Kneser-Ney 5-gram", theirs)
    harness.figure("  below Kneser-Ney, %", 100 * (1 - ours / theirs), at_least=12)


def pieces(workshop: Workshop) -> None:
    """On 1,024 subword pieces of 250,000 words, beside Kneser-Ney's best order."""
    lines = lzma.decompress(harness.corpus("novels/train-1m.txt.xz").read_bytes()).splitlines(True)
    (train := workshop.folder / "quarter.txt").write_bytes(b"".join(lines[: len(lines) // 4]))
    test, tokenizer = harness.corpus("novels/test.txt.xz"), "pieces:1024"
    model = workshop.make("pieces", "train", train, "--tokenizer", tokenizer)
    peers = (trfkit.NgramLanguageModel(n, tokenizer=tokenizer, as_is=True) for n in range(4, 9))
    best = min(peer.fit(train).perplexity(test) for peer in peers)
    harness.figure("  Kneser-Ney's best order", best)
    harness.figure("  below that, %", 100 * (1 - model.perplexity(test) / best), at_least=7)


PARTS = default, large, pruned, novels, pieces, next_words

if __name__ == "__main__":
    main("TRF accuracy", {part.__name__.replace("_", "-"): part for part in PARTS})
