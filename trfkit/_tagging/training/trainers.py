"""Running a trainer: one that sees all the data at each step, or an online one."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add, attrgetter
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._data.shards import Local, Shards, Whole
from trfkit._data.sum import summed
from trfkit._io.checkpoint import Checkpoint
from trfkit._metrics.evaluation import Evaluation, Tally
from trfkit._native.chain import Examples, online_epoch
from trfkit._optim import batch
from trfkit._tagging.chain.model import Chain, Outcome
from trfkit._tagging.training.dataset import Dataset, useful_sequences
from trfkit._tagging.training.layout import in_states
from trfkit._tagging.training.likelihood import ChainLikelihood, descend, stages_of
from trfkit._tagging.training.recipe import BY_MARGIN, NO_PARTS, UNPENALIZED, Recipe

# Sees each iteration and its scores on dev. A true result stops training.
Observer = Callable[[dict[str, float], Evaluation | None], object]

TOLERANCE = 1e-4  # The gap to the optimum, as a share of the objective, that counts as none.
PLATEAU = 1e-5  # CRFsuite's: stop when a period of iterations gains less than this share.
PLATEAU_AFTER_WARM_START = 1e-4  # There, ten iterations gain more than all the later ones.
# The preconditioner is this share of the Hessian's diagonal, and at most this many times the
# penalty's curvature, so that the directions in which attributes overlap are not made too flat.
CURVATURE_DAMPING, CURVATURE_CAP = 0.6, 300

# Online trainers without a penalty may never settle, so they get fewer passes.
EPOCHS = {"sgd": 100, "max-margin": 100, "perceptron": 30, "pa": 30, "arow": 30}
ONLINE_TOLERANCE = 1e-3  # Looser than the batch trainers', for a pass's objective is noisy.
TRIAL_SEQUENCES = 1000  # CRFsuite's sample for choosing the first rate.
TRIAL_RATES = 8  # On noisy data the least loss is at the rate 0, which would learn nothing.

_SHOWN = ("objective", "dev_accuracy", "dev_f1")


def train(
    chain: Chain,
    data: Dataset,
    margins: np.ndarray,
    recipe: Recipe,
    watcher: "Watcher",
    state: "OnlineState | None" = None,
    *,
    is_partial: bool = False,
) -> tuple[Chain, Outcome]:
    """The chain, trained from its present weights. An online trainer goes on from `state`.

    If the data `is_partial`, an online trainer makes one pass, and a batch trainer's penalties pull
    towards the present weights and not towards zero.
    """
    if chain.parts and recipe.algorithm in NO_PARTS:
        problem = f"{recipe.algorithm} cannot train the weights of labels' parts"
        raise ParameterError(f"{problem}; leave `algorithm=` out")
    parts = ChainLikelihood.of(
        chain, in_states(chain.states, data), margins[chain.states.labels], recipe.threads
    )
    if recipe.algorithm in batch.ALGORITHMS:
        values, outcome = _minimize(parts, chain.weights.values, data, recipe, watcher, is_partial)
    else:
        state = state or OnlineState.start(chain.weights.values, recipe)
        values, outcome = _OnlineTrainer(parts, data, recipe).train(state, watcher, once=is_partial)
    return replace(chain, weights=chain.weights.with_values(values)), outcome


class Watcher:
    """Records each iteration. With dev data and `patience`, it keeps the best weights."""

    def __init__(
        self,
        chain: Chain,
        dev: Dataset | None = None,
        patience: int | None = None,
        stage: str = "",
        callback: Callback | None = None,
        checkpoint: Checkpoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._chain, self._dev, self._patience = chain, dev, patience
        self._stage, self.callback, self._observer = stage, callback, observer
        self.history: list[dict[str, float]] = []
        self._best_score = 0.0
        self._best: tuple[np.ndarray, dict[str, float]] | None = None
        self.checkpoint = checkpoint or Checkpoint()
        if saved := self.checkpoint.join("watcher", self._state):
            self.history, self._best_score = saved["history"], saved["best_score"]
            if "best_line" in saved:
                self._best = saved["best_weights"].copy(), saved["best_line"]

    def _state(self) -> dict[str, Any]:
        state = {"history": self.history, "best_score": self._best_score}
        return state | dict(zip(("best_weights", "best_line"), self._best or (), strict=False))

    def record(self, values: np.ndarray, **figures: float) -> bool:
        """Take in an iteration's weights and figures. True if training should stop."""
        line, scores = {"iteration": len(self.history) + 1, **figures}, None
        self.history.append(line)
        if self._dev is not None:
            weights = self._chain.weights.with_values(values)
            chain, dev = replace(self._chain, weights=weights), self._dev.first
            tally = Tally(self._dev.coder.labels, chain.span_scheme())
            tally.add(dev.gold, chain.viterbi(dev.rows, dev.starts), dev.starts)
            scores = tally.result()
            line["dev_accuracy"] = score = scores.accuracy
            if scores.f1 is not None:
                line["dev_f1"] = score = scores.f1
            if self._patience is not None and score > self._best_score:
                self._best_score, self._best = score, (weights.values, line)
        shown = {key: line[key] for key in _SHOWN if key in line}
        report(self.callback, self._stage, len(self.history), None, **shown)
        if self._observer is not None and self._observer(line, scores):
            return True
        if self._best is None or self._patience is None:
            return False
        return line["iteration"] - self._best[1]["iteration"] >= self._patience

    def finish(
        self, values: np.ndarray, objective: float, reason: str
    ) -> tuple[np.ndarray, Outcome]:
        """The weights to keep, given the last ones."""
        if self._best is not None:
            values, objective = self._best[0], self._best[1]["objective"]
        reason = "early_stopping" if reason == "stopped" else reason
        return values, Outcome(len(values), objective, len(self.history), reason, self.history)


def _minimize(
    parts: Shards[ChainLikelihood],
    origin: np.ndarray,
    data: Dataset,
    recipe: Recipe,
    watcher: Watcher,
    anchored: bool,
) -> tuple[np.ndarray, Outcome]:
    problem, options = summed(parts), dict(recipe.options)
    start = np.zeros(len(origin)) if anchored else origin.astype(np.float64)
    passes, curvature = options.pop("sgd_passes", 0), None
    if anchored:
        problem = _Shifted(problem, origin)
    elif passes and recipe.l2 and not recipe.l1 and not start.any():
        start, curvature = _warm_start(parts, problem, data, recipe, watcher)
    if options["plateau"] is None:
        usual = PLATEAU if curvature is None else PLATEAU_AFTER_WARM_START
        options["plateau"] = (recipe.template_plateau or usual) if recipe.tolerance is None else 0.0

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
        tolerance=TOLERANCE if recipe.tolerance is None else recipe.tolerance,
        max_iterations=recipe.max_iterations,
        curvature=curvature,
        threads=recipe.threads,
        monitor=monitor,
        checkpoint=watcher.checkpoint,
        **options,
    )
    if curvature is not None and not watcher.history:  # The warm start alone reached the optimum.
        monitor(result.history[-1], result.weights)
    return watcher.finish(absolute(result.weights), result.objective, result.reason)


def _warm_start(
    parts: Shards[ChainLikelihood], problem: Any, data: Dataset, recipe: Recipe, watcher: Watcher
) -> tuple[np.ndarray, np.ndarray | None]:
    """L-BFGS's start and preconditioner. Zeros and none, if the steps do not help."""
    passes = recipe.options["sgd_passes"]
    passes = min(passes, recipe.max_iterations or passes)
    start, objective = descend(
        partial(stages_of, parts, 2 * recipe.l2 / data.census.useful),
        parts.total(ChainLikelihood.rate, min),
        size := parts.at(0, attrgetter("size")),
        parts.at(0, attrgetter("step_threads")),
        recipe.l2,
        passes,
        recipe.seed,
        partial(report, watcher.callback, "stochastic start", total=passes),
        watcher.checkpoint,
        parts.get(0).chances if isinstance(parts, Whole) else None,
    )
    if not objective < parts.total(ChainLikelihood.loss_at_zero, add):
        return np.zeros(size), None
    problem.curvature(start, sums := np.empty(size))
    damped = CURVATURE_DAMPING * np.abs(sums, out=sums)
    return start, np.minimum(damped, CURVATURE_CAP * 2 * recipe.l2).astype(np.float32)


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


class _OnlineTrainer:
    """Steps after each sequence, by the rules in src_c/chain/online.c.

    A pass takes the shards in a random order, and each one's sequences in a random order.
    """

    def __init__(self, parts: Shards[ChainLikelihood], data: Dataset, recipe: Recipe) -> None:
        if recipe.algorithm in BY_MARGIN and not data.is_complete:
            problem = f"{recipe.algorithm} cannot train with missing labels"
            raise ParameterError(f"{problem}; leave `algorithm=` out")
        assert isinstance(parts, Local)
        self._parts, self._recipe, self._count = parts, recipe, data.census.useful
        self._shards = parts.viewed(lambda part: (part.shard, part.examples(dense_rows=False)))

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
            state.rate = recipe.options.get("rate", 1.0) or self._first_rate(state, decay, random)
        limit = 1 if once else recipe.max_iterations or EPOCHS[recipe.algorithm]
        while True:
            if recipe.algorithm == "max-margin" and state.totals is not None:
                # Later passes are nearer the optimum, so pass k counts k times in the average.
                fading = state.steps / (state.steps + self._count)
                state.totals *= fading
                state.averaged *= fading
            loss = 0.0
            for shard, examples in map(self._shards.get, random.permutation(len(self._shards))):
                order = random.permutation(useful_sequences(shard))
                loss += self._steps(state, examples, order, decay) if len(order) else 0.0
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
            point = values.astype(np.float64)
            loss = summed(self._parts).evaluate(point, np.empty_like(point))
            outcome = replace(outcome, objective=loss + recipe.l2 * _squares(point))
        return values, replace(outcome, steps=state.steps)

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

    def _first_rate(self, state: OnlineState, decay: float, random: "np.random.Generator") -> float:
        """The first rate: halved or doubled for as long as a pass over a sample loses less."""
        useful = list(self._shards.each(lambda shard: len(useful_sequences(shard[0]))))
        shard, examples = self._shards.get(useful.index(max(useful)))
        sample = random.permutation(useful_sequences(shard))[:TRIAL_SEQUENCES]

        def loss_at(rate: float) -> float:
            trial = replace(state, weights=state.weights.copy(), totals=None, rate=rate)
            loss = self._steps(trial, examples, sample, decay)
            loss += decay / 2 * len(sample) * _squares(trial.weights)
            return loss if math.isfinite(loss) else math.inf

        rate = len(shard.gold) / max(_squares(shard.rows.explicit_values()), len(shard.gold))
        lowest = loss_at(rate)
        for factor in 2.0, 0.5:
            for _ in range(TRIAL_RATES):
                if (loss := loss_at(rate * factor)) >= lowest:
                    break
                rate, lowest = rate * factor, loss
        return rate

    def _reason(self, history: list[dict[str, float]]) -> str | None:
        recipe, latest = self._recipe, history[-1]["objective"]
        if recipe.algorithm in UNPENALIZED:
            return "converged" if latest <= (recipe.tolerance or 0) * self._count else None
        tolerance = ONLINE_TOLERANCE if recipe.tolerance is None else recipe.tolerance
        objectives, period = [line["objective"] for line in history], recipe.options["period"]
        fall = min(objectives[:-period], default=math.inf) - min(objectives[-period:])
        return "plateau" if tolerance and fall < tolerance * abs(latest) else None


def _squares(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())
