"""The default model: an exact reference model, and a capped tilt."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

import trfkit
from tests.released import zoo
from trfkit import InputError, InterpolatedLanguageModel, NgramLanguageModel, TRFLanguageModel
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import sampled_z
from trfkit._native.trf import MIXING_BINS
from trfkit._trf import settings
from trfkit._trf.reference import Reference, kneser_ney
from trfkit._trf.training import tilt


@pytest.fixture(params=[[], ["vectors rank=16 reach=2"]], ids=["sparse", "vectors"])
def reference(request, blank_toy):
    """With random weights, and with 4-grams that a cut-off has thinned."""
    lines = ["w[1:4] 1112", "c[1:3]", "w[1]-[1]w[1]", "c[1]w[1]", *request.param]
    field, rng = blank_toy(lines, True).run.field, np.random.default_rng(0)
    for array in field.parameters().values():
        array[:] = rng.normal(0, 0.4, array.shape)
    mixing = rng.random(MIXING_BINS, np.float32)
    return Reference(field.as_softmax(), kneser_ney(field.tree), mixing)


def test_every_history_has_a_distribution_and_scoring_reads_it(reference, width):
    layout = reference.field.layout
    for size in range(6):
        rows = np.array(list(itertools.product(range(layout.end), repeat=size)), np.int32)
        logs = reference.native.next(layout.last_windows(Corpus.from_rows(rows)))
        assert np.exp(logs).sum(axis=1) == pytest.approx(1, abs=1e-5)
        ends = reference.word_scores(Corpus.from_rows(rows))[size :: size + 1]
        assert ends == pytest.approx(logs[:, -1], abs=1e-5)
        longer = Corpus.from_rows(np.column_stack([rows, np.full(len(rows), 2)]))
        assert reference.word_scores(longer)[size :: size + 2] == pytest.approx(
            logs[:, 2], abs=1e-5
        )


def test_draws_follow_the_scores(reference, width):
    drawn = reference.draw(40_000, np.random.default_rng(0))
    counts = Counter(tuple(words.tolist()) for words in np.split(drawn.words, drawn.offsets[1:-1]))
    for size in range(4):
        listed = list(itertools.product(range(4), repeat=size))
        scores = reference.word_scores(Corpus.from_rows(np.array(listed, np.int32)))
        expected = len(drawn) * np.exp(scores.reshape(len(listed), -1).sum(axis=1))
        misses = np.array([counts[line] for line in listed]) - expected
        assert (np.abs(misses) < 5 * np.sqrt(expected) + 3).all()


@pytest.fixture(scope="module")
def storyteller(stories):
    """Its rows are longer than a vector, and its contexts are found in all three ways."""
    model = TRFLanguageModel(classes=20, max_iterations=0, threads=1).fit(stories["train"][:600])
    assert len(model._fitted.arrays["bases"]) > 1
    assert len(model._fitted.arrays["listed"])
    return model


def test_its_kneser_ney_is_the_ngram_models(storyteller, stories):
    test, peer = stories["test"][:100], NgramLanguageModel(5).fit(stories["train"][:600])
    ours = storyteller._fitted.reference.parts(storyteller._vocabulary.encode(test))[:, 1]
    assert np.log(ours) == pytest.approx(peer._word_scores(peer._vocabulary.encode(test)), abs=1e-4)


def test_a_word_has_one_score_in_any_block_and_it_is_the_distributions(storyteller, stories, width):
    fitted, text = storyteller._fitted, storyteller._vocabulary.encode(stories["test"][:60])
    scores, windows = fitted.word_scores(text), fitted.layout.windows(text)
    logs = fitted.reference.native.next(windows)
    assert scores == pytest.approx(logs[np.arange(len(logs)), windows[:, -1]], abs=2e-5)
    alone = [fitted.word_scores(text.between(line, line + 1)) for line in range(len(text))]
    assert (np.concatenate(alone) == scores).all()
    assert (fitted.lightened().word_scores(text) == scores).all()


def test_a_text_longer_than_one_sort_has_the_same_scores(storyteller, stories):
    text = storyteller._vocabulary.encode(stories["test"][:60])
    copies = 2**17 // text.tokens + 1
    scores = storyteller._fitted.word_scores(Corpus.concatenate([text] * copies))
    assert (scores.reshape(copies, -1) == scores[: text.tokens]).all()


@pytest.mark.parametrize("mixing", [0, 1], ids=["softmax", "kneser-ney"])
def test_draws_from_long_rows_follow_the_distribution(storyteller, mixing, width):
    reference = replace(storyteller._fitted.reference, mixing=np.full(MIXING_BINS, mixing, "f4"))
    window = reference.field.layout.last_windows(storyteller._encode("the"))
    reference.native.draw(windows := np.repeat(window, 30_000, axis=0), 0)
    expected = len(windows) * np.exp(reference.native.next(window)[0])
    misses = np.bincount(windows[:, -1], minlength=len(expected)) - expected
    assert (np.abs(misses) < 5 * np.sqrt(expected) + 4).all()


@pytest.mark.parametrize("name", ["group_starts", "group_classes", "word_starts", "words"])
def test_scoring_refuses_a_row_that_leads_out_of_bounds(storyteller, stories, name, width):
    wrong = storyteller._fitted.arrays[name].copy()
    wrong[len(wrong) // 2 + 1 : -1 : 7] = np.iinfo(wrong.dtype).max
    forged = replace(storyteller._fitted, arrays={**storyteller._fitted.arrays, name: wrong})
    with pytest.raises(trfkit.ModelFileError, match="damaged"):
        forged.word_scores(storyteller._vocabulary.encode(stories["train"][:100]))


def test_a_search_ends_in_an_index_that_has_all_overflowed(storyteller):
    arrays = storyteller._fitted.arrays
    forged = replace(storyteller._fitted, arrays={**arrays, "index": arrays["index"] | 127})
    assert np.isfinite(forged.word_scores(storyteller._encode("the old man"))).all()


def short_lines(seed, count):
    """Of up to four words, of which the last mostly repeats the first."""
    rng = np.random.default_rng(seed)
    lines = [rng.choice(["a", "b"], rng.integers(1, 4)).tolist() for _ in range(count)]
    return [[*words, words[0]] if rng.random() < 0.9 else words for words in lines]


def same_ends(sentences):
    return [words[0] == words[-1] for words in sentences]


def loop(sentences):
    """Unbounded, and the text rewards it: with no cap, the sum over a a a ... would diverge."""
    return [words.count("a") ** 3 * (set(words) == {"a"}) for words in sentences]


def total(model, longest=13):
    """The probability of every sentence that matters, by enumeration."""
    listed = [s for size in range(longest) for s in itertools.product("ab", repeat=size)]
    unknown = (s for size in range(8) for s in itertools.product(model.vocabulary_, repeat=size))
    listed += [s for s in unknown if "<unk>" in s]
    return np.exp(model.score_batch(listed + [["a"] * n for n in range(longest, 300)])).sum()


@pytest.mark.parametrize("features", ["default", "large", "paper"])
@pytest.mark.parametrize("function", [None, same_ends])
def test_probabilities_sum_to_one_within_the_stored_bound(features, function):
    model = TRFLanguageModel(features, sentence_features=function, max_iterations=100, threads=1)
    model.fit(short_lines(0, 200))
    assert model.check_["bound"] < 0.06
    assert total(model) == pytest.approx(1, abs=model.check_["bound"] + 5e-3)


@pytest.fixture(scope="module")
def tilted(tmp_path_factory):
    (path := tmp_path_factory.mktemp("tilted") / "features").write_text("w[1:2]\n")
    return TRFLanguageModel(path, sentence_features=same_ends).fit(short_lines(0, 1000))


def test_a_feature_cannot_give_all_the_weight_to_a_loop(tilted):
    text = short_lines(0, 300) + [["a"] * 4] * 100
    model = TRFLanguageModel(tilted.features, sentence_features=loop).fit(text[::2] + text[1::2])
    [potential] = model._fitted.potentials
    potential.weights[:] = 50  # Far more than training would give it.
    model.normalize()
    assert model.score(["a"] * 200) < -20
    assert total(model, 16) == pytest.approx(1, abs=model.check_["bound"] + 5e-3)


def test_the_bound_holds_where_rare_draws_have_the_weight():
    rng, cap, chance = np.random.default_rng(0), 4, 0.002
    for _ in range(300):
        log_z, _, bound = sampled_z(cap * (rng.random(2000) < chance), cap)
        assert (1 + chance * np.expm1(cap)) / np.exp(log_z) == pytest.approx(1, abs=bound)


def test_a_loose_estimate_is_not_adopted(tilted):
    before = tilted.log_z_[0]
    with pytest.raises(InputError, match="more `particles=`"):
        tilted.normalize(particles=10)
    assert tilted.log_z_[0] == before


def test_joint_sa_reaches_maximum_likelihood(monkeypatch):
    monkeypatch.setattr(settings, "TILT_PRECISION", 1e-3)
    rng = np.random.default_rng(0)
    pool, held = (
        np.column_stack([rng.poisson(rates, (count, 2)), -np.ones(count)]).astype(np.float32)
        for rates, count in (([0.5, 2], 20_000), ([1, 1.2], 500))
    )

    def loss(weights):
        return special.logsumexp(pool @ weights, b=1 / len(pool)) - (held @ weights).mean()

    found = tilt._joint_sa(pool, np.zeros(3), 10, 1000, held)
    assert loss(np.zeros(3)) > loss(found) + 0.3
    assert loss(found) == pytest.approx(optimize.minimize(loss, np.zeros(3)).fun, abs=1e-3)
    assert np.exp(pool @ found).mean() == pytest.approx(1, abs=0.02)


def test_features_of_noise_cost_nothing(tilted):
    def noise(sentences):
        seeds = [[len(words), *map(len, words), *map("ab".find, words)] for words in sentences]
        return np.sin(np.outer([hash(tuple(seed)) % 9973 for seed in seeds], np.arange(1, 40)))

    rng = np.random.default_rng(1)
    text = [rng.choice(["a", "b"], rng.geometric(0.15)).tolist() for _ in range(2300)]
    plain, noisy = (
        TRFLanguageModel(tilted.features, sentence_features=function).fit(text[:300])
        for function in (None, noise)
    )
    assert noisy.perplexity(text[300:]) < 1.01 * plain.perplexity(text[300:])


@pytest.fixture(scope="module")
def mixed(tilted):
    other = NgramLanguageModel(2).fit(short_lines(1, 100))
    return InterpolatedLanguageModel([tilted, other], weights=[3, 1]).fit()


@pytest.mark.parametrize("name", ["tilted", "mixed"])
def test_samples_follow_the_scores(name, request):
    model = request.getfixturevalue(name)
    counts, lines = Counter(model.sample(4000)), ["a a", "a b", "a b a", "b b a", "b a a b"]
    expected = 4000 * np.exp(model.score_batch(lines))
    assert (np.abs([counts[line] for line in lines] - expected) < 5 * np.sqrt(expected) + 3).all()


def test_a_trf_mixes_word_by_word_and_keeps_its_tilt(mixed, tmp_path):
    facts, line = trfkit.describe(mixed), "a b b"
    assert facts["level"] == "word"
    assert total(mixed, 16) == pytest.approx(1, abs=facts["bound"] + 5e-3)
    shares = [[share for _, share in model.score_words(line)[:-1]] for model in mixed.models]
    found = [share for _, share in mixed.score_words(line)[:-1]]
    assert found == pytest.approx(np.log(mixed.weights_ @ np.exp(shares)), abs=1e-5)
    assert mixed.score("a b a") - mixed.score("b a a") > 0.7


def test_a_saved_mixture_keeps_its_normaliser(tilted, tmp_path):
    (tmp_path / "features").write_text("w[1]\nrepetition\n")
    parts = [TRFLanguageModel(tmp_path / "features"), NgramLanguageModel(1)]
    parts = [part.fit(short_lines(0, 500)) for part in parts]
    (model := InterpolatedLanguageModel(parts, weights=[3, 1]).fit()).save(tmp_path / "model")
    assert model._z.log_z != 0
    assert trfkit.load(tmp_path / "model").score("a b a") == model.score("a b a")


def test_arrays_that_do_not_fit_the_tree_are_refused(tilted):
    for name in ("kneser_ney", "mixing"):
        arrays = {**tilted._fitted.arrays, name: tilted._fitted.arrays[name][:-1]}
        with pytest.raises(trfkit.ModelFileError, match="damaged"):
            replace(tilted._fitted, arrays=arrays).reference  # noqa: B018


@pytest.mark.parametrize("stage", ["pool", "normalise"])
def test_a_model_whose_draws_find_no_end_is_its_reference_model(stage, monkeypatch):
    def shorten(progress):
        if progress.stage == {"pool": "smoothing", "normalise": "joint SA"}[stage]:
            monkeypatch.setattr("trfkit._lm.sampling.MAX_SAMPLED_LENGTH", 1)

    model = TRFLanguageModel(sentence_features=same_ends, max_iterations=50)
    model.fit(short_lines(0, 200), callback=shorten)
    assert (model.normalizer_, model.check_["bound"], model.log_z_[0]) == ("exact", 0, 0)
    assert total(model) == pytest.approx(1, abs=5e-3)


def test_an_earlier_releases_field_can_be_given_a_reference_model():
    old = trfkit.load(zoo.FOLDERS[1] / "trf-sentences.model")
    new = old._with_reference()
    assert old._by_word() is None is not new._by_word()
    assert new.perplexity(zoo.TEXT) < 1.2 * old.perplexity(zoo.TEXT)
