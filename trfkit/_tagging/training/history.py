"""Following a training run: its figures, its scores on dev data, and when to stop for them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.progress import Callback, report
from trfkit._io.checkpoint import Checkpoint
from trfkit._metrics.evaluation import Evaluation, Tally
from trfkit._metrics.spans import Scheme
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.training.dataset import Dataset

# Sees each iteration and its scores on dev. A true result stops training.
Observer = Callable[[dict[str, float], Evaluation | None], object]

_SHOWN = ("objective", "dev_accuracy", "dev_f1")


@dataclass(frozen=True)
class Outcome:
    features: int
    objective: float | None = None
    iterations: int = 0
    reason: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    steps: int = 0  # The sequences that an online trainer has seen, for it to go on from.
    tuned: dict[str, float] | None = None  # The fields of `tuning.Tuned`.

    def state(self) -> dict[str, Any]:
        """Without the times, so that the same training gives the same file."""
        lines = [{key: x for key, x in line.items() if key != "seconds"} for line in self.history]
        state = vars(self) | {"history": lines}
        return {key: x for key, x in state.items() if key != "tuned" or x is not None}


class Watcher:
    """Records each iteration. With dev data and `patience`, it keeps the best weights."""

    def __init__(
        self,
        chain: Chain,
        dev: Dataset | None,
        patience: int | None,
        stage: str,
        callback: Callback | None,
        checkpoint: Checkpoint,
        observer: Observer | None = None,
    ) -> None:
        if dev is not None and dev.gold.max() < 0:
            raise InputError(f"{dev.name} has no labelled token; give the dev data's labels")
        self._chain, self._dev, self._patience = chain, dev, patience
        self._stage, self.callback, self._observer = stage, callback, observer
        self.history: list[dict[str, float]] = []
        self._best_score = 0.0
        self._best: tuple[np.ndarray, dict[str, float]] | None = None
        self.checkpoint = checkpoint
        if saved := checkpoint.join("watcher", self._state):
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
            scores = _evaluate(replace(self._chain, weights=weights), self._dev)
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


def _evaluate(chain: Chain, data: Dataset) -> Evaluation:
    tally = Tally(data.coder.labels, Scheme.of(chain.labels))
    tally.add(data.gold, chain.viterbi(data.rows, data.starts), data.starts)
    return tally.result()
