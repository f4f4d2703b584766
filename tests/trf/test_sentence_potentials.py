"""Potentials on whole sentences: their features, their training, and a user's own."""

import itertools
import pickle

import numpy as np
import pytest

import trfkit
from trfkit import ModelFileError, ParameterError, TRFLanguageModel
from trfkit._io import store
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._native import trf as native
from trfkit._trf import sentence_potentials, settings
from trfkit._trf.potentials import SentencePotential

LINES = ["w[1:2]", "repetition", "topic rank=16", "network units=16 words=2"]


def randomised(blank_toy):
    toy, rng = blank_toy(LINES, True), np.random.default_rng(0)
    for potential in toy.run.field.potentials:
        for array in potential.arrays.values():
            array[:] = (
                rng.normal(0, 0.5, array.shape) if array.dtype == np.float32 else [0, 1, 3, 4]
            )
    return toy, *toy.run.field.potentials


@pytest.mark.parametrize(
    ("words", "kinds"),
    [
        ([0, 1, 2], [0, 0, 0]),
        ([0, 1, 0, 0], [0, 0, 1, 0]),
        ([0, 1, 1, 1, 0], [0, 0, 1, 0, 2]),
        ([0, *[1] * 8, 0], [0, 0, 1, *[0] * 6, 3]),
        ([0, *[1] * 64, 0], [0, 0, 1, *[0] * 63]),
        ([0, 1, 2, 3, 0, 1, 2, 3], [0, 0, 0, 0, 2, 4, 0, 0]),
    ],
)
def test_kinds_of_repeat(blank_toy, words, kinds):
    repetition = randomised(blank_toy)[1]
    corpus = Corpus.from_lengths(words * 2, [len(words), 0, len(words)])
    counts = np.bincount(5 * repetition.arrays["bands"][words] + kinds, minlength=40)
    assert repetition.features(corpus).tolist() == [counts.tolist(), [0] * 40, counts.tolist()]
    assert repetition.score(corpus) == pytest.approx(
        repetition.features(corpus) @ repetition.weights
    )


def test_repeats_are_found_among_many_words_and_in_long_texts(width):
    rng = np.random.default_rng(0)
    pools = rng.integers(5000, size=(600, 150))
    rows = np.take_along_axis(pools, rng.integers(150, size=(600, 200)), 1).astype(np.int32)
    corpus, vectors = Corpus.from_rows(rows), rng.normal(size=(5000, 16)).astype(np.float32)
    is_new = np.ones(rows.shape, bool)
    for distance in range(1, 65):
        is_new[:, distance:] &= rows[:, distance:] != rows[:, :-distance]
    kept = vectors[rows] * is_new[:, :, None]
    own = np.square(kept).sum(axis=(1, 2))
    expected = (np.square(kept.sum(axis=1)).sum(axis=1) - own) / np.sqrt(own + 1)
    found = native.agreements(corpus.words, corpus.offsets, vectors)
    assert found == pytest.approx(expected, abs=1e-2)


def test_topic_and_network_follow_their_definitions(blank_toy, width):
    toy, _, topic, network = randomised(blank_toy)
    vectors, arrays = topic.arrays["vectors"], network.arrays
    agreements, outputs = topic.features(toy.all), network.features(toy.all)
    for sentence, place in list(toy.places.items())[::23]:
        products = vectors[list(set(sentence))] @ vectors[list(set(sentence))].T
        agreement = (products.sum() - products.trace()) / np.sqrt(1 + products.trace())
        assert agreements[place] == pytest.approx(np.clip(agreement, -3, [1, 3, 6, 12]), abs=1e-4)
        units = np.tanh(arrays["biases"] + arrays["inputs"][arrays["rows"][list(sentence)]].sum(0))
        assert outputs[place] == pytest.approx(units @ arrays["outputs"], abs=1e-4)


def test_the_networks_gradient_by_finite_differences(blank_toy):
    toy, *_, network = randomised(blank_toy)
    rng = np.random.default_rng(1)
    importances = rng.normal(size=len(toy.text))
    for name, slope in network.gradient(toy.text, importances).items():
        array, sides = network.arrays[name], []
        start, direction = array.copy(), rng.normal(size=array.shape)
        for step in (1e-3, -1e-3, 0):
            array[:] = start + step * direction
            sides.append(importances @ network.features(toy.text)[:, 0])
        assert (sides[0] - sides[1]) / 2e-3 == pytest.approx((slope * direction).sum(), rel=0.01)


def test_topic_vectors_tell_two_topics_apart(blank_toy):
    topic, rng = blank_toy(LINES, True).run.field.potentials[1], np.random.default_rng(0)
    words = rng.integers(0, 2, (200, 3)) + 2 * rng.integers(0, 2, (200, 1))
    words[::10] = rng.integers(0, 4, (20, 3))
    topic.prepare(ShardedText.of(Corpus.from_rows(words)), rng)
    same, mixed = topic.features(Corpus.from_rows(np.array([[0, 1], [0, 2]])))[:, 0]
    assert same > mixed


def test_joint_sa_teaches_the_network_what_no_ngram_can_see(tmp_path, monkeypatch):
    (tmp_path / "features").write_text("w[1]\nnetwork units=16 words=4\n")
    rows = np.random.default_rng(0).integers(0, 4, (4000, 5))
    rows = rows[(rows == 0).any(axis=1) != (rows == 3).any(axis=1)]
    monkeypatch.setattr(settings, "ADAM_RATE", 0.05)
    model = TRFLanguageModel(tmp_path / "features", max_iterations=600)
    model.fit(rows.astype(str).tolist())
    listed = list(itertools.product("0123", repeat=5))
    shares = np.exp(model.score_batch(listed))
    assert shares @ [("0" in line) != ("3" in line) for line in listed] > 0.85 * shares.sum()


class SameEnds(SentencePotential):
    prefix = "ends_"
    check = classmethod(lambda cls, options: None)
    shapes = classmethod(lambda cls, layout, options: {"weights": (1,)})

    def features(self, corpus):
        words = np.append(corpus.words, -1)
        return (words[corpus.offsets[:-1]] == words[corpus.offsets[1:] - 1])[:, None] * (
            corpus.lengths[:, None] > 1
        )


def test_a_new_kind_needs_only_its_class_and_a_keyword(tmp_path, monkeypatch):
    monkeypatch.setitem(sentence_potentials.KINDS, "ends", SameEnds)
    (tmp_path / "features").write_text("w[1]\nends\n")
    text = [f"{a} {b} {a}" for a in "abc" for b in "abc"] * 100
    TRFLanguageModel(tmp_path / "features", max_iterations=200).fit(text).save(tmp_path / "model")
    model = trfkit.load(tmp_path / "model")
    assert model.score("a b a") > model.score("a b c") + 2


def unclosed(sentences):
    return [words.count("(") != words.count(")") for words in sentences]


@pytest.fixture(scope="module")
def bracketed():
    rng, lines = np.random.default_rng(0), []
    for number in range(600):
        words = list(rng.choice(list("abcd"), 9))
        if number % 2:
            words[rng.integers(3)], words[6 + rng.integers(3)] = "(", ")"
        lines.append(" ".join(words))
    return lines


@pytest.fixture(scope="module")
def own(bracketed, tmp_path_factory):
    (path := tmp_path_factory.mktemp("own") / "features").write_text("w[1:2]\n")
    model = TRFLanguageModel(path, sentence_features=unclosed, max_iterations=200, seed=2)
    return model.fit(bracketed[:400], bracketed[400:500])


def test_a_users_function_is_trained_normalised_and_sampled(own, bracketed):
    without = TRFLanguageModel(own.features, max_iterations=0).fit(bracketed[:400])
    assert own.perplexity(bracketed[500:]) < 0.97 * without.perplexity(bracketed[500:])
    assert (own.normalizer_, own.check_["outcome"]) == ("smc", "passed")
    ours, theirs = (sum(unclosed([s.split() for s in m.sample(2000)])) for m in (own, without))
    assert ours < theirs / 3  # It is 0.26 ± 0.02 times as many.
    assert sum(score for _, score in own.score_words("( a")) == pytest.approx(own.score("( a"))


def test_a_file_needs_the_same_function_again(own, bracketed, tmp_path, command):
    own.save(path := tmp_path / "model")
    loaded = trfkit.load(path)
    with pytest.raises(ParameterError, match="holds no code"):
        loaded.score("a")
    assert "sentence_features" in command("lm", "score", path, stdin="a\n", status=2).stderr
    with pytest.raises(ParameterError, match="give the same function"):
        loaded.set_params(sentence_features=lambda lines: list(map(len, lines))).score("a")
    loaded.set_params(sentence_features=unclosed)
    for again in (loaded, pickle.loads(pickle.dumps(own))):
        assert again.score_batch(["( a", ""]).tolist() == own.score_batch(["( a", ""]).tolist()
    assert (
        loaded.adapt(bracketed[500:]).score("( a a a a a a a a")
        < loaded.score("( a a a a a a a )") - 2
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (3, "must be a function"),
        (lambda lines: 1, "for each sentence"),
        (lambda lines: [["x"]] * len(lines), "for each sentence"),
        (lambda lines: [np.nan] * len(lines), "finite"),
        (lambda lines: np.ones((len(lines), len(lines))), "as many"),
        (lambda lines: np.arange(len(lines)), "that sentence alone"),
    ],
)
def test_a_bad_function_is_named(bracketed, function, message):
    with pytest.raises(ParameterError, match=message):
        TRFLanguageModel(sentence_features=function).fit(bracketed[:20])


def test_a_functions_own_error_reaches_the_caller_from_the_draws(own):
    def failing(sentences):
        return unclosed(sentences) if len(sentences) <= 128 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        pickle.loads(pickle.dumps(own)).set_params(sentence_features=failing).normalize()


@pytest.fixture(scope="module")
def preset(stories):
    text = [f"{line[:12]} {number % 300}" for number, line in enumerate(stories["train"][:600])]
    return TRFLanguageModel(max_iterations=20).fit(text[:500], text[500:]), text


@pytest.mark.usefixtures("rough_normalisers")
def test_presets_have_them_only_for_words_and_with_a_reference_model(preset):
    model, text = preset
    assert "repetition" in model._describe()["templates"]
    for params, texts in (
        ({"init": "zero", "unchecked": True}, [text, text]),
        ({"vocab_size": 9}, [text, text]),
    ):
        other = TRFLanguageModel(max_iterations=0, **params).fit(*(t[:300] for t in texts))
        assert not other._fitted.potentials


def test_a_band_that_would_mislead_the_kernel_is_refused(preset, tmp_path):
    preset[0].save(tmp_path / "model")
    contents = store.read(tmp_path / "model")
    arrays = {**contents.arrays, "repetition_bands": contents.arrays["repetition_bands"] + 8}
    store.write(tmp_path / "bad", store.Contents(contents.kind, contents.meta, arrays))
    with pytest.raises(ModelFileError, match="damaged"):
        trfkit.load(tmp_path / "bad")
