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
from trfkit._tagging.data import Data
from trfkit._tagging.objective import ChainLoss

_STEP_TOKENS, _WRONG_TOKENS = 200, 8  # In a step: all, and about how many the model gets wrong.
_SAMPLE = 100_000
_DAMPING, _CAP = 0.3, 300
_PARTS = 4  # How often in a pass the threads pool their weights.
_AVERAGED = 0.4  # The result is the mean over this last share of the passes.


def descend(
    loss: ChainLoss,
    data: Data,
    l2: float,
    passes: int,
    seed: int,
    after_pass: Callable[[int], None],
    checkpoint: Checkpoint,
) -> np.ndarray:
    """The weights after `passes` passes from zero, with the gain 1 / (1/rate + 2·l2·passes)."""
    lengths, random = np.diff(data.starts)[loss.order], np.random.default_rng(seed)
    steps, decay = _steps(lengths.tolist(), loss.group), 2 * l2 / len(lengths)
    rate = _rate(data) * min(1, _STEP_TOKENS / lengths.mean())
    weights, mean, averaged = np.zeros(loss.size), np.zeros(loss.size), 0
    done = 0

    def state() -> dict[str, Any]:
        counts = {"done": done, "averaged": averaged, "random": random.bit_generator.state}
        return {"weights": weights, "mean": mean, **counts}

    if saved := checkpoint.join("head start", state):
        weights[:], mean[:] = saved["weights"], saved["mean"]
        done, averaged = saved["done"], saved["averaged"]
        random.bit_generator.state = saved["random"]
    while done < passes:
        for k, part in enumerate(np.array_split(random.permutation(steps), _PARTS)):
            elapsed = done + (k + 0.5) / _PARTS
            gain = rate / (1 + 2 * l2 * rate * elapsed)
            loss.descend(weights, part, gain, decay)
            if elapsed > (1 - _AVERAGED) * passes:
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
        size = min(max(_STEP_TOKENS // lengths[cuts[-1]], 1), most)
        cuts.append(min(cuts[-1] + size, len(lengths)))
    return np.column_stack([cuts[:-1], cuts[1:]])


def _rate(data: Data) -> float:
    """The gain at which a step moves a wrong token's score by about 2.

    Its own gradient moves it by |x|², and that of each other wrong token by about |mean x|².
    """
    rows, tokens = data.rows, len(data.gold)
    count = min(len(rows.attributes), _SAMPLE)
    sample = np.random.default_rng(0).integers(0, len(rows.attributes), count)
    values = np.ones(count) if rows.values is None else rows.values[sample].astype(np.float64)
    per_token = len(rows.attributes) / tokens / max(count, 1)
    means = np.bincount(rows.attributes[sample], values) * per_token
    reach = np.square(values).sum() * per_token + _WRONG_TOKENS * np.square(means).sum()
    return float(2 / (max(reach, 4) * data.weights[data.weights > 0].mean()))


def preconditioner(loss: ChainLoss, weights: np.ndarray, l2: float) -> np.ndarray:
    """The Hessian's diagonal, damped and capped so that overlaps are not made too flat."""
    return np.minimum(_DAMPING * loss.curvature(weights), _CAP * 2 * l2).astype(np.float32)
