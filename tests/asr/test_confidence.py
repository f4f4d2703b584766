import math
import pickle
from itertools import pairwise, product

import numpy as np
import pytest

import trfkit
from trfkit import InputError, NotFittedError, asr
from trfkit.asr._confidence import crf
from trfkit.asr._confidence.crf import SausageChains, SausageLikelihood
from trfkit.asr._confidence.features import WordCounts, gather
from trfkit.asr._error_rates import Units

SMALL = asr.NBestLists(
    {"u": ["the boat sails", "a boat", "the goat sails now"], "v": [""], "w": ["nets", "net"]},
    {"am": [-1, -2, -2.5, 0, -1, -1.1]},
)


@pytest.fixture(scope="module")
def model(trigram, dev):
    return asr.ConfidenceModel([trigram]).fit(*dev)


@pytest.fixture(scope="module")
def chains(model):
    observed = model._views(SMALL, None)
    counts = model._counts.of_entries(observed.sausages, None)
    return SausageChains.of(
        gather(observed, counts, model._rescorer._scorers, None), *model._encoders
    )


def labellings(chains, weights):
    """For each utterance, the probability of every sequence of states."""
    scores, transitions = chains.scores(weights)
    for start, stop in pairwise(chains.starts):
        paths = list(product(*map(np.flatnonzero, chains.present[start:stop])))
        totals = [
            sum(float(scores[at, state]) for at, state in enumerate(path, start))
            + sum(transitions[pair] for pair in pairwise(path))
            for path in paths
        ]
        yield start, dict(zip(paths, np.exp(totals - np.logaddexp.reduce(totals)), strict=True))


def test_marginals_equal_enumeration(model, chains, width):
    weights = np.random.default_rng(0).normal(0, 0.3, len(model._weights))
    expected = np.zeros(chains.present.shape)
    for start, paths in labellings(chains, weights):
        for path, probability in paths.items():
            expected[start + np.arange(len(path)), list(path)] += probability
    assert chains.marginals(weights) == pytest.approx(expected, abs=1e-5)


def test_the_likelihood_equals_enumeration_and_its_gradient_differences(model, chains):
    rng = np.random.default_rng(1)
    weights, gradient = rng.normal(0, 0.3, (2, len(model._weights)))
    right = np.array([rng.choice(np.flatnonzero(row)) for row in chains.present])

    def loss(point):
        ends = zip(labellings(chains, point), chains.starts[1:], strict=True)
        return -sum(math.log(paths[tuple(right[start:stop])]) for (start, paths), stop in ends)

    assert SausageLikelihood(chains, right).evaluate(weights, gradient) == pytest.approx(
        loss(weights)
    )
    for step in 1e-3 * rng.normal(size=(6, len(weights))):
        assert 2 * gradient @ step == pytest.approx(
            loss(weights + step) - loss(weights - step), abs=5e-5
        )


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("the boat sails", ["the", "boat", "sails", ""]),
        ("a goat now", ["a", "goat", "", "now"]),
        ("the coat sails", ["the", None, "sails", ""]),
        ("", ["", "", "", ""]),
    ],
)
def test_the_right_states(reference, expected):
    sausages = asr.build_sausages(SMALL._subset(slice(0, 1)))
    table = crf.state_entries(sausages)
    right = crf.right_states(sausages, table, {"u": reference}, Units())
    entries = table[np.arange(len(table)), right]
    assert [sausages._spell([e])[0] if e >= 0 else None for e in entries] == expected


def test_an_utterances_own_reference_does_not_make_its_words_familiar():
    references = {"u": "Boat boat", "v": "", "w": "boat net"}
    sausages, counts = asr.build_sausages(SMALL), WordCounts.fit(references)
    for own, expected in (None, {"boat": 3, "net": 1}), (references, {"boat": 1}):
        found = zip(sausages._spell(slice(None)), counts.of_entries(sausages, own), strict=True)
        assert {word: count for word, count in found if count} == expected


def test_a_confidence_is_a_marginal(model):
    marginals = model.predict_marginals(SMALL)
    bins = [rivals for some in marginals.values() for rivals in some]
    assert [sum(rivals.values()) for rivals in bins] == pytest.approx([1] * 5, abs=1e-5)
    assert set(marginals["w"][0]) == {"nets", "net", "", None}
    words = model.predict(SMALL)
    assert (words["v"], words["w"]) == ([], [asr.Word("nets", marginals["w"][0]["nets"])])


def test_the_model_beats_the_posterior(model, held_out):
    lists, references = held_out
    ours = asr.ConfidenceQuality(references, model.predict(lists))
    raw = asr.ConfidenceQuality(references, asr.build_sausages(lists).words())
    assert ours.normalized_cross_entropy > max(raw.normalized_cross_entropy, 0)
    assert ours.equal_error_rate < raw.equal_error_rate
    chosen = asr.ConfidenceQuality(references, model.predict(lists, hypothesis="crf"))
    assert chosen.error_rate.errors < ours.error_rate.errors


def test_copies_and_batches_change_nothing(model, held_out, tmp_path, monkeypatch):
    lists = held_out[0]
    expected = model.predict(lists)
    model.save(tmp_path / "model")
    for copy in trfkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.predict(lists) == expected
    monkeypatch.setattr("trfkit.asr._confidence.model._BATCH", 7)
    for utterance, words in model.predict(lists).items():
        wanted = [word.confidence for word in expected[utterance]]
        assert [word.confidence for word in words] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    "texts", [[""], ["", "boat"], ["boat"], [f"w{n} boat" for n in range(40)], ["boat " * 3000]]
)
def test_odd_lists(texts, model):
    lists = asr.NBestLists({"u": texts}, {"am": -np.arange(len(texts))})
    words = model.predict(lists)["u"]
    assert [word.word for word in words] == texts[0].split()
    assert all(0 <= word.confidence <= 1 for word in words)


def test_lists_of_one_hypothesis_train(dev):
    lists = asr.NBestLists({utt: [text] for utt, text in dev[0].first_pass().items()})
    words = asr.ConfidenceModel().fit(lists, dev[1]).predict(lists)
    assert asr.ConfidenceQuality(dev[1], words).normalized_cross_entropy > 0


def test_a_laplacian_prior_drops_most_weights(dev, held_out):
    sparse = asr.ConfidenceModel(l1=1).fit(*dev)
    assert 0 < np.mean(sparse._weights != 0) < 0.2
    words = sparse.predict(held_out[0])
    assert asr.ConfidenceQuality(held_out[1], words).normalized_cross_entropy > 0


def test_a_pickle_holds_no_folder(trigram_file, dev):
    model = asr.ConfidenceModel([trigram_file], max_iterations=1).fit(*dev)
    assert trigram_file.parent.name.encode() not in pickle.dumps(model)
    assert b"samples" not in pickle.dumps(dev[0])


def test_misuse(model):
    with pytest.raises(NotFittedError):
        asr.ConfidenceModel().predict(SMALL)
    with pytest.raises(InputError, match="trained on n-best lists"):
        model.predict([asr.Lattice("u", [(0, 1, "a", 0.0)])])
    with pytest.raises(InputError, match="nothing to learn"):
        asr.ConfidenceModel().fit(asr.NBestLists({"u": [""]}), {"u": "a"})


def quality(right, wrong):
    words = [asr.Word("a", p) for p in right] + [asr.Word("b", p) for p in wrong]
    return asr.ConfidenceQuality({"u": "a " * len(words)}, {"u": words})


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ([0.9, 0.8], [0.1], 0),
        ([0.1], [0.9], 1),
        ([0.7] * 5, [0.7], 0.5),
        ([0.9, 0.8, 0.7, 0.2], [0.75, 0.1, 0.1, 0.1], 0.25),
        ([1, 1], [1, 0], 1 / 3),  # The tie is a line from (0, 1) to (1/2, 0).
    ],
)
def test_equal_error_rate(right, wrong, expected):
    assert quality(right, wrong).equal_error_rate == pytest.approx(expected)


def test_cross_entropy_and_calibration():
    assert quality([0.75] * 3, [0.75]).normalized_cross_entropy == pytest.approx(0)
    assert quality([0.8], [0.4]).normalized_cross_entropy == pytest.approx(1 + math.log2(0.48) / 2)
    assert math.isnan(quality([0.5], []).equal_error_rate)
    stated, actual = quality([1, 0.9], [0.95, 0.1]).calibration_curve()
    assert (*stated, *actual) == pytest.approx((0.1, 0.95, 0, 2 / 3))


def test_equal_error_rate_on_librispeech(librispeech):
    lists, references = librispeech["test"]
    words = asr.ConfidenceModel().fit(*librispeech["dev"]).predict(lists)
    assert asr.ConfidenceQuality(references, words).equal_error_rate <= 0.20
