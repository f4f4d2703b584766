import dataclasses
import itertools
import lzma

import numpy as np
import pytest

from trfkit import TRFLanguageModel
from trfkit._lm.shards import ShardedText
from trfkit._trf.features.tables import CONTEXTS, WORDS
from trfkit._trf.normalizers import check, methods, search, smc
from trfkit._trf.normalizers.normalizer import perplexity
from trfkit._trf.training import repair
from trfkit._trf.training.repair import check_and_repair

pytestmark = pytest.mark.slow


def plant_loop(model, word, gain=2):
    """A fresh run of the model's field, in which repeating `word` gains weight without end."""
    run = model._run(0)
    number = [shape.placements for shape in run.field.layout.templates.shapes].index(("ww",))
    loops = [model._encode([word] * length) for length in (10, 11, run.lengths.longest)]
    shorter, longer = (run.field.log_weights(loop)[0] for loop in loops[:2])
    [row] = np.flatnonzero((run.field.tree.contexts(number) == loops[0].words[0]).all(axis=1))
    run.field.weights[run.field.tree.span(number, CONTEXTS)][row] += shorter - longer + gain
    return run, loops[2]


@pytest.fixture
def text(stories):
    return [*stories["train"][:400], "ha ha"]


def test_a_planted_loop_is_found_and_removed(text, stories):
    model = TRFLanguageModel(max_iterations=0).fit(text)
    assert model.check_["outcome"] == "passed"
    run, loop = plant_loop(model, "ha")
    assert run.field.log_weights(loop)[0] > model.log_z_[-1] + 10
    assert not check.check(run).passed

    normalizer, outcome = check_and_repair(run)
    assert outcome["outcome"] == "repaired"
    assert run.field.log_weights(loop)[0] < normalizer.log_z[-1] - 5
    repaired = perplexity(run, normalizer, model._vocabulary.encode(stories["test"]))
    assert repaired < 1.02 * model.perplexity(stories["test"])


def test_the_search_finds_a_loop_that_particles_miss(text):
    model = TRFLanguageModel(max_iterations=0).fit(text)
    run, loop = plant_loop(model, "ha")
    heavy, harmful = check.heavy_sentences(
        run, model._fitted.normalizer, search.candidates(run, [])
    )
    assert harmful
    found = np.split(heavy.words, heavy.offsets[1:-1])
    assert any(np.array_equal(sentence, loop.words) for sentence in found)


def test_no_loop_outweighs_its_length_on_real_text(corpora):
    with lzma.open(corpora / "ptb" / "train.txt.xz", "rt") as file:
        lines = file.read().splitlines()
    text = [*lines[:4000], *(line for line in lines if len(line.split()) >= 80)]
    model = TRFLanguageModel(max_iterations=40).fit(text)
    sentences = [line.split() for line in text]
    phrases = {
        tuple(s[at : at + size]) for s in sentences for size in (1, 2, 3) for at in range(len(s))
    }
    for length in (40, 80):
        loops = (list(itertools.islice(itertools.cycle(phrase), length)) for phrase in phrases)
        weights = model.score_batch(loops, unnormalized=True)
        assert weights.max() < model.log_z_[length] - 5


def test_weight_that_only_the_smaller_swarm_met_fails_the_check(text, monkeypatch):
    run = TRFLanguageModel(max_iterations=0).fit(text)._run(0)
    honest = smc.normalize(run, 2000)
    lucky = dataclasses.replace(honest, log_z=honest.log_z + 0.2 * np.arange(len(honest.log_z)))
    monkeypatch.setattr(smc, "normalize", lambda *_: honest)
    for few, passed in ((honest, True), (lucky, False)):
        monkeypatch.setattr(methods, "by_cheapest", lambda *_, few=few: few)
        assert check.check(run).passed == passed


def memorise(model, sentence, gain):
    """A run of the model's field, in which each 4-gram of one training sentence gains weight."""
    run, corpus = model._run(0), model._encode(sentence)
    number = [shape.placements for shape in run.field.layout.templates.shapes].index(("www",))
    features, span = run.field.features(corpus)[0], run.field.tree.span(number, WORDS)
    run.field.weights[features[(span.start <= features) & (features < span.stop)][2:-1]] += gain
    return run


def test_the_two_estimates_of_a_field_from_zero_share_no_guide(text, monkeypatch):
    def recording(run, particles, *rest):
        guides[particles] = run.field.guide
        return normalize(run, particles, *rest)

    run = TRFLanguageModel(init="zero", max_iterations=20).fit(text)._run(0)
    guides, normalize = {}, smc.normalize
    monkeypatch.setattr(smc, "normalize", recording)
    monkeypatch.setattr("trfkit._trf.settings.PARTICLES_FROM_ZERO", 25_000)
    check.check(run)
    assert sorted(guides) == [5000, 25_000]
    assert not np.allclose(guides[5000], guides[25_000])


def test_a_memorised_sentence_that_particles_miss_fails_the_check_and_is_said_plainly(text, caplog):
    rare = " ".join(f"word{number}" for number in range(12))
    model = TRFLanguageModel(init="zero", max_iterations=0).fit([*text, rare])
    run, corpus = memorise(model, rare, 12), model._vocabulary.encode([*text, rare])
    assert run.log_weights(corpus)[-1] > model.log_z_[12] + 10
    assert check.heavy_sentences(run, model._fitted.normalizer, corpus)[1] == 1
    assert check_and_repair(run, ShardedText.of(corpus))[1]["outcome"] == "failed"
    assert "hides probability" in caplog.text


def test_a_loop_that_no_chain_met_is_pushed_down_in_a_field_from_zero(text):
    model = TRFLanguageModel(init="zero", max_iterations=200).fit(text)
    run, loop = plant_loop(model, "ha", 7)
    corpus, normalizer = model._vocabulary.encode(text[:-1]), model._fitted.normalizer
    excess, before = run.log_weights(loop)[0] - model.log_z_[-1], run.log_weights(corpus)
    repair._push_down(run, check.Finding(normalizer, 0, 0, loop, 1))
    assert run.log_weights(loop)[0] - model.log_z_[-1] == pytest.approx(
        -2 * len(loop.words), abs=0.01
    )
    assert excess > 0
    assert np.abs(run.log_weights(corpus) - before).mean() < 0.1


def test_a_memorised_phrase_is_weighed_in_other_places(text):
    rare = " ".join(f"word{number}" for number in range(9))
    model = TRFLanguageModel(init="zero", max_iterations=0).fit([*text, rare])
    run, corpus = memorise(model, rare, 14), model._vocabulary.encode([*text, rare])
    eight = search.in_text(run, ShardedText.of(corpus), model.log_z_)[0][1]
    assert eight[0].tolist() == corpus.words[-8:].tolist()
    assert search.log_weight_after(run, eight)[15] > model.log_z_[15] + 10


@pytest.mark.parametrize(
    ("error_without", "gain", "outcome", "repairs"),
    [(0.3, 0.005, "repaired", 1), (0.3, 0.04, "repaired", 7), (3.0, 0.005, "failed", 6)],
)
def test_sentence_terms_go_only_if_they_unsteady_the_normaliser(
    blank_toy, monkeypatch, caplog, error_without, gain, outcome, repairs
):
    run = blank_toy(["w[1:2]", "repetition"], True).run
    run.field.potentials[0].weights[:] = -0.5
    steady, none = smc.normalize(run, 100), run.field.layout.sentences(np.zeros((0, 1), np.int32))

    def normalize(run, _=None):
        error = 5 if run.field.has_sentence_terms else error_without
        return dataclasses.replace(steady, standard_error=np.full_like(steady.log_z, error))

    def judge(run, *_):
        return check.Finding(normalize(run), 0, 9 * run.field.has_sentence_terms, none, 0)

    monkeypatch.setattr(smc, "normalize", normalize)
    monkeypatch.setattr(repair, "check", judge)
    monkeypatch.setattr(repair, "_repair", lambda *_: None)
    found = check_and_repair(run, gain=gain)[1]
    assert (found["outcome"], found["repairs"]) == (outcome, repairs)
    assert ("set to 0" in caplog.text) != run.field.has_sentence_terms == (outcome == "failed")
