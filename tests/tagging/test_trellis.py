"""The chain kernels against enumeration, at every vector width."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from trfkit._tagging.chain.trellis import Trellis


def enumerate_paths(scores, transitions):
    length, labels = scores.shape
    paths = np.array(list(itertools.product(range(labels), repeat=length)))
    into = np.broadcast_to(transitions, (length, labels, labels))
    steps = into[np.arange(1, length), paths[:, :-1], paths[:, 1:]]
    return paths, scores[np.arange(length), paths].sum(1) + steps.sum(1)


def random_problem(kind, labels, longest):
    rng = np.random.default_rng(labels)
    starts = np.cumsum([0, *rng.integers(1, longest + 1, 19)])
    scores = rng.normal(0, 2, (starts[-1], labels))
    transitions = rng.normal(0, 2, (labels, labels))
    if kind == "sparse":
        transitions *= rng.random(transitions.shape) < 0.3
    if kind == "wide":
        scores, transitions = scores * 40, transitions * 40
    if kind == "forbidden":
        transitions[rng.random(transitions.shape) < 0.4] = -np.inf
        scores[:, 1:][rng.random(scores[:, 1:].shape) < 0.3] = -np.inf
        transitions[0, 0] = 0
    if kind == "absent":
        scores[:, 1:][rng.random(scores[:, 1:].shape) < 0.5] = -np.inf
    if kind == "varying":
        transitions = rng.normal(0, 2, (starts[-1], labels, labels))
    return scores.astype("f4").astype("f8"), starts, transitions.astype("f4").astype("f8")


@pytest.mark.parametrize("kind", ["dense", "sparse", "wide", "forbidden", "absent", "varying"])
@pytest.mark.parametrize(("labels", "longest"), [(1, 3), (3, 6), (17, 3), (70, 2)])
def test_inference_equals_enumeration(width, kind, labels, longest):
    scores, starts, transitions = random_problem(kind, labels, longest)
    trellis = Trellis.of(scores, starts, transitions)
    posteriors, best, lists = trellis.posteriors(), trellis.viterbi(), trellis.nbest(7)
    pair_counts = np.zeros((labels, labels))
    for number, (a, b) in enumerate(itertools.pairwise(starts)):
        own = transitions[a:b] if kind == "varying" else transitions
        paths, totals = enumerate_paths(scores[a:b], own)
        chances = np.exp(totals - logsumexp(totals))
        marginals = [np.bincount(column, chances, labels) for column in paths.T]
        np.add.at(pair_counts, (paths[:, :-1], paths[:, 1:]), chances[:, None])
        ranked = np.argsort(-totals)[: min(7, np.isfinite(totals).sum())]

        assert posteriors.log_z[number] == pytest.approx(logsumexp(totals), rel=1e-6, abs=2e-5)
        np.testing.assert_allclose(posteriors.marginals[a:b], marginals, atol=5e-5)
        assert best[a:b].tolist() == paths[ranked[0]].tolist()
        assert lists[number].tolist() == paths[ranked].tolist()
        np.testing.assert_allclose(trellis.path_scores(lists[number], a), totals[ranked])
    np.testing.assert_allclose(posteriors.pair_counts, pair_counts, atol=1e-4)


def test_scaled_and_log_space_kernels_agree_on_a_long_sequence(width):
    rng = np.random.default_rng(0)
    scores, transitions = rng.normal(0, 3, (4000, 5)), rng.normal(0, 1, (5, 5))
    starts = np.array([0, 0, 4000])
    scaled = Trellis.of(scores, starts, transitions).posteriors()
    logs = Trellis.of(scores, starts, np.broadcast_to(transitions, (4000, 5, 5))).posteriors()
    assert scaled.log_z[0] == 0
    for ours, theirs in zip(scaled, logs, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_tied_paths_are_each_listed_once():
    [paths] = Trellis.of(np.zeros((4, 3)), np.array([0, 4]), np.zeros((3, 3))).nbest(100)
    assert sorted(map(tuple, paths)) == list(itertools.product(range(3), repeat=4))


def test_a_sequence_with_no_path(width):
    trellis = Trellis.of(np.zeros((3, 2)), np.array([0, 2, 3]), np.full((2, 2), -np.inf))
    assert trellis.viterbi().tolist() == [-1, -1, 0]
    assert trellis.log_z().tolist() == [-np.inf, pytest.approx(np.log(2))]
    assert [len(paths) for paths in trellis.nbest(3)] == [0, 2]
