"""The TRF's perplexity and cost, beside Kneser-Ney under the same vocabulary."""

import itertools
import lzma
import time
from pathlib import Path

import trfkit
from benchmarks import harness
from benchmarks.trf_models import Trained, Workshop, main, ptb, words_of

WORDS = ["w[1:5]"]
CLASSES = ["c[1:4]", "c[1:2]w[1]"]
WORD_SKIPS = ["w[1]-[1]w[1]", "w[1]-[2]w[1]"]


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


def paper(workshop: Workshop) -> None:
    model = workshop.ptb("paper", "--features", "paper")
    model.show_cost(minutes=30)
    model.perplexity(ptb("test"), at_most=125)


def pruned(workshop: Workshop) -> None:
    whole = workshop.ptb("default")
    model = workshop.make("ptb-pruned", "prune", whole.path, "--size", 0.25)
    model.show_cost()
    share = model.path.stat().st_size / whole.path.stat().st_size
    harness.figure("  share of the whole file", share, at_most=0.25)
    model.perplexity(ptb("test"), at_most=141.2)


def features(workshop: Workshop) -> None:
    """What each set adds. Speed is that of `score_batch` on one thread."""
    sets = {"w": WORDS, "w+c": WORDS + CLASSES, "w+c+ws": WORDS + CLASSES + WORD_SKIPS}
    models = {}
    for name, lines in sets.items():
        (path := workshop.folder / f"{name}.features").write_text("\n".join(lines))
        models[name] = workshop.ptb(name, "--features", path)
    models["default"] = workshop.ptb("default")
    models |= {name: workshop.ptb(name, "--features", name) for name in ("paper", "large")}
    text = lzma.decompress(ptb("test").read_bytes()) * 20
    (repeated := workshop.folder / "repeated.txt").write_bytes(text)
    for name, trained in models.items():
        model = trfkit.load(trained.path).set_params(threads=1)
        seconds = min(_seconds(model, repeated) for _ in range(3))
        harness.figure(f"{name}: valid perplexity", trained.run.json["valid_perplexity"])
        harness.figure("  file, MB", trained.path.stat().st_size / 1e6)
        harness.figure("  M words a second", len(text.split()) / seconds / 1e6)


def _seconds(model: trfkit.TRFLanguageModel, text: Path) -> float:
    start = time.perf_counter()
    model.score_batch(text)
    return time.perf_counter() - start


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
    model, train = _novels(workshop, "10m")
    model.show_cost(minutes=60, gigabytes=8)
    _beside_kneser_ney(model, train, harness.corpus("novels/test.txt.xz"), 12)


def novels_compact(workshop: Workshop) -> None:
    whole, test = _novels(workshop, "10m")[0], harness.corpus("novels/test.txt.xz")
    small = workshop.make("novels-10m-compact", "compact", whole.path)
    small.show_cost()
    harness.figure("  MB", small.path.stat().st_size / 1e6, at_most=130)
    before, after = (trfkit.load(each.path).perplexity(test) for each in (whole, small))
    harness.figure("  test perplexity, by the stored SMC estimate", after)
    harness.figure("  above the full model's, %", (after / before - 1) * 100)


def pieces(workshop: Workshop) -> None:
    """On 1,024 subword pieces of 250,000 words, beside Kneser-Ney's best order."""
    lines = lzma.decompress(harness.corpus("novels/train-1m.txt.xz").read_bytes()).splitlines(True)
    (train := workshop.folder / "quarter.txt").write_bytes(b"".join(lines[: len(lines) // 4]))
    test, tokenizer = harness.corpus("novels/test.txt.xz"), "pieces:1024"
    model = workshop.make("pieces", "train", train, "--tokenizer", tokenizer)
    peers = (trfkit.NgramLanguageModel(order, tokenizer=tokenizer) for order in range(4, 9))
    best = min(peer.fit(train).perplexity(test) for peer in peers)
    harness.figure("  Kneser-Ney's best order", best)
    harness.figure("  below that, %", 100 * (1 - model.perplexity(test) / best), at_least=7)


def scale(workshop: Workshop) -> None:
    before = None
    for size in ("0.1m", "1m", "10m"):
        model = _novels(workshop, size)[0]
        model.show_cost()
        if before is not None:
            for name in ("seconds", "cpu_seconds", "peak_mib"):
                growth = getattr(model.run, name) / getattr(before, name)
                harness.figure(f"  {name}, times that on a tenth of the text", growth, at_most=10)
        before = model.run


def _novels(workshop: Workshop, size: str) -> tuple[Trained, Path]:
    train, valid = (harness.corpus(f"novels/{name}.txt.xz") for name in (f"train-{size}", "valid"))
    if size == "0.1m":
        lines = lzma.decompress(train.with_name("train-1m.txt.xz").read_bytes()).splitlines(True)
        ends = list(itertools.accumulate(len(line.split()) for line in lines))
        train = workshop.folder / "novels-0.1m.txt"
        train.write_bytes(b"".join(lines[: sum(end <= ends[-1] / 10 for end in ends)]))
    return workshop.make(f"novels-{size}", "train", train, "--valid", valid), train


def other_texts(workshop: Workshop) -> None:
    """With no option at all, so the TRF also holds out some lines to tune on."""
    for name in ("brown", "conll2002"):
        train, test = (words_of(name, part, workshop.folder) for part in ("train", "test"))
        model = workshop.make(name, "train", train)
        model.show_cost()
        _beside_kneser_ney(model, train, test, 8)


def _beside_kneser_ney(model: Trained, train: Path, test: Path, percent: float) -> None:
    peer = trfkit.NgramLanguageModel(5, as_is=True).fit(train)
    if set(peer.vocabulary_) != set(trfkit.load(model.path).vocabulary_):
        raise SystemExit("The vocabularies differ, so the perplexities do not compare.")
    ours, theirs = model.perplexity(test), peer.perplexity(test)
    harness.figure("  Kneser-Ney 5-gram", theirs)
    harness.figure("  below Kneser-Ney, %", 100 * (1 - ours / theirs), at_least=percent)


PARTS = [default, large, paper, pruned, features, other_texts, pieces, next_words]
PARTS += [novels, novels_compact, scale]

if __name__ == "__main__":
    main("TRF accuracy", {part.__name__.replace("_", "-"): part for part in PARTS})
