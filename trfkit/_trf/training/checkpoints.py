"""Which checkpoints belong to a training run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from trfkit._data.shards import end_to_end
from trfkit._io import store
from trfkit._io.checkpoint import KIND, Checkpoint
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.potentials.function import Function
from trfkit._trf.run import Run

# The first release's checkpoints do not say what a preset held, and name a run by its recipe of
# joint SA too: from zero, and after the local start. These must never change.
_WORDS = ["w[1:4]", "c[1:4]", "w[1]-[1]w[1]", "w[1]-[2]w[1]"]
_CLASS_SKIPS = ["c[1]-[1]c[1]", "c[1]-[2]c[1]", "c[2]-[1]c[1]", "c[1]-[1]c[2]"]
_LONG_SKIPS = "w[1]-[3]w[1] w[1]-[4]w[1] c[1]-[3]c[1] c[1]-[4]c[1] w[1]-[5:8]w[1] c[1]-[5:8]c[1]"
_FIRST_PRESETS = {
    "default": [*_WORDS, "c[1:2]w[1]"],
    "large": [*_WORDS, *_CLASS_SKIPS, "c[1:2]w[1]", "vectors rank=64 reach=16"],
    "paper": [
        *_WORDS,
        "w[2]-[1]w[1]",
        "w[1]-[1]w[2]",
        *_CLASS_SKIPS,
        *_LONG_SKIPS.split(),
        "c[1:3]w[1]",
    ],
}
_GAIN = "scale", "offset", "exponent", "switch"
_FIRST_RECIPE = {
    "iterations": (20_000, 400),
    "validations": (20, 4),
    "particles": (500, 4000),
    "moves": ((1, 1, 0, 0), (0.25, 0.1, 0, 1)),
    "gains": tuple(
        [dict(zip(_GAIN, gain, strict=True)) for gain in gains]
        for gains in (
            [(1, 3000, 0, 2000), (1, 0, 0.6, 2000)],
            [(1, 10_000, 0.0, float("inf")), (1, 500, 1, float("inf"))],
        )
    ),
    "scaled_gain": (True, False),
    "penalty": (4e-5, 0),
    "least_count": (0, 20),
    "least_rate": (0, 5e-4),
    "tolerance": (0.01, 0),
}


class Schedule(NamedTuple):
    """What a user chose about the course of training."""

    iterations: int | None
    moves: str
    checkpoint: Source | None
    preset: str | None = None
    is_brief: bool = False  # A large text needs less work for each word.
    is_inherited: bool = False  # The first release began the run.


def preset_lines(path: Source | None, preset: str) -> Sequence[str] | None:
    """What a preset held when a checkpoint's run began, since a later release may change it."""
    if (parts := _saved_parts(path)) is None:
        return None
    if "preset" not in parts:
        return _FIRST_PRESETS.get(preset)
    return parts["preset"]["lines"] if parts["preset"]["name"] == preset else None


def fitted_to(schedule: Schedule, text: ShardedText) -> tuple[Schedule, int]:
    """The schedule for a text of this size, and how many of its tokens count as in memory.

    A run that the first release began keeps that release's classes, features and steps.
    """
    parts = _saved_parts(schedule.checkpoint)
    if parts is not None and ("preset" not in parts or parts["preset"].get("is_inherited")):
        return schedule._replace(is_inherited=True), text.tokens
    is_brief = text.tokens > settings.LARGE_TEXT
    return schedule._replace(is_brief=is_brief), min(text.tokens, settings.SAMPLE_TOKENS)


def _saved_parts(path: Source | None) -> Mapping[str, Any] | None:
    if path is None or not os.path.exists(path) or (saved := store.read(path)).kind != KIND:
        return None
    return saved.meta["parts"]


def _arrays(text: ShardedText) -> Iterator[np.ndarray]:
    """The words and the offsets that the text would have as one Corpus, in pieces."""
    yield from (shard.words for shard in text)
    yield from end_to_end(shard.offsets for shard in text)


def of(schedule: Schedule, run: Run, text: ShardedText, valid: Corpus | None) -> Checkpoint:
    """A run is named by what its user chose, so that it resumes when the recipes have changed."""
    field, is_local = run.field, run.field.proposal is not None
    lines, seeds = field.layout.templates.lines, {"path": run.seeds.path}
    held = (valid.words, valid.offsets) if valid else ()
    answers = [each.arrays["answers"] for each in field.potentials if isinstance(each, Function)]
    recipe: dict[str, object] = {name: both[is_local] for name, both in _FIRST_RECIPE.items()}
    if schedule.iterations is not None:
        recipe["iterations"] = schedule.iterations
    checkpoint = Checkpoint(
        schedule.checkpoint,
        (lines, is_local, schedule.iterations, schedule.moves, seeds),
        chain(_arrays(text), held, [field.layout.class_starts, field.weights], answers),
        earlier=[(lines, recipe, seeds, min(max(4, run.threads), 100))],
    )
    preset = {"name": schedule.preset, "lines": lines, "is_inherited": schedule.is_inherited}
    checkpoint.join("preset", lambda: preset)
    return checkpoint
