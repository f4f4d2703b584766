"""Compact, pruned and mixed n-gram models, and vocabularies from a list."""

import copy
import pickle

import numpy as np
import pytest

import trfkit
from trfkit._io.folders import DATA
from trfkit._ngram import reshaping

TRAIN, VALID = DATA / "samples/text.train.txt", DATA / "samples/text.valid.txt"
LINES = VALID.read_text().splitlines()


def fitted(order=4, text=TRAIN, **params):
    return trfkit.NgramLanguageModel(order, **params).fit(text)


def next_words(model, history):
    """The probability of every word, and of the end."""
    last = [model.score_words([*history, word])[-2][1] for word in model.vocabulary_]
    return np.exp([*last, model.score_words(history)[-1][1]])


def histories():
    return [line.split()[:size] for line in LINES[:3] for size in (0, 1, 2, 5)]


@pytest.mark.parametrize("order", [1, 2, 5])
def test_a_compact_model_keeps_every_ngram_and_nearly_its_weights(order, tmp_path):
    full, small = fitted(order), fitted(order).compact()
    small.save(tmp_path / "small")
    for same in (trfkit.load(tmp_path / "small"), pickle.loads(pickle.dumps(small))):
        assert same.score_batch(LINES).tolist() == [small.score(line) for line in LINES]
    for line in [*LINES[:50], *TRAIN.read_text().splitlines()[:50], "", "zebra the"]:
        for bos in (True, False):
            rows = zip(*(m.score_ngrams(line, bos=bos) for m in (small, full)), strict=True)
            assert all(a[::2] == b[::2] and abs(a[1] - b[1]) < 0.12 for a, b in rows)
    assert small.perplexity(VALID) == pytest.approx(full.perplexity(VALID), rel=1e-3)
    small.save(tmp_path / "small.arpa")
    assert trfkit.load(tmp_path / "small.arpa").score_batch(LINES) == pytest.approx(
        small.score_batch(LINES)
    )
    assert len(small.sample(3)) == 3


def test_compacting_tiny_models():
    for text in (["a"], ["a b", "b a a"]):
        scores = fitted(5, text).score_batch(["a b", "c"])
        assert fitted(5, text).compact().score_batch(["a b", "c"]) == pytest.approx(scores)


@pytest.mark.parametrize("verb", ["prune", "compact"])
def test_sizes_are_kept(verb, command, tmp_path):
    fitted().save(source := tmp_path / "full")
    perplexities = []
    for size in (60_000, 40_000):
        command("lm", verb, source, "-o", tmp_path / "small", "--size", f"{size / 1000}kB")
        assert 0.8 * size < (tmp_path / "small").stat().st_size <= size
        perplexities.append(trfkit.load(tmp_path / "small").perplexity(TRAIN))
    assert perplexities[0] < perplexities[1]
    failed = command("lm", verb, source, "-o", tmp_path / "small", "--size", "1B", status=2)
    assert "unigrams alone" in failed.stderr
    assert "also an input" in command("lm", "compact", source, "-o", source, status=2).stderr


def test_a_pruned_model_sums_to_one():
    model = fitted().prune_to(0.2)
    assert sum(model.ngram_counts_) < 0.2 * sum(fitted().ngram_counts_)
    assert [next_words(model, history).sum() for history in histories()] == pytest.approx(
        [1] * 12, 1e-5
    )
    assert fitted().prune_to(1).ngram_counts_ == fitted().ngram_counts_


def test_an_ngrams_loss_is_the_relative_entropy_of_dropping_it():
    model = fitted(2, ["a b", "a c a", "b b a", "a b c"])
    tables, before = model._tables, next_words(model, ["a"])
    bigrams, first = copy.copy(model), next_words(model, [])
    number = model.vocabulary_.index
    (_, words), (_, slots) = tables.filled()
    dropped = tables.native.locate(np.array([[number("a"), number("b")]], np.int32), 2)[0]
    rows = reshaping._rows(tables, 1, words), reshaping._rows(tables, 2, slots[slots != dropped])
    model._adopt(model._vocabulary, reshaping.normalized(rows), ())
    divergence = before @ np.log(before / next_words(model, ["a"]))
    # How often "a" is the history, from the bigram chain's eigenvector. The end leads to the start.
    chain = np.array([*(next_words(bigrams, [word]) for word in model.vocabulary_), first])
    share = np.linalg.matrix_power(chain, 200)[0, number("a")]
    assert reshaping._losses(tables)[1][dropped] == pytest.approx(share * divergence, rel=2e-3)


def test_a_mixture_as_arpa(command, tmp_path):
    lines = TRAIN.read_text().splitlines()
    parts = [fitted(2, lines[:100]), fitted(3, lines[100:700]).compact()]
    mixed = trfkit.InterpolatedLanguageModel(parts, weights=[1, 2]).fit()
    mixed.save(tmp_path / "mixed")
    command("lm", "export", tmp_path / "mixed", "-o", tmp_path / "mixed.arpa")
    static = trfkit.load(tmp_path / "mixed.arpa")
    # Every trigram of these is listed, and so exact.
    assert static.score_batch(lines[100:200]) == pytest.approx(
        mixed.score_batch(lines[100:200]), 1e-6
    )
    assert [next_words(static, history).sum() for history in histories()] == pytest.approx(
        [1] * 12, 1e-3
    )
    assert static.perplexity(VALID) == pytest.approx(mixed.perplexity(VALID), rel=0.03)
    with pytest.raises(trfkit.ParameterError, match="only a linear mixture"):
        mixed.set_params(method="log-linear").fit().save(tmp_path / "not.arpa")
    assert not (tmp_path / "not.arpa").exists()


@pytest.mark.parametrize(
    "listed",
    [
        "a\nb\nunseen\n",
        "\ufeffa b unseen\r\n",
        "<eps> 0\na 1\nb 2\nunseen 3\n#0 4\n<s> 5\n</s> 6\n",
        "   7 a\n   3 b\n   1 unseen\n",
        "<unk>\na\n\nb\na\nunseen",
    ],
)
def test_a_vocabulary_from_a_file(listed, command, tmp_path):
    (tmp_path / "words").write_bytes(listed.encode())
    options = "--model", "kn", "--vocab", tmp_path / "words", "-o", tmp_path / "model"
    command("lm", "train", *options, stdin="a b c\nb a d a\n")
    model = trfkit.load(tmp_path / "model")
    assert set(model.vocabulary_) == {"a", "b", "unseen", "<unk>"}
    same = fitted(5, ["a b <unk>", "b a <unk> a"], vocab={"unseen", "b", "a"})
    assert model.set_params(as_is=True).score("a unseen c") == same.score("a unseen <unk>") > -20
    assert next_words(model, ["a"]).sum() == pytest.approx(1)


def test_bad_vocabularies():
    for params, said in [
        ({"vocab": ["the"], "vocab_size": 3}, "not both"),
        ({"vocab": ["a b"]}, "without white space"),
        ({"vocab": 3}, "must be a file"),
        ({"vocab": []}, "no words"),
        ({"vocab": ["THE"]}, "none of the words"),
        ({"vocab": ["the"], "characters": True}, "single characters"),
    ]:
        with pytest.raises(trfkit.TrfkitError, match=said):
            fitted(**params)


def test_one_sentence_follows_a_model_that_changes():
    model = fitted()
    odd = ["", "<s> the </s>", "the\nsailor", ["the", "a b"], "é " * 700, "the " * 600, "a " * 1024]
    for change in (lambda: model.fit(VALID), lambda: model.prune_to(0.3), model.compact):
        model.score("the")
        change()
        assert [model.score(line) for line in odd] == pytest.approx(
            model.score_batch(odd), rel=1e-12
        )
