"""Potentials, normalisers, samplers and joint SA, against a list of every sentence."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, sparse, special

from trfkit import ParameterError
from trfkit._native.trf import TableKernels
from trfkit._optim.stochastic import Gain
from trfkit._trf import settings
from trfkit._trf.settings import Moves
from trfkit._trf.training.pipeline import SoftmaxFit
from trfkit._trf.tree import CONTEXTS, GROUPS, WORDS, pair
from trfkit._trf.unnormalized import check, joint, normalizers
from trfkit._trf.unnormalized.fitted import buckets_of
from trfkit._trf.unnormalized.sampling import SentenceChains, with_look_ahead


def by_definition(field, sentence):
    """λ·f(x), by looking each pattern up in a dictionary."""
    layout, total = field.layout, 0.0
    symbols = [layout.end, *sentence, layout.end]
    for number, shape in enumerate(layout.templates.shapes):
        table, weights = field.tree.table(number), Counter()
        contexts = list(map(tuple, table.contexts.tolist()))
        weights.update(
            dict(zip(contexts, field.weights[field.tree.span(number, CONTEXTS)], strict=True))
        )
        for kind, level, pairs in (("c", GROUPS, table.groups), ("w", WORDS, table.words)):
            keys = [(contexts[pair >> 32], kind, pair & 0xFFFFFFFF) for pair in pairs.tolist()]
            weights.update(
                dict(zip(keys, field.weights[field.tree.span(number, level)], strict=True))
            )
        for placement in shape.placements:
            for at in range(max(1, len(placement)), len(symbols)):
                behind = zip(placement, symbols[at - len(placement) : at], strict=True)
                context = tuple(
                    word if kind == "w" else layout.class_of[word]
                    for kind, word in behind
                    if kind != "-"
                )
                word = symbols[at]
                total += weights[context] + weights[context, "w", word]
                total += weights[context, "c", layout.class_of[word]]
    return total


def pairs_by_definition(potential, sentence):
    layout = potential.layout
    v, symbols, total = (
        SimpleNamespace(**potential.arrays),
        [layout.end, *sentence, layout.end],
        0.0,
    )
    class_rows = layout.end + 1 + layout.class_of
    for at in range(1, len(symbols)):
        word, behind = symbols[at], symbols[:at][::-1]
        gated = [(v.gates[behind.index(w)], w) for w in set(behind[: len(v.gates)])]
        summary = sum(gate * (v.inputs[w] + v.inputs[class_rows[w]]) for gate, w in gated)
        units = np.maximum(summary @ v.hidden[:-1] + v.hidden[-1], 0)
        slope = v.slopes[behind[0]] + v.slopes[class_rows[word]]
        total += (v.outputs[word] + v.outputs[class_rows[word]] + slope) @ summary
        total += (v.heads[-1] + v.heads[layout.class_of[word]]) @ units
        total -= max(0, np.linalg.norm(summary @ v.fence[:-1] + v.fence[-1]) - v.radius[0])
    return total


def test_weights_follow_their_definition(toy):
    field, weights = toy.run.field, toy.log_weights()
    for sentence, place in list(toy.places.items())[::37]:
        expected = by_definition(field, sentence)
        expected += sum(pairs_by_definition(each, sentence) for each in field.word_potentials)
        expected += field.sentence_terms(toy.all.take([place]))[0]
        assert weights[place] == pytest.approx(expected, abs=1e-4)


def test_the_scoring_table_agrees_with_the_tree(toy, width):
    field = toy.run.field
    field.weights[::3] = 0  # These are left out of the table, unless they lead to others.
    stream = field.layout.stream(toy.all)
    others = [each.native for each in field.word_potentials]
    scored = TableKernels(field.layout.native, others, {"buckets": buckets_of(field)}).score(stream)
    assert scored == pytest.approx(field.native.score(stream), abs=1e-5)


def test_q_sums_to_one(toy, width):
    field = toy.run.field
    windows = field.layout.windows(toy.text)[:50]
    totals = np.zeros(len(windows))
    for word in range(field.layout.end + 1):
        windows[:, -1] = word
        totals += np.exp(field.native.log_norms(windows)[1])
    assert totals == pytest.approx(1, abs=1e-4)


def test_the_exact_normaliser(toy, width):
    for potential in toy.run.field.sentence_potentials:
        with pytest.raises(ParameterError, match="sentence potentials"):
            normalizers.by_recursion(toy.run)
        potential.weights[:] = 0
    assert normalizers.by_recursion(toy.run).log_z == pytest.approx(toy.log_z(), abs=1e-4)


@pytest.mark.parametrize("method", ["smc", "ais"])
def test_sampled_normalisers_and_their_errors(toy, method, width):
    particles, steps = (20_000, None) if method == "smc" else (200, 20)
    found = normalizers.by_method(toy.run, method, range(6), particles, steps, None)
    misses = np.abs(found.log_z - toy.log_z())
    assert (misses < 5 * found.standard_error + 1e-4).all()
    assert misses.max() < 0.1
    assert (found.standard_error[2:] > 0).all()


# Chains never read the softmax. Sentence potentials judge whole rounds, whatever their moves.
on_words = pytest.mark.parametrize("toy", ["published", "vectors"], indirect=True)


def walked(toy, moves, log_prior, count, start, burn_in=10):
    """The shares of each sentence in 400 chains' samples, once they have left `start`."""
    field = toy.run.field
    starts = np.full((400, len(log_prior) + 1), field.layout.end, np.int32)
    starts[:, 1 : len(start) + 1] = start
    chains = SentenceChains(field, field.weights != 0, moves, toy.text, 1)
    samples = chains.walk(starts, log_prior, count // 400 + burn_in, toy.run.seeds).samples
    return toy.shares(field.layout.sentences(np.concatenate(samples[burn_in:])))


def distance(shares, log_weights):
    return np.abs(shares - special.softmax(log_weights)).sum() / 2


@pytest.mark.parametrize("toy", ["published", "vectors", "sentences"], indirect=True)
@pytest.mark.parametrize("moves", [Moves(jump=12), Moves(3, 2, 0, 2, 2)], ids=str)
def test_moves_between_lengths_keep_the_distribution(toy, moves):
    log_prior = np.array([-np.inf, 0.3, 0, 0.5]) - toy.log_z()[:4]
    shares = walked(toy, moves, log_prior, 40_000, [0])
    target = toy.log_weights() + np.append(log_prior, [-np.inf] * 2)[toy.all.lengths]
    if moves == Moves(jump=12):  # Alone, it never changes the first word.
        target[[sentence[:1] != (0,) for sentence in toy.places]] = -np.inf
    assert distance(shares, target) < 0.03
    assert distance(shares, 0.5 * target) > 0.06


@pytest.mark.parametrize("moves", [Moves(sweep=1), Moves(plain_sweep=1)], ids=str)
@on_words
def test_sweeps_keep_the_distribution(toy, moves, width):
    shares = walked(toy, moves, np.append(-np.inf, np.zeros(5)), 40_000, [0, 0, 0, 0])
    target = np.where(toy.all.lengths == 4, toy.log_weights(), -np.inf)
    assert distance(shares, target) < 0.05
    assert distance(shares, 0.5 * target) > 0.1


@pytest.mark.parametrize(("span", "paths"), [(1, 1), (3, 2)])
@on_words
def test_splices_keep_the_distribution(toy, span, paths, monkeypatch):
    monkeypatch.setattr(settings, "SPLICE_SPAN", span)
    monkeypatch.setattr(settings, "SPLICE_PATHS", paths)
    log_prior = np.append(-np.inf, -toy.log_z()[1:4])
    shares = walked(toy, Moves(splice=8), log_prior, 40_000, [0, 1, 2])
    target = toy.log_weights() + np.append(log_prior, [-np.inf] * 2)[toy.all.lengths]
    assert distance(shares, target) < 0.03
    assert distance(shares, 0.5 * target) > 0.06


@on_words
def test_repeats_keep_the_distribution(toy):
    """Sweeps never change the length, so here it is repeats alone that give each its share."""
    log_prior = np.array([-np.inf, 0, 0.3, -0.3, 0.4, 0]) - toy.log_z()
    shares = walked(toy, Moves(sweep=1, repeat=6), log_prior, 40_000, [0, 0, 0], burn_in=40)
    target = special.softmax(toy.log_weights() + log_prior[toy.all.lengths])
    loops = [sentence[:2] == sentence[2:4] or len(set(sentence)) == 1 for sentence in toy.places]
    cells = 2 * toy.all.lengths + loops
    assert np.bincount(cells, shares) == pytest.approx(np.bincount(cells, target), abs=0.02)


def test_a_splice_allows_for_long_skips_across_its_piece(blank_toy):
    toy = blank_toy(["w[1:2]", "w[1]-[4]w[1]"], False, sentences=600)
    field, log_prior = toy.run.field, np.array([-np.inf, -30, -30, -30, 0, -1.4])
    field.weights[field.tree.span(2, WORDS)][::2] = 1.5
    shares = walked(toy, Moves(splice=8), log_prior, 20_000, [0, 1, 2, 3])
    target = special.softmax(toy.log_weights() + log_prior[toy.all.lengths])
    blind = special.softmax(log_prior[toy.all.lengths])
    for_each_weight = np.unique(toy.log_weights().round(3), return_inverse=True)[1]
    found, right, wrong = (np.bincount(for_each_weight, x) for x in (shares, target, blind))
    assert found == pytest.approx(right, abs=0.02)
    assert np.abs(right - wrong).max() > 0.1


def test_samples_do_not_depend_on_the_threads(toy):
    field, moves = toy.run.field, Moves(1, 1, 0, 1, 1)
    starts = np.pad(np.zeros((7, 2), np.int32), ((0, 0), (1, 4)), constant_values=field.layout.end)
    one, three = (
        SentenceChains(field, field.weights != 0, moves, toy.text, threads)
        .walk(starts, np.append(-np.inf, -toy.log_z()[1:]), 5, toy.run.seeds)
        .samples
        for threads in (1, 3)
    )
    assert (one == three).all()
    assert (one[-1] != starts).any()


def test_a_look_ahead_leaves_the_normaliser_right(blank_toy, width):
    toy = blank_toy(["w[1:3]", "c[1:3]", "w[1]-[1:2]w[1]"], False)
    field = toy.run.field
    field.weights[:] = (
        np.random.default_rng(0).normal(0, 0.5, len(field.tree)) * field.tree.declared()
    )
    run = with_look_ahead(toy.run, 20_000)
    assert np.abs(run.field.look_ahead - field.weights).max() > 0.5
    found = normalizers.by_smc(run, 20_000)
    assert (np.abs(found.log_z - toy.log_z()) < 5 * found.standard_error + 1e-4).all()
    assert found.standard_error.max() < 0.05


def test_a_look_ahead_finds_the_full_stop_that_every_sentence_must_end_with(blank_toy):
    toy = blank_toy(["w[1:2]"], False)
    field, stop = toy.run.field, 3
    number = [shape.placements for shape in field.layout.templates.shapes].index(("w",))
    table = field.tree.table(number)
    [row] = np.flatnonzero(table.contexts[:, 0] == stop)
    # A stop costs 12, which only the sentence's end pays back, twice over.
    field.weights[field.tree.span(0, WORDS)][stop] = -12
    field.weights[field.tree.span(number, WORDS)][table.words == pair(row, field.layout.end)] = 24
    assert toy.log_z()[4] > 12
    found = normalizers.by_smc(with_look_ahead(toy.run, 20_000, text=toy.text), 2000)
    assert found.log_z == pytest.approx(toy.log_z(), abs=0.2)


def test_the_weight_after_some_phrases(toy, monkeypatch):
    monkeypatch.setattr(settings, "SEARCH_PARTICLES", 20_000)
    phrases = [(0, 1), (3, 3), (2, 0)]
    opens = [sentence[:2] in phrases for sentence in toy.places]
    totals = np.bincount(toy.all.lengths, np.exp(toy.log_weights()) * opens)
    found = check.log_weight_after(toy.run, np.array(phrases, np.int32))
    assert np.exp(found) == pytest.approx(totals, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PUBLISHED", "FROM_ZERO"])
def test_joint_sa_from_zero_reaches_maximum_likelihood(blank_toy, name, monkeypatch):
    if name == "FROM_ZERO":  # Only an average is free of the slices' ripple.
        monkeypatch.setattr(settings, "SLICE_FEATURES", 50)
    toy, penalty = blank_toy(["w[1:2]", "w[1]-[1]w[1]"], False, sentences=2000), 0.1
    field, lengths, data = toy.run.field, toy.all.lengths, toy.shares(toy.text)
    features, sentences = field.features(toy.all)
    counts = sparse.csr_array((np.ones(len(features)), (sentences, features)))
    declared = np.flatnonzero(field.tree.declared())
    counts, length_shares = counts[:, declared], np.bincount(lengths, data)

    def loss(weights):
        scores = counts @ weights
        log_p = scores - np.log(np.bincount(lengths, np.exp(scores)))[lengths]
        slope = counts.T @ (length_shares[lengths] * np.exp(log_p) - data)
        return penalty / 2 * weights @ weights - data @ log_p, slope + penalty * weights

    best = optimize.minimize(loss, np.zeros(len(declared)), jac=True, tol=1e-12).x

    # Adding the same to every word's weight changes no probability, and undoing that is as slow as
    # ζ's gain is small. The published recipe averages nothing, so here its later half is averaged.
    gains = Gain(6, 300, 1), Gain(15, 40, 0.6)
    changes = {"gains": gains, "offset_per_feature": 0, "penalty": penalty, "precision": 0}
    changes |= {"iterations": 3000, "validations": 300, "chains": 100}
    changes |= {"rounds": 2} if name == "PUBLISHED" else {"averaged": 0.4, "settling": 0.3}
    recipe = replace(getattr(settings, name), **changes)
    stage = joint.JointApproximation(toy.run, toy.shards, None, recipe)
    seen = [(field.weights[declared], stage.state["zeta"][1:].copy()) for _ in stage.run(0)]
    later = seen[150 if name == "PUBLISHED" else 250 :]
    weights, zeta = (np.mean(each, axis=0) for each in zip(*later, strict=True))
    assert np.abs(best).max() > 0.3
    assert weights == pytest.approx(best, abs=0.03)
    log_z = np.log(np.bincount(lengths, np.exp(counts @ weights)))
    assert zeta == pytest.approx(log_z[1:] - log_z[1], abs=0.1)


@pytest.mark.parametrize("vectors", [[], ["vectors rank=16 reach=1"]])
def test_the_softmax_finds_the_source(blank_toy, vectors, width):
    toy = blank_toy(["w[1:2]", *vectors], True, sentences=3000)
    field = (run := replace(toy.run, field=toy.run.field.as_softmax())).field
    list(SoftmaxFit(run, toy.shards, None).run(0))
    windows = field.layout.windows(toy.text)
    pairs, counts = np.unique(windows[:, -2:], axis=0, return_counts=True)
    counted = counts @ np.log(counts / np.bincount(pairs[:, 0], counts)[pairs[:, 0]])
    assert field.native.log_norms(windows)[1].sum() == pytest.approx(counted, rel=0.01)


@pytest.mark.parametrize("vectors", [[], ["vectors rank=16 reach=3"]])
def test_the_softmax_is_the_same_on_any_number_of_threads(blank_toy, vectors, monkeypatch):
    fitted = []
    for threads in (1, 5):
        toy = blank_toy(["w[1:3]", "c[1]-[1:2]c[1]", *vectors], True, sentences=400)
        stage = SoftmaxFit(replace(toy.run, threads=threads), toy.shards, None)
        monkeypatch.setattr(type(toy.shards), "tokens", 10**6)  # So that batches are full.
        losses = [metrics["train_perplexity"] for _, metrics in stage.run(0)]
        monkeypatch.undo()
        arrays = toy.run.field.parameters().values()
        fitted.append(np.concatenate([losses, *(array.ravel() for array in arrays)]))
    np.testing.assert_array_equal(*fitted)
