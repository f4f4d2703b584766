"""language-models.md, trf.md, smaller-models.md, large-corpora.md and from-kenlm.md."""

import bz2
import gzip
import json
import lzma
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trfkit
from trfkit import InterpolatedLanguageModel, NgramLanguageModel, TRFLanguageModel
from trfkit.compat import kenlm

GOOD, BAD = "the sailor loads the boat", "boat the the loads sailor"
TEXT = [
    f"{who} {does} {what}".strip()
    for who in ("the sailor", "a pilot", "the old diver", "sailors")
    for does in ("loads", "paints", "sees")
    for what in ("the boat", "a net", "the sail", "")
]


@pytest.fixture(scope="module")
def models():
    return {
        "kn.model": NgramLanguageModel(order=3).fit(TEXT),
        "trf.model": TRFLanguageModel(max_iterations=8, threads=1).fit(TEXT, TEXT[::5]),
    }


@pytest.fixture(autouse=True)
def files(folder, write, models):
    for name, lines in ("train", TEXT), ("valid", TEXT[::5]), ("test", TEXT[1::6]):
        write(f"{name}.txt", "\n".join(lines) + "\n")
    for name, model in models.items():
        model.save(name)


@pytest.mark.parametrize("name", ["kn.model", "trf.model"])
def test_scoring_and_sampling(name, run):
    model = trfkit.load(name)
    score = model.score(GOOD)
    assert model.score(BAD) < score < 0
    assert model.score(GOOD.split()) == model.score(f"<s> {GOOD} </s>") == score
    assert model.score_batch([GOOD]) == pytest.approx([score])
    assert list(model.score_stream(iter([GOOD]))) == pytest.approx([score])
    words, shares = zip(*model.score_words(GOOD), strict=True)
    assert (words, sum(shares)) == ((*GOOD.split(), "</s>"), pytest.approx(score, abs=1e-3))
    assert float(run(f"lm score {name}", GOOD + "\n")) == pytest.approx(score, abs=1e-3)
    assert "sailor" in run(f"lm score {name} - --per-word --threads 2", GOOD + "\n")

    result = model.evaluate([GOOD, "the zebra"])
    assert [result[key] for key in ("sentences", "tokens", "oov")] == [2, 9, 1]
    assert 0.1 < result["oov_rate"] < 0.15
    assert result["perplexity"] == pytest.approx(math.exp(-result["log_probability"] / 9))
    printed = run(f"lm eval {name} test.txt --json")["perplexity"]
    assert printed == pytest.approx(model.perplexity(Path("test.txt")))
    assert list(model.count_unknown([GOOD, "the zebra"])) == [0, 1]
    assert "boat" in model
    assert "boat" in model.vocabulary_
    assert "zebra" not in model
    assert model.sample(3, seed=1) == model.sample(3, seed=1)
    assert len(run(f"lm sample {name} -n 3").splitlines()) == 3
    with pytest.raises(trfkit.TrfkitError):
        model.perplexity("test.txt")


def test_files_and_folders(write, run):
    text = Path("train.txt").read_bytes()
    write("corpus/.hidden", "zebra\n")
    for name, module in ("a.gz", gzip), ("b.bz2", bz2), ("c.xz", lzma):
        Path("corpus", name).write_bytes(module.compress(text))
    whole = NgramLanguageModel().fit(TEXT * 3).score(GOOD)
    run("lm train corpus -o m --model kn --memory-limit 2 --temp-dir .")
    assert trfkit.load("m").score(GOOD) == pytest.approx(whole)
    assert NgramLanguageModel(memory_limit=2).fit(Path("corpus")).score(GOOD) == whole
    assert NgramLanguageModel().fit([Path("train.txt"), *[Path("corpus/a.gz")] * 2]).score(
        GOOD
    ) == pytest.approx(whole)
    run("lm score m corpus -o scores")
    assert gzip.decompress(Path("scores/a.gz").read_bytes()).decode() == run("lm score m train.txt")
    write("latin.txt", "café noir\n", "latin-1")
    run("lm train latin.txt train.txt -o m --model kn --encoding latin-1")
    assert "café" in trfkit.load("m")


def test_filtering_documents(run):
    lines = "".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in enumerate([GOOD, BAD]))
    kept = json.loads(run("lm score kn.model --max-perplexity 5", lines))
    assert [kept[key] for key in ("id", "text", "tokens", "oov")] == [0, GOOD, 6, 0]
    assert kept["perplexity"] == pytest.approx(math.exp(-kept["log_probability"] / 6), rel=1e-3)
    other = run("lm score kn.model --field body", json.dumps({"body": GOOD}) + "\n")
    assert json.loads(other)["perplexity"] == kept["perplexity"]


def test_kneser_ney(write, run):
    model = trfkit.load("kn.model")
    assert len(model.ngram_counts_) == len(model.discounts_) == 3
    assert len(list(model.score_ngrams(GOOD, bos=True, eos=False))) == 5
    run("lm train train.txt -o m --model kn --order 3 --prune 0,0,1")
    pruned = NgramLanguageModel(order=3, prune=(0, 0, 1)).fit(TEXT)
    assert list(trfkit.load("m").ngram_counts_) == list(pruned.ngram_counts_)
    assert pruned.ngram_counts_[2] < model.ngram_counts_[2]

    write("words", "the 9\nzebra 1\n")
    run("lm train train.txt -o listed --model kn --vocab words")
    for listed in trfkit.load("listed"), NgramLanguageModel(vocab=["the", "zebra"]).fit(TEXT):
        assert [word in listed for word in ("the", "zebra", "boat")] == [True, True, False]
    run("lm train train.txt -o few --model kn --vocab-size 2")
    for few in trfkit.load("few"), NgramLanguageModel(vocab_size=2).fit(TEXT):
        assert [word in few for word in ("the", "boat")] == [True, False]
    run("lm train train.txt -o letters --model kn --characters")
    for letters in trfkit.load("letters"), NgramLanguageModel(characters=True).fit(TEXT):
        assert [word for word, _ in letters.score_words("a b")] == ["a", "▁", "b", "</s>"]


def test_arpa_files(run):
    model = trfkit.load("kn.model")
    run("lm export kn.model -o kn.arpa.gz")
    run("lm import kn.arpa.gz -o again.model --encoding utf-8")
    run("lm import - -o piped.model", run("lm export kn.model -o -"))
    run("lm train train.txt --model kn --order 3 -o trained.arpa")
    model.save_arpa("a.arpa")
    model.save("b.arpa")
    assert "\\data\\" in Path("b.arpa").read_text()
    NgramLanguageModel.from_arpa("a.arpa").save("c.model")
    for name in "kn.arpa.gz", "again.model", "piped.model", "trained.arpa", "b.arpa", "c.model":
        assert trfkit.load(name).score(GOOD) == pytest.approx(model.score(GOOD), abs=1e-4)


def test_interpolation(run):
    trf, kn = trfkit.load("trf.model"), trfkit.load("kn.model")
    run("lm interpolate trf.model kn.model --valid valid.txt -o mixed.model")
    mixed = InterpolatedLanguageModel([trf, kn]).fit(Path("valid.txt"))
    assert sum(mixed.weights_) == pytest.approx(1)
    assert trfkit.load("mixed.model").score(GOOD) == pytest.approx(mixed.score(GOOD), abs=1e-3)
    assert run("lm eval mixed.model test.txt --json")["normalizer"]
    assert len(mixed.sample(2)) == 2

    run("lm interpolate trf.model kn.model --weights 7,3 --method log-linear -o product.model")
    expected = 0.7 * trf.score(GOOD) + 0.3 * kn.score(GOOD)
    assert trfkit.load("product.model").score(GOOD) == pytest.approx(expected, abs=1e-3)
    assert run("lm eval product.model test.txt --json")["normalized"] is False

    bigram = NgramLanguageModel(2).fit(TEXT)
    linear = InterpolatedLanguageModel([kn, bigram], weights=[0.5, 0.5]).fit()
    shares = [[share for _, share in part.score_words(GOOD)] for part in (kn, bigram)]
    assert linear.score(GOOD) == pytest.approx(np.log(np.exp(shares).mean(0)).sum(), abs=1e-4)
    linear.save_arpa("mixed.arpa")
    assert trfkit.load("mixed.arpa").score(GOOD) == pytest.approx(linear.score(GOOD), abs=1e-3)


def test_word_classes(write, run):
    write("classes.tsv", printed := run("lm cluster train.txt --classes 4 --seed 0"))
    classes = dict(line.split() for line in printed.splitlines())
    assert classes["loads"] == classes["paints"] != classes["the"]
    assert len(set(trfkit.cluster_words(Path("train.txt"), 4).values())) == 4
    run("lm train train.txt -o m --classes classes.tsv --features paper --max-iterations 4")
    assert trfkit.load("m").score(GOOD) > trfkit.load("m").score(BAD)


def test_smaller_ngram_models(write, sample, run):
    write("long.txt", "".join(sample("text.train.txt", 400)))
    run("lm train long.txt -o full.model --model kn")
    size = Path("full.model").stat().st_size
    run("lm compact full.model -o small.model")
    run("lm compact full.model -o smaller.model --size 0.4")
    run("lm prune full.model -o pruned.model --size 0.05MB")
    trfkit.load("full.model").compact(size=None).save("a.model")
    trfkit.load("full.model").prune_to(0.7).save("b.model")
    for name, most in {
        "small": 0.6,
        "smaller": 0.4,
        "pruned": 5e4 / size,
        "a": 0.6,
        "b": 0.7,
    }.items():
        assert Path(f"{name}.model").stat().st_size <= most * size
        assert trfkit.load(f"{name}.model").sample(1)


def test_a_trained_trf(write, run):
    model = trfkit.load("trf.model")
    assert model.check_["outcome"] in {"passed", "repaired"}
    assert model.history_
    assert model.evaluate(Path("test.txt"))["normalizer"]
    assert run("info trf.model --json")["kind"] == "trf"
    write("news.txt", "the pilot sees the net\n" * 9)
    run("lm normalize trf.model --particles 5000 --seed 1 --method smc -o checked.trf")
    run("lm prune trf.model --size 0.9 -o small.trf")
    run("lm compact trf.model -o compact.trf")
    run("lm adapt trf.model news.txt -o news.trf --max-iterations 4")
    for name in "checked", "small", "compact":
        perplexity = trfkit.load(f"{name}.trf").perplexity(TEXT)
        assert perplexity == pytest.approx(model.perplexity(TEXT), rel=0.25)
    assert Path("small.trf").stat().st_size <= 0.9 * Path("trf.model").stat().st_size
    news = Path("news.txt")
    assert trfkit.load("news.trf").perplexity(news) < model.perplexity(news)
    assert model.normalize() is model
    assert model.adapt(news, news) is model
    assert model.prune(0.9) is model
    assert model.compact() is model
    with pytest.raises(trfkit.TrfkitError):
        model.sample(1)


def test_the_options_of_a_trf(write, run):
    patterns = "// Notation.\nw[1:3] 002\nc[2]\nw[2]-[1]w[1]\nc[1]-[2:3]c[1]\nc[1:2]w[1]\n"
    others = "vectors rank=16 reach=4\nrepetition\ntopic rank=16\nnetwork units=16 words=4\n"
    write("own", patterns + others)
    options = "--valid valid.txt --classes 3 --max-iterations 4 --memory-limit 8 --threads 1"
    assert run(f"lm train train.txt -o a --features own {options} --checkpoint run --json")
    run(f"lm train train.txt valid.txt -o b --features large --vocab-size 20 {options} --seed 1")
    for name in "ab":
        assert trfkit.load(name).perplexity(TEXT) < 6


def test_a_trf_from_zero_and_its_normalisers(write, run):
    write("letters.txt", "ab\nba\naab\nabb\nb\n" * 4)
    write("own", "w[1:2]\n")
    options = "--characters --features own --init zero --max-iterations 50 --threads 1"
    run(f"lm train letters.txt -o a {options} --moves published")
    assert run("lm normalize a --method ais --lengths 2 --json")
    model = TRFLanguageModel(features="own", characters=True, init="zero", moves="all", classes=2)
    model.set_params(max_iterations=50, seed=1, threads=1, memory_limit=8, vocab_size=9)
    model.fit(Path("letters.txt"), checkpoint="run")
    (exact, _), (sampled, errors) = model.estimate_log_z("exact"), model.estimate_log_z("smc")
    assert sampled == pytest.approx(exact, abs=0.05)
    assert max(errors.values()) < 0.05


def test_your_own_features():
    def unclosed(sentences):
        return [words.count("(") != words.count(")") for words in sentences]

    text = ["( a )", "a ( b a )", "b a", "( b ) a"] * 5
    model = TRFLanguageModel(sentence_features=unclosed, max_iterations=20, threads=1)
    model.fit(text, text[:4]).save("own.trf")
    again = trfkit.load("own.trf").set_params(sentence_features=unclosed)
    assert again.score("( a") == model.score("( a") < model.score("( a )")


@pytest.mark.parametrize("name", ["kn.model", "trf.model"])
def test_the_kenlm_module(name):
    config = kenlm.Config()
    config.load_method, config.arpa_complain = kenlm.LoadMethod.LAZY, kenlm.ARPALoadComplain.NONE
    model = kenlm.Model(name, config)
    score = model.score(GOOD)
    assert score == pytest.approx(trfkit.load(name).score(GOOD) / math.log(10), abs=1e-4)
    assert model.perplexity(GOOD) == pytest.approx(10 ** (-score / 6), rel=1e-4)
    assert sum(each[0] for each in model.full_scores(GOOD)) == pytest.approx(score, abs=1e-4)
    assert model.score(GOOD, bos=False, eos=False) != score
    before, total = kenlm.State(), 0
    model.BeginSentenceWrite(before)
    for word in [*GOOD.split(), "</s>"]:
        total += model.BaseScore(before, word, after := kenlm.State())
        before = after
    assert total == pytest.approx(score, abs=1e-4)
    model.NullContextWrite(before)
    assert isinstance(model.BaseFullScore(before, "the", kenlm.State()), kenlm.FullScoreReturn)
    assert "boat" in model
    assert model.order >= 3
    assert model.path.endswith(name.encode())
    assert kenlm.LanguageModel(name).score(GOOD) == score


def test_install():
    program = "import trfkit.compat as c; c.install(); import kenlm; kenlm.Model('trf.model')"
    subprocess.run([sys.executable, "-c", program], check=True)
