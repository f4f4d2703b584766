"""What holds for every language model, in Python and on the command line."""

import copy
import math
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle, islice

import numpy as np
import pytest

import trfkit
from trfkit import InterpolatedLanguageModel, NgramLanguageModel, TRFLanguageModel


def sentences(seed, count):
    rng = random.Random(seed)
    slots = (["the", "a", ""], ["cat", "dog", "猫"], ["sat", "ran", "ran far", ""])
    chosen = (
        [rng.choices(slot, [6, 3, 1, 2][: len(slot)])[0] for slot in slots] for _ in range(count)
    )
    return [" ".join(filter(None, words)) for words in chosen]


TRAIN, HELD_OUT = sentences(0, 300), sentences(1, 40)
AWKWARD = ["", "never seen", "<unk> </s> cat", "the cat " * 200, "x" * 100_000]


def mixture(*names, **params):
    return InterpolatedLanguageModel(list(map(built, names)), **params)


BUILDERS = {
    "ngram": lambda: NgramLanguageModel(3).fit(TRAIN),
    "unigram": lambda: NgramLanguageModel(1, vocab_size=5).fit(TRAIN),
    "trf": lambda: TRFLanguageModel(max_iterations=20, threads=1).fit(TRAIN, HELD_OUT),
    "linear": lambda: mixture("ngram", "unigram", weights=[2, 1]).fit(),
    "log-linear": lambda: mixture("ngram", "unigram", method="log-linear", weights=[4, 1]).fit(),
    "linear with a trf": lambda: mixture("trf", "unigram", weights=[2, 1]).fit(),
    "log-linear with a trf": lambda: mixture(
        "trf", "ngram", method="log-linear", weights=[1, 1]
    ).fit(),
}


@cache
def built(name):
    return BUILDERS[name]()


@pytest.fixture(scope="module", params=BUILDERS)
def model(request):
    return built(request.param)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "model"
    model.save(path)
    return path


def test_every_line_gets_one_finite_score(model):
    scores = model.score_batch([*AWKWARD, "cat " * 100_000])
    assert scores.shape == (len(AWKWARD) + 1,)
    assert np.isfinite(scores).all()
    assert (scores < 0).all()
    assert model.score_batch([]).shape == (0,)


def test_every_way_of_scoring_agrees(model, tmp_path):
    text = HELD_OUT + AWKWARD
    (tmp_path / "text").write_text("\n".join(text), encoding="utf-8")
    expected = pytest.approx([model.score(sentence) for sentence in text], rel=1e-6)
    assert model.score_batch(text) == expected
    assert model.score_batch(sentence.split() for sentence in text) == expected
    assert list(model.score_stream(tmp_path / "text")) == expected
    summed = [sum(score for _, score in model.score_words(sentence)) for sentence in text]
    assert summed == pytest.approx(model.score_batch(text), rel=1e-5)


def test_a_stream_is_lazy(model):
    first = list(islice(model.score_stream(cycle(HELD_OUT)), 3))
    assert first == pytest.approx(model.score_batch(HELD_OUT[:3]))


def test_threads_change_nothing(saved):
    text = sentences(2, 1000) * 60
    one, three = (trfkit.load(saved).set_params(threads=threads) for threads in (1, 3))
    expected = one.score_batch(text)
    with ThreadPoolExecutor(2) as pool:
        for scores in pool.map(three.score_batch, [text] * 2):
            np.testing.assert_array_equal(scores, expected)


def test_unknown_words(model):
    as_is = copy.copy(model).set_params(as_is=True)
    assert as_is.score("the zebra") == as_is.score("the Cat.") == as_is.score("the <unk>")
    assert model.score("the zzqxzzqx") < model.score("the cats") < model.score("the <unk>")
    assert model.score("“The CAT, sat!”") == model.score("the cat sat")
    assert [word for word, _ in model.score_words("the zebra")] == ["the", "<unk>", "</s>"]
    assert model.count_unknown(["zebra the <unk>", "", "cat"]).tolist() == [2, 0, 0]
    assert [word in model for word in ("cat", "zebra", "<unk>")] == [True, False, False]
    assert {"cat", "<unk>"} <= set(model.vocabulary_)


def test_evaluation(model):
    result = model.evaluate(["the cat", "", "the zebra sat"])
    total = model.score("the cat") + model.score("the zebra sat")
    assert (result["tokens"], result["sentences"], result["oov"]) == (7, 2, 1)
    assert result["oov_rate"] == 1 / 5
    assert result["perplexity"] == pytest.approx(math.exp(-total / 7))
    as_is = copy.copy(model).set_params(as_is=True)
    assert as_is.perplexity(HELD_OUT) < len(model.vocabulary_) + 1
    with pytest.raises(trfkit.InputError, match="no words"):
        model.evaluate([""])


def test_samples_follow_the_scores(model):
    drawn = Counter(model.sample(6000, seed=1))
    commonest, counts = zip(*drawn.most_common(6), strict=True)
    probabilities = np.exp(model.score_batch(commonest))
    if not model.evaluate(HELD_OUT).get("normalized", True):
        probabilities *= sum(counts) / 6000 / probabilities.sum()
    expected = 6000 * probabilities
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected)).all()


def test_samples_depend_on_the_seed_alone(model):
    assert model.sample(20, seed=3) == model.sample(20, seed=3) != model.sample(20, seed=4)
    assert model.sample(0) == []
    with pytest.raises(trfkit.ParameterError, match="count"):
        model.sample(-1)


def test_saving_and_pickling_change_nothing(model, saved):
    text = HELD_OUT + AWKWARD
    loaded = trfkit.load(saved)
    for again in (loaded, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(loaded))):
        assert type(again) is type(model)
        np.testing.assert_array_equal(again.score_batch(text), model.score_batch(text))
        assert again.sample(5) == model.sample(5)


def test_misuse_is_named(model):
    unfitted = type(model)(**model.get_params())
    for method in ("score", "score_batch", "score_stream", "score_words", "evaluate"):
        with pytest.raises(trfkit.NotFittedError):
            getattr(unfitted, method)(["a"])
    with pytest.raises(trfkit.NotFittedError):
        unfitted.sample()
    with pytest.raises(trfkit.InputError, match="list of sentences"):
        model.score_batch("the cat")


def test_commands(model, saved, command):
    text = ["the cat", "", "a zebra ran"]
    lines, expected = "\r\n".join(text), pytest.approx(model.score_batch(text), abs=1e-5)
    printed = command("lm", "score", saved, stdin=lines).stdout
    assert list(map(float, printed.splitlines())) == expected
    assert command.json("lm", "score", saved, stdin=lines)["scores"] == expected
    assert command.json("lm", "eval", saved, "-", stdin=lines) == model.evaluate(text)
    sampled = command("lm", "sample", saved, "-n", 4, "--seed", 2).stdout
    assert sampled.splitlines() == model.sample(4, seed=2)
    assert command.json("info", saved)["kind"] == model._kind


def test_the_next_words_probabilities(model):
    prefixes = ["", "the", "the cat ran", "never seen", "a dog " * 40]
    rows = model.next_log_probabilities(prefixes)
    assert rows.shape == (len(prefixes), len(model.vocabulary_) + 1)
    assert np.exp(rows).sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert model.next_log_probabilities([]).shape == (0, rows.shape[1])
    for prefix, row in zip(prefixes, rows, strict=True):
        scores = [model.score_words(f"{prefix} {word}")[-2][1] for word in model.vocabulary_]
        shift = row[:-1] - scores  # A log-linear mixture's scores are not normalised.
        is_normalized = getattr(model, "method", "linear") == "linear"
        assert shift == pytest.approx(0 if is_normalized else shift[0], abs=1e-4)
