"""Running the stages of training in order, with a history and checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trfkit._checkpoint import Checkpoint, fill
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.stages import Stage
from trfkit._progress import Callback, report


class Journal:
    def __init__(self, field: Field, checkpoint: Checkpoint, callback: Callback | None) -> None:
        self._field, self._checkpoint, self._callback = field, checkpoint, callback
        saved = checkpoint.join("field", lambda: {"history": self.history, **self._weights()})
        self.history: list[dict[str, Any]] = saved.get("history", [])
        self._is_resuming = bool(saved)
        if saved:
            fill(self._weights(), saved)

    def is_past(self, name: str) -> bool:
        """Whether a checkpoint that is waiting to be resumed was made after this stage."""
        return self._is_resuming and self.history[-1]["stage"] != name

    def run(self, stage: Stage) -> None:
        done, saved = 0, self._checkpoint.join("stage", lambda: stage.state)
        if self._is_resuming:
            fill(stage.state, saved)
            done, self._is_resuming = self.history[-1]["step"], False
        report(self._callback, stage.name, done, stage.steps)
        for step, metrics in stage.run(done):
            self.history.append({"stage": stage.name, "step": step, **metrics})
            if step:
                (self._checkpoint.save if step == stage.steps else self._checkpoint.offer)()
            report(self._callback, stage.name, step, stage.steps, **metrics)
        self._checkpoint.join("stage", dict)  # Frees the stage's arrays before the next is built.

    def _weights(self) -> Mapping[str, np.ndarray]:
        field = self._field
        arrays = {"weights": field.weights, **field.layout.vector_arrays()}
        return arrays if field.proposal is None else arrays | {"proposal": field.proposal}
