import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

import trfkit


class Enumerated:
    """A model's probabilities in double precision, from its named weights and every labelling."""

    def __init__(self, labels, weights, local=False):
        self.labels, self.local = labels, local
        self.weights = defaultdict(float, weights)

    @classmethod
    def of(cls, model):
        weights = {weight[:3]: weight[3] for weight in model.strongest_weights(None)}
        return cls(model.classes_, weights, isinstance(model, trfkit.MEMM))

    def step(self, token, before, label):
        score = sum(value * self.weights[name, None, label] for name, value in token.items())
        if before is None:
            return score
        score += sum(value * self.weights[name, before, label] for name, value in token.items())
        return score + self.weights[None, before, label]

    def scores(self, sequence):
        """{path: score}"""
        steps = {}
        for (t, token), before in itertools.product(enumerate(sequence), [None, *self.labels]):
            row = np.array([self.step(token, before, label) for label in self.labels])
            row -= np.logaddexp.reduce(row) if self.local else 0
            steps[t, before] = dict(zip(self.labels, row.tolist(), strict=True))
        return {
            path: sum(steps[t, path[t - 1] if t else None][y] for t, y in enumerate(path))
            for path in itertools.product(self.labels, repeat=len(sequence))
        }

    def probabilities(self, sequence, is_allowed=lambda path: True):
        scores = {path: x for path, x in self.scores(sequence).items() if is_allowed(path)}
        log_z = logsumexp(list(scores.values()))
        return {path: np.exp(score - log_z) for path, score in scores.items()}

    def loss(self, sequence, labels, is_allowed=lambda path: True):
        chances = self.probabilities(sequence, is_allowed)
        return -np.log(sum(p for path, p in chances.items() if self.fits(path, labels)))

    @staticmethod
    def fits(path, labels):
        return all(
            known is None or (label in known if isinstance(known, set) else label == known)
            for label, known in zip(path, labels, strict=True)
        )


@pytest.fixture(scope="session")
def enumerated():
    return Enumerated


@pytest.fixture(scope="session")
def tiny():
    """Short sequences of real-valued features, with legal BIO labels that they partly predict."""
    rng = np.random.default_rng(1)
    X, y = [], []
    for length in [1, 2, 3, 4, 3, 4, 2, 3, 4, 3]:
        labels = []
        for _ in range(length):
            is_open = labels and labels[-1] != "O"
            labels.append(["O", "B-X", "I-X"][rng.integers(3 if is_open else 2)])
        hints = [label[0] if rng.random() < 0.8 else "?" for label in labels]
        X.append([{hint: 1.0, f"n{rng.integers(3)}": rng.integers(1, 8) / 4} for hint in hints])
        y.append(labels)
    return X, y


@pytest.fixture(scope="session")
def samples():
    folder = Path(__file__).parents[2] / "data" / "samples"
    return folder / "chunks.train.txt", folder / "chunks.test.txt"


@pytest.fixture(scope="session")
def chunks(samples):
    """The sample's words and labels: training X and y, then test X and y."""
    parts = [part for path in samples for part in trfkit.TaggedFile(path).read()]
    for X in parts[::2]:
        X[:] = [[token[0] for token in sequence] for sequence in X]
    return parts
