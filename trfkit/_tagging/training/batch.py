"""Running a trainer that sees all the data at each step."""

from functools import partial
from typing import Any

import numpy as np

from trfkit._core.progress import report
from trfkit._optim import batch
from trfkit._optim.sharded import sharded
from trfkit._tagging import settings
from trfkit._tagging.training import head_start
from trfkit._tagging.training.history import Outcome, Watcher
from trfkit._tagging.training.recipe import Recipe
from trfkit._tagging.training.streamed import Likelihood, StreamedLikelihood


class _Shifted:
    """A problem over the weights less `origin`, so that a penalty pulls towards that."""

    def __init__(self, problem: Any, origin: np.ndarray) -> None:
        self._problem, self._origin = problem, origin
        self.counts = problem.counts

    def terms(self) -> Any:
        return self._problem.terms()

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        return self._problem.evaluate(weights + self._origin, gradient)

    def evaluate_terms(self, weights: np.ndarray, expected: np.ndarray) -> float:
        return self._problem.evaluate_terms(weights + self._origin, expected)


class _Begun:
    """A problem that has been evaluated at `start`, where a trainer is likely to ask again."""

    def __init__(self, problem: Any, start: np.ndarray) -> None:
        self._problem, gradient = problem, np.empty(len(start))
        self.loss: float = problem.evaluate(start, gradient)
        self._known: tuple[np.ndarray, np.ndarray] | None = start, gradient

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        known, self._known = self._known, None
        if known is None or not np.array_equal(weights, known[0]):
            return self._problem.evaluate(weights, gradient)
        gradient[:] = known[1]
        return self.loss


def train_in_batch(
    likelihood: Likelihood, recipe: Recipe, watcher: Watcher, *, anchored: bool
) -> tuple[np.ndarray, Outcome]:
    """Train from the present weights. If `anchored`, the penalties pull towards them, not zero."""
    problem: Any = (
        likelihood.summed() if isinstance(likelihood, StreamedLikelihood) else sharded(likelihood)
    )
    options, origin = dict(recipe.options), likelihood.weights.values
    start = np.zeros(likelihood.size) if anchored else origin.astype(np.float64)
    passes, curvature = options.pop("sgd_passes", 0), None
    if anchored:
        problem = _Shifted(problem, origin)
    elif passes and recipe.l2 and not recipe.l1 and not start.any() and likelihood.data.is_large:
        problem, start, curvature = _head_start(likelihood, problem, recipe, passes, watcher)
    if options["plateau"] is None:
        options["plateau"] = _plateau(recipe, likelihood.data.is_large, curvature is not None)

    def absolute(weights: np.ndarray) -> np.ndarray:
        return weights + origin if anchored else weights

    def monitor(iteration: batch.Iteration, weights: np.ndarray) -> bool:
        figures = iteration._asdict()
        del figures["number"]
        return watcher.record(absolute(weights), **figures)

    result = batch.minimize(
        problem,
        start,
        recipe.algorithm,
        l1=recipe.l1,
        l2=recipe.l2,
        tolerance=settings.TOLERANCE if recipe.tolerance is None else recipe.tolerance,
        max_iterations=recipe.max_iterations,
        curvature=curvature,
        threads=recipe.threads,
        monitor=monitor,
        checkpoint=watcher.checkpoint,
        **options,
    )
    if curvature is not None and not watcher.history:  # The head start alone reached the optimum.
        monitor(result.history[-1], result.weights)
    return watcher.finish(absolute(result.weights), result.objective, result.reason)


def _plateau(recipe: Recipe, is_large: bool, had_head_start: bool) -> float:
    if recipe.tolerance is not None:
        return 0.0
    if recipe.template_plateau and is_large:
        return recipe.template_plateau
    return settings.PLATEAU_AFTER_HEAD_START if had_head_start else settings.PLATEAU


def _head_start(
    likelihood: Likelihood, problem: Any, recipe: Recipe, passes: int, watcher: Watcher
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """L-BFGS's problem, start and preconditioner. Zeros and none, if the steps do not help."""
    passes = min(passes, recipe.max_iterations or passes)
    after_pass = partial(report, watcher.callback, "stochastic start", total=passes)
    decay = 2 * recipe.l2 / likelihood.data.census.useful
    if isinstance(likelihood, StreamedLikelihood):
        course = likelihood.course(decay)
    else:
        course = head_start.Course.of(likelihood, decay)
    checkpoint = watcher.checkpoint
    start = head_start.descend(course, recipe.l2, passes, recipe.seed, after_pass, checkpoint)
    begun = _Begun(problem, start)
    if not begun.loss + recipe.l2 * np.einsum("i,i", start, start) < likelihood.loss_at_zero():
        return problem, np.zeros(likelihood.size), None
    problem.curvature(start, sums := np.empty(likelihood.size))
    damped = settings.CURVATURE_DAMPING * np.abs(sums, out=sums)
    limit = settings.CURVATURE_CAP * 2 * recipe.l2
    return begun, start, np.minimum(damped, limit).astype(np.float32)
