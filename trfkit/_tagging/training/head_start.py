"""A few stochastic passes, which bring L-BFGS most of the way before its first iteration.

Attributes overlap: a word's weights can rise while those of its bigrams fall, and no score changes.
Only the penalty curves the objective in such directions. Plain gradient steps never stray into
them, but preconditioned ones do, the more the further they travel, and then crawl back. So the
long way is covered by plain stochastic steps, and only the last of it is preconditioned.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trfkit._io.checkpoint import Checkpoint
from trfkit._tagging import settings
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.objective import ChainLikelihood

# Steps the weights, in place and with the given gain, through part of the data. Gives its loss.
Stage = Callable[[np.ndarray, float], float]


class Course(NamedTuple):
    """How to pass over some data."""

    size: int
    rate: float
    threads: int
    stages: Callable[["np.random.Generator"], Sequence[Stage]]  # One pass, in a random order.

    @classmethod
    def of(cls, likelihood: ChainLikelihood, decay: float) -> "Course":
        stages = partial(stages_of, likelihood, steps_of(likelihood), decay)
        return cls(likelihood.size, rate_of(likelihood), likelihood.threads, stages)


@dataclass
class _Pace:
    """The fewer tokens are in doubt, the flatter the loss is, and the longer a step may be.

    Steps that are too long leave noise that L-BFGS is slow to remove, so such a pass is undone.
    """

    first: float = 0.0  # The passes' losses.
    latest: float = 0.0
    objective: float = 0.0  # The latest, with the penalty.
    most: float = settings.MAX_GROWTH

    def growth(self, threads: int) -> float:
        """What the rate is multiplied by. Two threads each double their steps already."""
        fall = self.first / self.latest / min(threads, 2) if self.latest > 0 else 1.0
        return min(max(fall, 1.0) ** settings.GROWTH_POWER, self.most)


def descend(
    course: Course,
    l2: float,
    passes: int,
    seed: int,
    after_pass: Callable[[int], None],
    checkpoint: Checkpoint,
) -> np.ndarray:
    """The weights after `passes` passes from zero, with the gain 1 / (1/rate + 2·l2·passes).

    The rate grows as the loss falls, and the gain fades at the end.
    """
    random = np.random.default_rng(seed)
    weights, mean, averaged, done = np.zeros(course.size), np.zeros(course.size), 0, 0
    pace = _Pace()

    def state() -> dict[str, Any]:
        counts = {"done": done, "averaged": averaged, "random": random.bit_generator.state}
        return {"weights": weights, "mean": mean, "pace": vars(pace), **counts}

    if saved := checkpoint.join("head start", state):
        weights[:], mean[:] = saved["weights"], saved["mean"]
        done, averaged, pace = saved["done"], saved["averaged"], _Pace(**saved.get("pace", {}))
        random.bit_generator.state = saved["random"]
    while done < passes:
        stages, loss, growth = course.stages(random), 0.0, pace.growth(course.threads)
        # These two go by whole passes, so that they treat every shard alike.
        fading = min((1 - (done + 0.5) / passes) / settings.FADING_SHARE, 1)
        is_averaged = done + 1 > (1 - settings.AVERAGED_SHARE) * passes
        rate, before = course.rate * growth, weights.copy() if growth > 1 else None
        for k, stage in enumerate(stages):
            elapsed = done + (k + 0.5) / len(stages)
            loss += stage(weights, fading * rate / (1 + 2 * l2 * rate * elapsed))
            if is_averaged:
                mean += weights
                averaged += 1
        objective = loss + l2 * float(np.einsum("i,i", weights, weights))
        has_relapsed = not objective < settings.RELAPSE * pace.objective
        if has_relapsed and before is not None and not is_averaged:
            weights[:], pace.most = before, max(growth / 2, 1.0)
        elif math.isfinite(objective):
            pace.first, pace.latest, pace.objective = pace.first or loss, loss, objective
        done += 1
        checkpoint.offer()
        after_pass(done)
    return mean / averaged


def stages_of(
    likelihood: ChainLikelihood, steps: np.ndarray, decay: float, random: "np.random.Generator"
) -> list[Stage]:
    def stage(bounds: np.ndarray, weights: np.ndarray, gain: float) -> float:
        return likelihood.descend(weights, bounds, gain, decay)

    parts = np.array_split(random.permutation(steps), settings.POOLINGS)
    return [partial(stage, part) for part in parts if len(part)]


def steps_of(likelihood: ChainLikelihood) -> np.ndarray:
    return _steps(np.diff(likelihood.data.starts)[likelihood.order].tolist(), likelihood.group)


def rate_of(likelihood: ChainLikelihood) -> float:
    if not len(lengths := np.diff(likelihood.data.starts)[likelihood.order]):
        return np.inf
    return _rate(likelihood.data) * min(1, settings.STEP_TOKENS / lengths.mean())


def _steps(lengths: list[int], most: int) -> np.ndarray:
    """(first, end) rows that cut falling lengths into steps, whose lanes then finish together."""
    cuts = [0]
    while cuts[-1] < len(lengths):
        size = min(max(settings.STEP_TOKENS // lengths[cuts[-1]], 1), most)
        cuts.append(min(cuts[-1] + size, len(lengths)))
    return np.column_stack([cuts[:-1], cuts[1:]])


def _rate(data: Dataset) -> float:
    """The gain at which a step moves a wrong token's score by about 2.

    Its own gradient moves it by |x|², and that of each other wrong token by about |mean x|².
    """
    rows, tokens = data.rows, len(data.gold)
    count = min(len(rows.attributes), settings.RATE_SAMPLE)
    sample = np.random.default_rng(0).integers(0, len(rows.attributes), count)
    values = np.ones(count) if rows.values is None else rows.values[sample].astype(np.float64)
    per_token = len(rows.attributes) / tokens / max(count, 1)
    means = np.bincount(rows.attributes[sample], values) * per_token
    reach = np.square(values).sum() * per_token + settings.WRONG_TOKENS * np.square(means).sum()
    return float(2 / (max(reach, 4) * data.weights[data.weights > 0].mean()))
