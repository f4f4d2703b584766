import copy
import dataclasses
import itertools
import lzma

import numpy as np
import pytest

from trfkit import InputError, TRFLanguageModel, load
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf.lengths import Lengths
from trfkit._trf.tree import CONTEXTS, GROUPS, WORDS
from trfkit._trf.unnormalized import check, normalizers
from trfkit._trf.unnormalized.check import check_and_repair
from trfkit._trf.unnormalized.fitted import FittedField
from trfkit._trf.unnormalized.normalizers import perplexity
from trfkit._trf.unnormalized.self_normalization import self_normalize

pytestmark = pytest.mark.slow

NINE, TWELVE = (" ".join(f"word{size}_{n}" for n in range(size)) for size in (9, 12))


@pytest.fixture(scope="module")
def text(stories):
    return [*stories["train"][:400], "ha ha"]


@pytest.fixture(scope="module")
def self_normalized(text):
    """A model whose field is as `compact` has it, before it is rounded and hashed."""
    model = TRFLanguageModel(max_iterations=0).fit(text)
    run = own_run(model)
    self_normalize(run, model._vocabulary.encode(text), None)
    normalizer, outcome = check_and_repair(run)
    model._fitted = FittedField.of(run, normalizer, {"check": outcome, "sa_log_z": None})
    return model


@pytest.fixture(scope="module")
def from_zero(text):
    return TRFLanguageModel(init="zero", unchecked=True, max_iterations=200).fit(text)


@pytest.fixture(scope="module")
def untrained(text):
    """A field from zero with no weights yet, and its text, which ends with two rare sentences."""
    lines = [*text, NINE, TWELVE]
    model = TRFLanguageModel(init="zero", unchecked=True, max_iterations=0).fit(lines)
    return model, model._vocabulary.encode(lines)


def own_run(model):
    """A run whose weights can be changed without changing the model's."""
    return dataclasses.replace(model._run(0), field=model._fitted.field.copy())


def plant_loop(model, word, gain=2):
    """A fresh run of the model's field, in which repeating `word` gains weight without end."""
    run = own_run(model)
    number = [shape.placements for shape in run.field.layout.templates.shapes].index(("ww",))
    loops = [model._encode([word] * length) for length in (10, 11, run.lengths.longest)]
    shorter, longer = (run.field.log_weights(loop)[0] for loop in loops[:2])
    [row] = np.flatnonzero((run.field.tree.contexts(number) == loops[0].words[0]).all(axis=1))
    run.field.weights[run.field.tree.span(number, CONTEXTS)][row] += shorter - longer + gain
    return run, loops[2]


def test_a_planted_loop_is_found_and_removed(self_normalized, stories):
    model = self_normalized
    assert model.check_["outcome"] == "passed"
    run, loop = plant_loop(model, "ha")
    assert run.field.log_weights(loop)[0] > model.log_z_[-1] + 10
    assert not check.check(run).passed

    normalizer, outcome = check_and_repair(run)
    assert outcome["outcome"] == "repaired"
    assert run.field.log_weights(loop)[0] < normalizer.log_z[-1] - 5
    repaired = perplexity(run, normalizer, model._vocabulary.encode(stories["test"]))
    assert repaired < 1.02 * model.perplexity(stories["test"])


def test_the_search_finds_a_loop_that_particles_miss(self_normalized):
    model = self_normalized
    run, loop = plant_loop(model, "ha")
    heavy, harmful = check.heavy_sentences(run, model._fitted.normalizer, check.candidates(run, []))
    assert harmful
    found = np.split(heavy.words, heavy.offsets[1:-1])
    assert any(np.array_equal(sentence, loop.words) for sentence in found)


def test_no_loop_outweighs_its_length_on_real_text(corpora):
    with lzma.open(corpora / "ptb" / "train.txt.xz", "rt") as file:
        lines = file.read().splitlines()
    text = [*lines[:1500], *(line for line in lines if len(line.split()) >= 80)]
    model = TRFLanguageModel(max_iterations=40).fit(text).compact()
    words = model._vocabulary.encode(text).words
    for size, length in itertools.product((1, 2, 3), (40, 80)):
        phrases = np.unique(np.lib.stride_tricks.sliding_window_view(words, size), axis=0)
        weights = model._fitted.log_weights(check._repeated(phrases, length))
        assert weights.max() < model.log_z_[length] - 5


def test_weight_that_only_the_smaller_particle_set_met_fails_the_check(
    self_normalized, monkeypatch
):
    run = self_normalized._run(0)
    honest = normalizers.by_smc(run, 2000)
    lucky = dataclasses.replace(honest, log_z=honest.log_z + 0.2 * np.arange(len(honest.log_z)))
    monkeypatch.setattr(check, "by_smc", lambda *_: honest)
    for few, passed in ((honest, True), (lucky, False)):
        monkeypatch.setattr(check, "by_cheapest", lambda *_, few=few: few)
        assert check.check(run).passed == passed


def memorise(model, sentence, gain):
    """A run of the model's field, in which each 4-gram of one training sentence gains weight."""
    run, corpus = own_run(model), model._encode(sentence)
    number = [shape.placements for shape in run.field.layout.templates.shapes].index(("www",))
    features, span = run.field.features(corpus)[0], run.field.tree.span(number, WORDS)
    run.field.weights[features[(span.start <= features) & (features < span.stop)][2:-1]] += gain
    return run


def test_the_two_estimates_of_a_field_from_zero_share_no_look_ahead(from_zero, monkeypatch):
    def recording(run, particles, *rest):
        guides[particles] = run.field.look_ahead
        return normalize(run, particles, *rest)

    run = from_zero._run(0)
    guides, normalize = {}, normalizers.by_smc
    for module in (check, normalizers):
        monkeypatch.setattr(module, "by_smc", recording)
    monkeypatch.setattr("trfkit._trf.settings.PARTICLES_FROM_ZERO", 5 * 512)
    check.check(run)
    assert sorted(guides) == [512, 5 * 512]
    assert not np.allclose(guides[512], guides[5 * 512])


def test_a_memorised_sentence_that_particles_miss_fails_the_check(untrained):
    model, corpus = untrained
    run = memorise(model, TWELVE, 12)
    assert run.log_weights(corpus)[-1] > model.log_z_[12] + 10
    assert check.heavy_sentences(run, model._fitted.normalizer, corpus)[1] == 1
    assert check_and_repair(run, ShardedText.of(corpus))[1]["outcome"] == "failed"


def test_a_loop_that_no_chain_met_is_pushed_down_in_a_field_from_zero(from_zero, text):
    model = from_zero
    run, loop = plant_loop(model, "ha", 7)
    corpus, normalizer = model._vocabulary.encode(text[:-1]), model._fitted.normalizer
    excess, before = run.log_weights(loop)[0] - model.log_z_[-1], run.log_weights(corpus)
    check._push_down(run, check.Finding(normalizer, 0, 0, loop, 1))
    assert run.log_weights(loop)[0] - model.log_z_[-1] == pytest.approx(
        -2 * len(loop.words), abs=0.01
    )
    assert excess > 0
    assert np.abs(run.log_weights(corpus) - before).mean() < 0.1


def test_a_memorised_phrase_is_weighed_in_other_places(untrained):
    model, corpus = untrained
    run = memorise(model, NINE, 14)
    eight = check.in_text(run, ShardedText.of(corpus), model.log_z_)[0][1]
    assert eight[0].tolist() == corpus.words[-20:-12].tolist()
    assert check.log_weight_after(run, eight)[15] > model.log_z_[15] + 10


@pytest.fixture
def failing(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("a b c\nb a\nc c a b\na\n" * 3)
    monkeypatch.setattr(check.Finding, "passed", False)
    for name in ("REPAIRS", "REPAIRS_FROM_ZERO", "BATCH_TOKENS"):
        monkeypatch.setattr(f"trfkit._trf.settings.{name}", 1000 * (name == "BATCH_TOKENS"))


@pytest.mark.usefixtures("rough_normalisers")
def test_a_field_that_fails_is_neither_saved_nor_scored_unless_asked(failing, command, tmp_path):
    train = "lm", "train", "text", "-o", "model", "--init", "zero", "--max-iterations", 4
    assert "--unchecked" in command(*train, status=1).stderr
    assert not (tmp_path / "model").exists()
    command(*train, "--unchecked")
    for job in ("score", "eval"):
        assert "--unchecked" in command("lm", job, "model", "text", status=1).stderr
        command("lm", job, "model", "text", "--unchecked")
    with pytest.raises(InputError, match="failed its check"):
        load("model").score("a b")
    assert load("model").set_params(unchecked=True).score("a b") < 0


def test_a_compact_model_that_fails_is_refused_and_the_full_one_stays(failing, tmp_path):
    model = TRFLanguageModel().fit(tmp_path / "text")
    before = model.score("a b")
    with pytest.raises(InputError, match="keep the full model"):
        model.compact()
    assert (model.score("a b"), model.check_["outcome"]) == (before, "passed")


def test_normalizing_adopts_no_estimate_that_fails_the_check(self_normalized):
    model = copy.copy(self_normalized)
    before = model.log_z_
    for effort in ({"method": "ais", "particles": 2, "steps": 2}, {"particles": 10}):
        with pytest.raises(InputError, match="fails the check"):
            model.normalize(**effort)
    assert model.log_z_.tolist() == before.tolist()
    assert model.normalize(seed=5).log_z_.tolist() != before.tolist()


@pytest.mark.parametrize(("pair_weight", "is_hidden"), [(1.1, True), (0.8, False)])
def test_lists_that_outgrow_their_length_are_lowered(
    blank_toy, monkeypatch, pair_weight, is_hidden
):
    """A word of the second class costs 6, and earns `pair_weight` from each of six others."""
    toy = blank_toy(["w[1]", "c[1]-[1:6]c[1]"], False, sentences=600)
    run = dataclasses.replace(toy.run, lengths=Lengths.count(np.bincount([100])))
    tree, weights = run.field.tree, run.field.weights
    features = run.field.features(Corpus.from_rows(np.full((1, 30), 2, np.int32)))[0]
    pairs = tree.span(1, GROUPS)
    weights[np.bincount(features[(pairs.start <= features) & (features < pairs.stop)]).argmax()] = (
        pair_weight
    )
    weights[tree.span(0, WORDS)][2:4] = -6
    before, without_lists = weights.copy(), np.arange(101) * np.log(2)
    assert (normalizers.by_recursion(run).log_z[100] > without_lists[100] + 20) == is_hidden

    monkeypatch.setattr(check, "is_exact_cheap", lambda _: False)
    check.lower_lists(run, toy.shards, without_lists)
    assert normalizers.by_recursion(run).log_z[100] < without_lists[100] + 1
    assert np.array_equal(weights, before) != is_hidden
