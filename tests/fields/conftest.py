import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from trfkit.fields import MarkovNetwork


class Enumerated:
    """A random network, and its joint distribution worked out with no help from it."""

    def __init__(self, seed, *, zeros=False, **options):
        rng = np.random.default_rng(seed)
        self.states = rng.choice([1, 2, 2, 3, 3, 4], rng.integers(4, 8)).tolist()
        self.rows = np.array(list(itertools.product(*map(range, self.states))))
        self.scores = np.zeros(len(self.rows))
        self.network = MarkovNetwork(self.states, **options)
        weights = {"a": 0.7, "b": -0.4}
        for number in range(rng.integers(3, 11)):
            scope = rng.permutation(len(self.states))[: rng.integers(1, 4)].tolist()
            first, second = rng.normal(size=(2, *np.take(self.states, scope)))
            if zeros and number % 3 < 2:
                first[rng.random(first.shape) < 0.2] = -np.inf
                first.flat[0] = 0  # So that the row of zeros stays possible.
            if number % 3 == 0:
                self.network.add_table(scope, np.exp(first))
            elif number % 3 == 1:
                self.network.add_energy(scope, -first)
            else:
                self.network.add_features(scope, {"a": first, "b": second}).set_weights(weights)
                first = weights["a"] * first + weights["b"] * second
            self.scores += first[tuple(self.rows[:, scope].T)]
        likely = self.rows[self.scores.argmax()]
        self.evidence = {int(v): int(likely[v]) for v in rng.permutation(len(likely))[: seed % 3]}
        agrees = (self.rows[:, list(self.evidence)] == list(self.evidence.values())).all(axis=1)
        self.log_z = logsumexp(self.scores[agrees])
        self.joint = np.where(agrees, np.exp(self.scores - self.log_z), 0).reshape(self.states)

    def marginal(self, *variables):
        return np.einsum(self.joint, range(len(self.states)), variables)


@pytest.fixture(scope="session")
def enumerated():
    return Enumerated


@pytest.fixture(scope="session")
def bars():
    """4 × 4 images, each of random rows or random columns."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 2, (600, 4, 1)).repeat(4, axis=2)
    images[::2] = images[::2].transpose(0, 2, 1)
    return images.reshape(600, 16)
