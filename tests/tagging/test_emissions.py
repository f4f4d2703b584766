"""`LinearChain` against enumeration."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.special import softmax

from trfkit import InputError, LinearChain, ParameterError

LABELS = ["O", "B-X", "I-X"]


def is_bio(path):
    return all(pair != (0, 2) for pair in itertools.pairwise((0, *path)))


@pytest.mark.parametrize("allowed", [None, "bio"])
def test_decoding_equals_enumeration(width, allowed):
    rng = np.random.default_rng(0)
    steps, (first, last) = rng.normal(size=(3, 3)), rng.normal(size=(2, 3))
    emissions, mask = rng.normal(0, 2, (20, 5, 3)), rng.random((20, 5)) < 0.7
    mask[:, 2], emissions[3, 2, 0] = True, -np.inf
    emissions[~mask] = np.nan
    ends = {"start_transitions": first, "end_transitions": last}
    chain = LinearChain(steps, **ends, labels=LABELS, allowed_transitions=allowed)
    chain = pickle.loads(pickle.dumps(chain))
    kept = [scores[own] for scores, own in zip(emissions, mask, strict=True)]
    assert chain.decode(kept) == chain.decode(emissions.tolist(), mask.astype(int).tolist())
    found = chain.decode(kept), chain.marginals(emissions, mask), chain.nbest(emissions, 2, mask)
    for scores, best, marginals, rivals in zip(kept, *found, strict=True):
        every = itertools.product(range(3), repeat=len(scores))
        paths = np.array([path for path in every if not allowed or is_bio(path)])
        totals = scores[np.arange(len(scores)), paths].sum(1) + first[paths[:, 0]]
        chances = softmax(totals + steps[paths[:, :-1], paths[:, 1:]].sum(1) + last[paths[:, -1]])
        order = [k for k in np.argsort(-chances)[:2] if chances[k]]
        names = np.array(LABELS)[paths[order]].tolist()
        assert best == names[0]
        assert rivals == [
            (own, pytest.approx(chances[k], abs=1e-5)) for own, k in zip(names, order, strict=True)
        ]
        assert marginals == pytest.approx(np.tensordot(chances, np.eye(3)[paths], 1), abs=1e-5)


def test_constraints_need_no_transitions_and_sequences_may_be_empty():
    chain = LinearChain(labels=LABELS, allowed_transitions="bio")
    assert chain.decode([[], [[1, 0, 0], [0, 1, 5]], []]) == [[], ["B-X", "I-X"], []]
    assert chain.nbest([[]], 3) == [[([], 1.0)]]
    assert chain.decode([]) == chain.marginals([]) == chain.nbest([], 2) == []
    assert LinearChain(np.zeros((2, 2))).decode([[[0, 1]]]) == [[1]]


@pytest.mark.parametrize(
    ("emissions", "mask", "message"),
    [
        (np.zeros((4, 3)), None, "a list of sequences, even if there is only one"),
        (np.zeros((1, 3, 4)), None, r"shape \(3, 4\), not \(tokens, 3\)"),
        ([[["a", "b", "c"]]], None, "not an array of numbers"),
        ([[[0, 0, 0]], [[0, np.nan, 0]]], None, "sequence 1 hold NaN"),
        ([[[0, 1e39, 0]]], None, r"sequence 0 hold NaN or \+inf"),
        ([[[0, 0, 0]], [[-np.inf, -np.inf, 0]]], None, "no labelling of sequence 1"),
        (np.zeros((1, 2, 3)), [[1]], "for each token"),
        (np.zeros((1, 2, 3)), [[0, -1e4]], "only 0 and 1"),
        (np.zeros((2, 2, 3)), [[0, 0], [0, 1]], "1 at tokens and 0 at padding"),
    ],
)
def test_bad_scores_are_named(emissions, mask, message):
    chain = LinearChain(labels=LABELS, allowed_transitions="bio")
    for method in chain.decode, chain.marginals, lambda x, mask: chain.nbest(x, 2, mask):
        with pytest.raises(InputError, match=message):
            method(emissions, mask)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs transitions, or labels"),
        ({"transitions": np.zeros((2, 3))}, r"shape \(2, 2\)"),
        ({"transitions": [[np.nan]]}, "NaN"),
        ({"labels": LABELS, "end_transitions": [0]}, r"end_transitions must have the shape \(3,"),
        ({"labels": {1: "B", 0: "O"}}, "in the order of"),
        ({"labels": ["O", "O"]}, "different names"),
        ({"transitions": np.zeros((3, 3)), "allowed_transitions": "bio"}, "labels' names"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ParameterError, match=message):
        LinearChain(**arguments)
