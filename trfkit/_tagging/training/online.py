"""The trainers that step after each sequence. Their rules are in src_c/chain/online.c."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._data.shards import Local, Whole
from trfkit._native.chain import Examples, online_epoch
from trfkit._tagging import settings
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.history import Outcome, Watcher
from trfkit._tagging.training.recipe import BY_MARGIN, UNPENALIZED, Recipe
from trfkit._tagging.training.streamed import Likelihood, StreamedLikelihood


@dataclass
class OnlineState:
    """What a trainer carries from one pass to the next."""

    algorithm: str
    weights: np.ndarray
    variances: np.ndarray | None
    totals: np.ndarray | None  # The sum of the weights after each of `averaged` steps.
    averaged: float = 0.0
    steps: int = 0
    rate: float | None = None

    @classmethod
    def start(cls, weights: np.ndarray, recipe: Recipe, steps: int = 0) -> "OnlineState":
        options, variances = recipe.options, None
        if "variance" in options:
            variances = np.full(len(weights), options["variance"], np.float32)
        totals = np.zeros(len(weights)) if options.get("averaging") else None
        return cls(recipe.algorithm, weights.copy(), variances, totals, steps=steps)

    def moved(
        self, move: Callable[[np.ndarray, float], np.ndarray], variance: float
    ) -> "OnlineState":
        """A copy for a larger layout. `move` takes an array and the value for new places."""
        return replace(
            self,
            weights=move(self.weights, 0),
            variances=None if self.variances is None else move(self.variances, variance),
            totals=None if self.totals is None else move(self.totals, 0),
        )

    def result(self) -> np.ndarray:
        if self.totals is None or not self.averaged:
            return self.weights
        return self.totals / self.averaged


class OnlineTrainer:
    """A pass takes the shards in a random order, and each one's sequences in a random order."""

    def __init__(self, likelihood: Likelihood, recipe: Recipe) -> None:
        data = likelihood.data
        if recipe.algorithm in BY_MARGIN and not data.is_complete:
            raise ParameterError(
                f"{recipe.algorithm} cannot train with missing labels; use lbfgs or sgd"
            )
        self._likelihood, self._recipe, self._count = likelihood, recipe, data.census.useful
        parts = (
            likelihood.parts if isinstance(likelihood, StreamedLikelihood) else Whole(likelihood)
        )
        assert isinstance(parts, Local)
        self._shards = parts.viewed(lambda part: (part.data, part.examples(dense_rows=False)))

    def train(
        self, state: OnlineState, watcher: Watcher, *, once: bool
    ) -> tuple[np.ndarray, Outcome]:
        """Pass over the data until done; or `once`, as one more part of a longer stream."""
        recipe, began = self._recipe, time.perf_counter()
        random = np.random.default_rng([recipe.seed, state.steps])
        if saved := watcher.checkpoint.join(
            "online", lambda: vars(state) | {"random": random.bit_generator.state}
        ):
            random.bit_generator.state = saved.pop("random")
            vars(state).update(copy.deepcopy(saved))
            began -= watcher.history[-1]["seconds"]
        # Each sequence bears an equal share of the penalty.
        decay = 2 * recipe.l2 / (self._count + (state.steps if once else 0))
        if state.rate is None:
            state.rate = recipe.options.get("rate", 1.0) or self._calibrate(state, decay, random)
        limit = 1 if once else recipe.max_iterations or settings.EPOCHS[recipe.algorithm]
        while True:
            if recipe.algorithm == "max-margin" and state.totals is not None:
                # Later passes are nearer the optimum, so pass k counts k times in the average.
                fading = state.steps / (state.steps + self._count)
                state.totals *= fading
                state.averaged *= fading
            numbers = random.permutation(len(self._shards)).tolist()
            loss = sum(self._pass(state, self._shards.get(k), decay, random) for k in numbers)
            values, squares = state.result(), _squares(state.weights)
            if not math.isfinite(loss + squares):
                raise InputError("the weights overflow; scale the feature values or the rate down")
            stopped = watcher.record(
                values,
                objective=loss + recipe.l2 * squares,
                loss=loss,
                weight_norm=math.sqrt(_squares(values)),
                active=int(np.count_nonzero(values)),
                seconds=time.perf_counter() - began,
            )
            reason = "stopped" if stopped else self._reason(watcher.history)
            if reason or len(watcher.history) >= limit:
                break
            watcher.checkpoint.offer()
        objective = watcher.history[-1]["objective"]
        values, outcome = watcher.finish(values, objective, reason or "max_iterations")
        if recipe.algorithm == "sgd":  # A pass's own figure mixes the weights of all its steps.
            outcome = replace(outcome, objective=self._exact_objective(values))
        return values, replace(outcome, steps=state.steps)

    def _pass(
        self,
        state: OnlineState,
        shard: tuple[Dataset, Examples],
        decay: float,
        random: "np.random.Generator",
    ) -> float:
        order = random.permutation(shard[0].sequence_numbers())
        return self._steps(state, shard[1], order, decay) if len(order) else 0.0

    def _steps(
        self, state: OnlineState, examples: Examples, order: np.ndarray, decay: float
    ) -> float:
        options = self._recipe.options
        loss = online_epoch(
            examples,
            order,
            state.algorithm,
            state.weights,
            state.variances,
            state.totals,
            steps=state.steps,
            rate=state.rate or 1.0,
            decay=decay,
            c=options.get("c", 1 / options.get("gamma", 1.0)),
            variant=options.get("variant", 0),
            error_sensitive=options.get("error_sensitive", False),
        )
        state.steps += len(order)
        state.averaged += len(order)
        return loss

    def _calibrate(self, state: OnlineState, decay: float, random: "np.random.Generator") -> float:
        """The first rate: halved or doubled for as long as a pass over a sample loses less."""
        useful = list(self._shards.each(lambda shard: shard[0].census.useful))
        data, examples = self._shards.get(useful.index(max(useful)))
        sample = random.permutation(data.sequence_numbers())[: settings.CALIBRATION_SEQUENCES]

        def loss_at(rate: float) -> float:
            trial = replace(state, weights=state.weights.copy(), totals=None, rate=rate)
            loss = self._steps(trial, examples, sample, decay)
            loss += decay / 2 * len(sample) * _squares(trial.weights)
            return loss if math.isfinite(loss) else math.inf

        rate = len(data.gold) / max(_squares(data.rows.explicit_values()), len(data.gold))
        lowest = loss_at(rate)
        for factor in 2.0, 0.5:
            for _ in range(settings.CALIBRATION_STEPS):
                if (loss := loss_at(rate * factor)) >= lowest:
                    break
                rate, lowest = rate * factor, loss
        return rate

    def _reason(self, history: list[dict[str, float]]) -> str | None:
        recipe, latest = self._recipe, history[-1]["objective"]
        if recipe.algorithm in UNPENALIZED:
            return "converged" if latest <= (recipe.tolerance or 0) * self._count else None
        tolerance = settings.ONLINE_TOLERANCE if recipe.tolerance is None else recipe.tolerance
        objectives, period = [line["objective"] for line in history], recipe.options["period"]
        fall = min(objectives[:-period], default=math.inf) - min(objectives[-period:])
        return "plateau" if tolerance and fall < tolerance * abs(latest) else None

    def _exact_objective(self, values: np.ndarray) -> float:
        point, whole = values.astype(np.float64), self._likelihood
        problem = whole.summed() if isinstance(whole, StreamedLikelihood) else whole
        loss = problem.evaluate(point, np.empty_like(point))
        return loss + self._recipe.l2 * _squares(point)


def _squares(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())
