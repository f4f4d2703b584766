"""Running the stages of training in order, with a history and checkpoints."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xxhash

from trfkit import _store
from trfkit._errors import ModelFileError
from trfkit._io.text import Source
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.stages import Stage
from trfkit._progress import Callback, report

KIND = "trf-checkpoint"
SECONDS_BETWEEN_CHECKPOINTS = 60.0


def fingerprint(settings: object, arrays: Iterable[np.ndarray]) -> str:
    """Names a run by all that decides its result."""
    digest = xxhash.xxh3_128(repr(settings).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


class Journal:
    """A checkpoint holds only what training changes. The rest is counted again from the text."""

    def __init__(
        self, field: Field, path: Source | None, run_name: str, callback: Callback | None
    ) -> None:
        self._field, self._path, self._run_name, self._callback = field, path, run_name, callback
        self._saved_at = time.monotonic()
        self._resumed: Mapping[str, np.ndarray] | None = None
        self.history: list[dict[str, Any]] = []
        if path is not None and os.path.exists(path):
            self._resume(path)

    def is_past(self, name: str) -> bool:
        """Whether a checkpoint that is waiting to be resumed was made after this stage."""
        return self._resumed is not None and self.history[-1]["stage"] != name

    def run(self, stage: Stage) -> None:
        done = 0
        if self._resumed is not None:
            _fill(stage.state, self._resumed)
            done, self._resumed = self.history[-1]["step"], None
        report(self._callback, stage.name, done, stage.steps)
        for step, metrics in stage.run(done):
            self.history.append({"stage": stage.name, "step": step, **metrics})
            due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS
            if self._path is not None and step and (due or step == stage.steps):
                meta = {"run": self._run_name, "history": self.history}
                _store.write(self._path, _store.Contents(KIND, meta, self._weights() | stage.state))
                self._saved_at = time.monotonic()
            report(self._callback, stage.name, step, stage.steps, **metrics)

    def _weights(self) -> dict[str, np.ndarray]:
        field = self._field
        arrays = {"weights": field.weights, **field.layout.vector_arrays()}
        return arrays if field.proposal is None else arrays | {"proposal": field.proposal}

    def _resume(self, path: Source) -> None:
        contents = _store.read(path)
        if contents.kind != KIND or contents.meta["run"] != self._run_name:
            raise ModelFileError(
                f"{os.fspath(path)} is not a checkpoint of this text and these settings; "
                "give the same ones to resume, or another file to start afresh"
            )
        self._resumed, self.history = contents.arrays, contents.meta["history"]
        _fill(self._weights(), contents.arrays)


def _fill(targets: Mapping[str, np.ndarray], saved: Mapping[str, np.ndarray]) -> None:
    for name, target in targets.items():
        target[...] = saved[name]
