"""Adapting a language model to new text, by mixing it with a model of that text."""

import tempfile
from collections.abc import Iterator
from itertools import compress
from typing import IO, Any

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback
from trfkit._io.text import Source
from trfkit._lm.base import LanguageModel
from trfkit._lm.text import Text, TextSource
from trfkit._mixture import mixing
from trfkit._mixture.model import InterpolatedLanguageModel
from trfkit._ngram.model import NgramLanguageModel

_HELD_OUT_SHARE, _MAX_HELD_OUT_LINES = 0.1, 2000
_ORDER = 5  # Of the n-gram model that stands in for a TRF.
_PASSAGES = 20  # Single lines would share their topics with the lines around them.
_MIN_WEIGHT = 0.02  # So that a few held-out lines cannot silence a model, and its words with it.


def adapt(
    model: LanguageModel,
    text: Text,
    valid: Text | None = None,
    *,
    max_iterations: int | None = None,
    memory_limit: float | None = None,
    seed: int = 0,
    checkpoint: Source | None = None,
    callback: Callback | None = None,
    **reading: Any,
) -> InterpolatedLanguageModel:
    """A new model that also knows the words and phrases of `text`. The given one is not changed.

    It is a linear mixture of `model` with one of the same kind, trained on the text in the form and
    tokens of `model`. The weights are fitted to `valid`, or else to some passages of the text.
    """
    if not isinstance(model, LanguageModel) or not model.vocabulary_:
        raise ParameterError(f"only a language model can be adapted, not a {type(model).__name__}")
    old: list[Any] = [model]
    if isinstance(model, InterpolatedLanguageModel):
        old = [part.model for part in model._parts]
    source, vocabulary = TextSource.of(text, **reading), model._vocabulary
    settings: dict[str, Any] = {
        "characters": vocabulary.characters,
        "tokenizer": vocabulary.segmenter,
        "memory_limit": memory_limit,
        "threads": model.threads,
    }

    order = max(len(each.ngram_counts_) if each._kind == "ngram" else _ORDER for each in old)
    new: Any = NgramLanguageModel(order, **settings)
    more: dict[str, Any] = {}
    if any(each._kind == "trf" for each in old):
        from trfkit._trf.model import TRFLanguageModel

        old = [each._with_reference() if each._kind == "trf" else each for each in old]
        new = TRFLanguageModel(max_iterations=max_iterations, seed=seed, **settings)
        more = {"checkpoint": checkpoint}

    def weights_on(text: Text, new: LanguageModel) -> np.ndarray:
        source = TextSource.of(text, **reading)
        return mixing.fitted_weights(*mixing.unite([*old, new]), source, model.as_is)

    with tempfile.TemporaryFile() as file:
        if not (count := _write_in_form(model, source, file)):
            raise source.empty()
        new.fit(_lines(file), callback=callback, **more)
        new.set_params(tokenizer=old[0].tokenizer)  # A file holds its name.
        weights, is_held = np.ones(len(old) + 1), _passages(count)
        if valid is not None:
            weights = weights_on(valid, new)
        elif is_held.any():
            # An n-gram model of the other lines stands in for the new one, which has seen these.
            trial = NgramLanguageModel(order, **settings).fit(compress(_lines(file), ~is_held))
            weights = weights_on(compress(_lines(file), is_held), trial)
    return InterpolatedLanguageModel(
        [*old, new],
        weights=weights.clip(_MIN_WEIGHT).tolist(),
        as_is=model.as_is,
        seed=seed,
        threads=model.threads,
    ).fit()


def _write_in_form(model: LanguageModel, source: TextSource, file: IO[bytes]) -> int:
    """Write the lines that have words, as the model would read them, and count them."""
    encoder, count = model._vocabulary.encoder(model.as_is), 0
    for block in source.blocks(model._vocabulary.characters):
        lines = list(filter(bytes.strip, encoder.reform(block).split(b"\n")))
        file.write(b"\n".join([*lines, b""]))
        count += len(lines)
    return count


def _lines(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    return map(bytes.decode, file)


def _passages(count: int) -> np.ndarray:
    """For each of so many lines, whether it is in one of some evenly spaced passages."""
    wanted, is_held = min(int(_HELD_OUT_SHARE * count), _MAX_HELD_OUT_LINES), np.zeros(count, bool)
    for number, passage in enumerate(np.array_split(np.arange(wanted), _PASSAGES)):
        is_held[number * count // _PASSAGES :][: len(passage)] = True
    return is_held
