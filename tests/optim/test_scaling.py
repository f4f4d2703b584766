import numpy as np
import pytest
from scipy import optimize, special

from trfkit import ParameterError
from trfkit._optim.batch import minimize
from trfkit._optim.problem import Counts, Terms


class Enumerated:
    """One distribution over a list of outcomes."""

    def __init__(self, shift=0):
        rng = np.random.default_rng(0)
        self.features = rng.integers(0, 3, (30, 5)) * (rng.random((30, 5)) < 0.5) + shift
        self.seen = rng.integers(0, 9, 30) ** 2
        self.observed = (self.seen @ self.features).astype(float)
        self.totals, self.bucket = np.unique(self.features.sum(1), return_inverse=True)

    def expect(self, weights):
        log_p = special.log_softmax(self.features @ weights)
        return -self.seen @ log_p, self.seen.sum() * np.exp(log_p)[:, None] * self.features

    def evaluate(self, weights, gradient):
        loss, expected = self.expect(weights)
        gradient[:] = expected.sum(0) - self.observed
        return loss

    def counts(self):
        return Counts(self.observed, self.totals[-1], self.features.min())

    def terms(self):
        return Terms.dense(5, self.totals)

    def evaluate_terms(self, weights, expected):
        loss, by_outcome = self.expect(weights)
        expected[:] = (by_outcome.T @ np.eye(len(self.totals))[self.bucket]).ravel()
        return loss


@pytest.mark.parametrize("algorithm", ["gis", "iis"])
@pytest.mark.parametrize(("l2", "unpenalized"), [(0, 0), (20, 0), (20, 2)])
def test_descends_to_the_optimum(algorithm, l2, unpenalized):
    options = {"l2": l2, "unpenalized": unpenalized, "tolerance": 1e-12 if l2 else 1e-8}
    start = np.array([3.0, -4, 0, 1, -2])
    result = minimize(Enumerated(), start, algorithm, **options)
    assert result.reason == "converged"
    assert np.diff([line.objective for line in result.history]).max() < 1e-9
    best = minimize(Enumerated(), start, **options)
    np.testing.assert_allclose(result.weights, best.weights, atol=1e-5)
    assert result.objective == pytest.approx(best.objective, rel=1e-10)


def test_a_gis_step_is_the_closed_form():
    problem, start = Enumerated(), np.array([1.0, -2, 0, 0, 0.5])
    step = np.log(problem.observed / problem.expect(start)[1].sum(0)) / problem.totals[-1]
    found = minimize(problem, start, "gis", max_iterations=1).weights
    np.testing.assert_allclose(found, start + step, atol=1e-4)


def test_an_iis_step_solves_each_polynomial():
    problem, start = Enumerated(), np.array([1.0, -2, 0, 0, 0.5])
    expected, totals = problem.expect(start)[1], problem.features.sum(1)

    def excess(step, i):
        return expected[:, i] @ np.exp(totals * step) + 6 * (start[i] + step) - problem.observed[i]

    steps = [optimize.brentq(excess, -9, 9, args=(i,)) for i in range(5)]
    found = minimize(problem, start, "iis", l2=3, max_iterations=1).weights
    np.testing.assert_allclose(found, start + steps, atol=1e-4)


@pytest.mark.parametrize("algorithm", ["gis", "iis"])
def test_refusals(algorithm):
    with pytest.raises(ParameterError, match=f"{algorithm} cannot train on negative"):
        minimize(Enumerated(shift=-1), np.zeros(5), algorithm)
    with pytest.raises(ParameterError, match=f"{algorithm} cannot train with an L1"):
        minimize(Enumerated(), np.zeros(5), algorithm, l1=1)
    with pytest.raises(ParameterError, match=f"{algorithm} needs feature counts"):
        minimize(object(), np.zeros(5), algorithm)
