"""The history of a training run, and its checkpoints."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from trfkit import _migrations
from trfkit._core.progress import Callback, report
from trfkit._data.shards import end_to_end
from trfkit._io import store
from trfkit._io.checkpoint import KIND, Checkpoint, fill
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf.field import Field, Run
from trfkit._trf.sentence_potentials import Function

Metrics = dict[str, float]

RELEASE = 3  # A run keeps the features and the held-out lines of the release that began it.


class Schedule(NamedTuple):
    """What a user chose about the course of training, and what follows from the text's size."""

    iterations: int | None
    moves: str
    checkpoint: Source | None
    threads: int
    preset: str | None = None
    release: int = RELEASE
    is_brief: bool = False  # A large text needs less work for each word.


class Stage(Protocol):
    """A loop that can stop after any step, and go on from the field's weights and its `state`."""

    name: str
    steps: int
    state: dict[str, np.ndarray]  # Changed in place.

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        """Take the steps after `done`, yielding the number of each and what it measured."""


def begun_run(checkpoint: Source | None, preset: str | None) -> tuple[int, list[str] | None]:
    """The release that began a checkpoint's run, and the lines that its preset had then."""
    if checkpoint is None or not os.path.exists(checkpoint):
        return RELEASE, None
    if (saved := store.read(checkpoint)).kind != KIND:
        return RELEASE, None
    begun = _migrations.trf_preset(saved.meta["parts"], preset)
    return begun["release"], begun["lines"] if preset and begun["name"] == preset else None


class Journal:
    """A checkpoint keeps the run's one long stage. What follows that is done again on resuming."""

    def __init__(
        self,
        schedule: Schedule,
        run: Run,
        text: ShardedText,
        held: Corpus | None,
        callback: Callback | None,
    ) -> None:
        field, seeds = run.field, {"path": run.seeds.path}
        lines, is_local = field.layout.templates.lines, field.proposal is not None
        # A run is named by what its user chose, so that it resumes when the recipes have changed.
        arrays = chain(
            (shard.words for shard in text),
            end_to_end(shard.offsets for shard in text),
            (held.words, held.offsets) if held else (),
            (field.layout.class_starts, field.weights),
            (each.arrays["answers"] for each in field.potentials if isinstance(each, Function)),
        )
        chosen = lines, is_local, schedule.iterations, schedule.moves, seeds
        earlier = _migrations.first_trf_settings(*chosen[:3], seeds, run.threads)
        self._checkpoint = Checkpoint(schedule.checkpoint, chosen, arrays, [earlier])
        preset = {"name": schedule.preset, "lines": lines, "release": schedule.release}
        self._checkpoint.join("preset", lambda: preset)
        self._saved, self._callback = self._checkpoint.join("field", dict), callback
        self.history: list[dict[str, Any]] = self._saved.get("history", [])

    def restore(self, field: Field) -> None:
        """Give the field the checkpoint's weights, if there are any."""
        if self._saved:
            fill(field.parameters(), self._saved)

    def run(self, stage: Stage, kept: Field | None) -> None:
        """Take the stage's steps. Checkpoints hold the field that is `kept`, if there is one."""
        done, checkpoint = 0, Checkpoint() if kept is None else self._checkpoint
        saved = checkpoint.join("stage", lambda: stage.state)
        if kept is not None:
            checkpoint.join("field", lambda: {"history": self.history, **kept.parameters()})
            done = _migrations.trf_steps_done(self.history, stage.name, stage.steps)
        # Under another release's recipe, whatever no longer fits starts afresh.
        fitting = (k for k, v in stage.state.items() if k in saved and saved[k].shape == v.shape)
        fill({name: stage.state[name] for name in fitting}, saved)
        report(self._callback, stage.name, done, stage.steps)
        for step, metrics in stage.run(done):
            self.history.append({"stage": stage.name, "step": step, **metrics})
            if step:
                (checkpoint.save if step == stage.steps else checkpoint.offer)()
            report(self._callback, stage.name, step, stage.steps, **metrics)
        self._checkpoint, self._saved = Checkpoint(), {}  # Frees the field and the stage's arrays.
