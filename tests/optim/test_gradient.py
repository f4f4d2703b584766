from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, special

from trfkit import InputError, ParameterError
from trfkit._optim.batch import minimize

SMOOTH = ["steepest", "cg-fr", "cg-prp", "lbfgs"]


class Logistic:
    def __init__(self, size=37, dtype=np.float64):
        rng = np.random.default_rng(0)
        self.size = size
        self.rows = (rng.normal(0.2, 1, (200, size)) * rng.uniform(0.2, 2, size)).astype(dtype)

    def evaluate(self, weights, gradient):
        margins = self.rows @ weights.astype(self.rows.dtype)
        gradient[:] = -special.expit(-margins) @ self.rows
        return np.logaddexp(0, -margins).sum(dtype=np.float64)

    def optimum(self, l1, l2, unpenalized=0):
        """SciPy's, with each weight as the difference of two that are not negative."""
        penalized = np.arange(self.size) < self.size - unpenalized

        def objective(parts):
            plus, minus = parts.reshape(2, -1)
            weights, gradient = plus - minus, np.empty(self.size)
            value = self.evaluate(weights, gradient)
            value += penalized @ (l1 * (plus + minus) + l2 * weights**2)
            gradient += 2 * l2 * penalized * weights
            return value, np.r_[l1 * penalized + gradient, l1 * penalized - gradient]

        start, options = np.zeros(2 * self.size), {"ftol": 1e-15, "gtol": 1e-9}
        bounds = [(0, None)] * len(start)
        found = optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
        return found.fun, found.x[: self.size] - found.x[self.size :]


class Quadratic:
    def __init__(self, size):
        rng = np.random.default_rng(0)
        self.curvature, self.centre = 10 ** rng.uniform(0, 3, size), rng.normal(size=size)

    def evaluate(self, weights, gradient):
        gradient[:] = self.curvature * (weights - self.centre)
        return gradient @ (weights - self.centre) / 2


class Rosenbrock:
    def evaluate(self, weights, gradient):
        gradient[:] = optimize.rosen_der(weights)
        return optimize.rosen(weights)


@pytest.mark.parametrize("unpenalized", [0, 3])
@pytest.mark.parametrize(
    ("algorithm", "l1", "l2"),
    [*((name, 0, 0.5) for name in SMOOTH), ("owlqn", 3, 0), ("lbfgs", 3, 0.5)],
)
def test_reaches_scipys_optimum(width, algorithm, l1, l2, unpenalized):
    problem = Logistic()
    objective, weights = problem.optimum(l1, l2, unpenalized)
    options = {"l1": l1, "l2": l2, "unpenalized": unpenalized, "tolerance": 1e-10 if l2 else 1e-7}
    result = minimize(problem, np.zeros(problem.size), algorithm, **options)
    assert result.reason == "converged"
    assert result.objective == pytest.approx(objective, rel=1e-9)
    np.testing.assert_allclose(result.weights, weights, atol=1e-4)
    assert result.history[-1].active == np.count_nonzero(weights)


def test_owlqn_with_a_preconditioner(width):
    problem = Logistic()
    objective, weights = problem.optimum(3, 0.5)
    curvature = np.square(problem.rows).sum(0, dtype=np.float32) / 4
    result = minimize(problem, np.zeros(37), l1=3, l2=0.5, tolerance=1e-10, curvature=curvature)
    assert result.objective == pytest.approx(objective, rel=1e-9)
    assert result.history[-1].active == np.count_nonzero(weights)


def test_plain_owlqn_moves_each_weight_downhill():
    problem, points = Logistic(), [np.zeros(37)]
    minimize(problem, points[0], l1=3, max_iterations=15, monitor=lambda _, w: points.append(+w))
    gradient = np.empty(37)
    for before, after in pairwise(points):
        problem.evaluate(before, gradient)
        side = np.sign(np.where(before == 0, after, before))
        assert np.all((after - before) * (gradient + 3 * side) <= 0)


def test_lbfgs_direction_is_the_bfgs_update():
    problem, points = Logistic(9), [np.zeros(9)]
    options = {"max_iterations": 7, "memory": 3, "tolerance": 0}
    result = minimize(problem, points[0], monitor=lambda _, w: points.append(w.copy()), **options)
    gradients = np.empty((8, 9))
    for point, gradient in zip(points, gradients, strict=True):
        problem.evaluate(point, gradient)
    steps, changes = np.diff(points, axis=0), np.diff(gradients, axis=0)
    inverse = np.eye(9) * (steps[5] @ changes[5]) / (changes[5] @ changes[5])
    for s, y in zip(steps[3:6], changes[3:6], strict=True):
        left = np.eye(9) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    expected = -result.history[7].step * inverse @ gradients[6]
    np.testing.assert_allclose(steps[6], expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("algorithm", SMOOTH[1:])
def test_a_loss_that_is_not_convex(algorithm):
    result = minimize(Rosenbrock(), np.array([-1.2, 1.0]), algorithm)
    np.testing.assert_allclose(result.weights, 1, atol=1e-4)


def test_preconditioner_on_threads():
    problem = Quadratic(140_001)
    curvature = problem.curvature.astype(np.float32)
    result = minimize(problem, np.zeros(140_001), l2=1, curvature=curvature, threads=3)
    assert result.iterations <= 3
    shrunk = problem.centre * problem.curvature / (problem.curvature + 2)
    np.testing.assert_allclose(result.weights, shrunk, atol=1e-4)


@pytest.mark.parametrize("algorithm", SMOOTH)
def test_stops_at_the_limit_of_a_single_precision_model(algorithm):
    result = minimize(Logistic(dtype=np.float32), np.zeros(37), algorithm, l2=1, tolerance=0)
    assert result.reason == "precision"
    assert result.objective == pytest.approx(Logistic().optimum(0, 1)[0], rel=1e-6)


def test_slopes_lead_on_where_the_objective_is_noisy():
    class Noisy(Logistic):
        noise = np.random.default_rng(0)

        def evaluate(self, weights, gradient):
            return super().evaluate(weights, gradient) * (1 + self.noise.uniform(-1e-6, 1e-6))

    result = minimize(Noisy(), np.zeros(37), l2=1, tolerance=1e-9)
    assert result.reason == "converged"
    assert result.history[-1].evaluations < 1.3 * result.iterations


def test_tolerance_bounds_the_distance_to_the_optimum():
    result = minimize(Logistic(), np.zeros(37), "steepest", l2=0.5, tolerance=1e-3)
    assert 0 < result.objective - Logistic().optimum(0, 0.5)[0] < 1e-3 * result.objective


def test_warm_start_is_used_and_left_alone():
    start = minimize(Logistic(), np.zeros(37), l2=1).weights
    start.flags.writeable = False
    assert minimize(Logistic(), start, l2=1).iterations == 0


def test_reasons_for_stopping(caplog):
    def run(**options):
        return minimize(Logistic(), np.zeros(37), l2=0.1, **options)

    assert run(plateau=0.1, period=2).reason == "plateau"
    stopped = run(monitor=lambda iteration, weights: iteration.number == 2)
    assert (stopped.reason, stopped.iterations, caplog.text) == ("stopped", 2, "")
    reports = []
    assert run(max_iterations=3, callback=reports.append).reason == "max_iterations"
    assert [report.done for report in reports] == [0, 1, 2, 3]
    assert "limit of 3 iterations" in caplog.text


def test_no_weights():
    assert minimize(Quadratic(0), np.zeros(0)).reason == "converged"


def test_refusals():
    with pytest.raises(ParameterError, match="cg-fr cannot train with an L1"):
        minimize(Logistic(), np.zeros(37), "cg-fr", l1=1)
    with pytest.raises(ParameterError, match="l2 must be"):
        minimize(Logistic(), np.zeros(37), l2=-1)
    with pytest.raises(InputError, match="overflows"):
        minimize(Quadratic(2), np.array([np.inf, 0]))
