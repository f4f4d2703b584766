"""A few stochastic passes, which bring L-BFGS most of the way before its first iteration.

Attributes overlap: a word's weights can rise while those of its bigrams fall, and no score changes.
Only the penalty curves the objective in such directions. Plain gradient steps never stray into
them, but preconditioned ones do, the more the further they travel, and then crawl back. So the
long way is covered by plain stochastic steps, and only the last of it is preconditioned.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trfkit._checkpoint import Checkpoint
from trfkit._tagging import settings
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.objective import ChainLikelihood


def descend(
    likelihood: ChainLikelihood,
    l2: float,
    passes: int,
    seed: int,
    after_pass: Callable[[int], None],
    checkpoint: Checkpoint,
) -> np.ndarray:
    """The weights after `passes` passes from zero, with the gain 1 / (1/rate + 2·l2·passes)."""
    data = likelihood.data
    lengths, random = np.diff(data.starts)[likelihood.order], np.random.default_rng(seed)
    steps, decay = _steps(lengths.tolist(), likelihood.group), 2 * l2 / len(lengths)
    rate = _rate(data) * min(1, settings.STEP_TOKENS / lengths.mean())
    weights, mean, averaged = np.zeros(likelihood.size), np.zeros(likelihood.size), 0
    done = 0

    def state() -> dict[str, Any]:
        counts = {"done": done, "averaged": averaged, "random": random.bit_generator.state}
        return {"weights": weights, "mean": mean, **counts}

    if saved := checkpoint.join("head start", state):
        weights[:], mean[:] = saved["weights"], saved["mean"]
        done, averaged = saved["done"], saved["averaged"]
        random.bit_generator.state = saved["random"]
    while done < passes:
        for k, part in enumerate(np.array_split(random.permutation(steps), settings.POOLINGS)):
            elapsed = done + (k + 0.5) / settings.POOLINGS
            gain = rate / (1 + 2 * l2 * rate * elapsed)
            likelihood.descend(weights, part, gain, decay)
            if elapsed > (1 - settings.AVERAGED_SHARE) * passes:
                mean += weights
                averaged += 1
        done += 1
        checkpoint.offer()
        after_pass(done)
    return mean / averaged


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
