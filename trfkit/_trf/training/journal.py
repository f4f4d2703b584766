"""Running the stages of training in order, with a history and checkpoints."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit._io.checkpoint import Checkpoint, fill
from trfkit._trf.field import Field

Metrics = dict[str, float]


class Stage(Protocol):
    """A loop that can stop after any step, and go on from the field's weights and its `state`."""

    name: str
    steps: int
    state: dict[str, np.ndarray]  # Changed in place.

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        """Take the steps after `done`, yielding the number of each and what it measured."""


class Journal:
    def __init__(self, field: Field, checkpoint: Checkpoint, callback: Callback | None) -> None:
        self._checkpoint, self._callback = checkpoint, callback
        saved = checkpoint.join("field", lambda: {"history": self.history, **field.parameters()})
        self.history: list[dict[str, Any]] = saved.get("history", [])
        self._is_resuming = bool(saved)
        if saved:
            fill(field.parameters(), saved)

    def is_past(self, name: str) -> bool:
        """Whether a checkpoint that is waiting to be resumed was made after this stage."""
        return self._is_resuming and self.history[-1]["stage"] != name

    def run(self, stage: Stage) -> None:
        done, saved = 0, self._checkpoint.join("stage", lambda: stage.state)
        if self._is_resuming:
            # Under another release's recipe, whatever no longer fits starts afresh.
            fitting = (
                k for k, v in stage.state.items() if k in saved and saved[k].shape == v.shape
            )
            fill({name: stage.state[name] for name in fitting}, saved)
            done, self._is_resuming = self.history[-1]["step"], False
        report(self._callback, stage.name, done, stage.steps)
        for step, metrics in stage.run(done):
            self.history.append({"stage": stage.name, "step": step, **metrics})
            if step:
                (self._checkpoint.save if step == stage.steps else self._checkpoint.offer)()
            report(self._callback, stage.name, step, stage.steps, **metrics)
        self._checkpoint.join("stage", dict)  # Frees the stage's arrays before the next is built.
