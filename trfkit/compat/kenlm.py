"""The `kenlm` module's interface, for a trfkit language model, an ARPA file or a binary one.

As there, and unlike the rest of trfkit, logarithms are to base 10. See docs/from-kenlm.md.
"""

import os as _os
import typing as _typing
from dataclasses import dataclass as _dataclass
from functools import partial as _partial

from trfkit import _load
from trfkit._core import errors
from trfkit._io import formats as _formats
from trfkit._io import store as _store
from trfkit._io import text as _text
from trfkit._lm import vocabulary as _vocabulary
from trfkit._native import kenlm as _native
from trfkit._native.kenlm import FullScoreReturn
from trfkit._native.sentences import State
from trfkit._ngram import kenlm as _binary
from trfkit._ngram import model as _ngram

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]


class LoadMethod:
    """KenLM's ways to load a binary file, for `Config.load_method`."""

    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    """KenLM's levels of complaint about ARPA files. They have no effect here."""

    ALL, EXPENSIVE, NONE = range(3)


@_dataclass
class Config:
    """For programs that pass one. Only `load_method`, of a binary file, has an effect."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class Model(_native.Model):
    """A language model, with the methods of `kenlm.Model`.

    An ARPA file gives KenLM's own numbers. A trfkit model gives those of its `score`.

    A TRF's word scores sum to `score` exactly. That of `</s>` carries the potentials on the whole
    sentence and the normaliser, so `score` without `bos` or `eos` sums word scores alone. A compact
    TRF's word scores are not probabilities, and may be above 0.
    """

    __slots__ = ("path",)

    def __new__(cls, path: _typing.Any = "", *_: object, **__: object) -> "Model":
        is_binary = _os.path.isfile(path) and _formats.recognise(
            "", _text.start_of(path), ["kenlm"]
        )
        return super().__new__(_Binary if is_binary and issubclass(_Binary, cls) else cls)

    def __init__(self, path: str | bytes | _os.PathLike[str], config: Config | None = None) -> None:
        self.path = _os.path.abspath(_os.fsencode(path))
        name = _os.fsdecode(path)
        try:
            is_arpa = not _store.is_model_file(name)
            if is_arpa and _formats.recognise("", _text.start_of(name), ["arpa"]):
                model = _ngram.NgramLanguageModel.from_arpa(name, tokenizer="spaces")
            else:
                model = _load.load(name, expect="language model")
        except (OSError, errors.InputError) as error:
            raise OSError(f"Cannot read model '{name}' ({error})") from error
        super().__init__(*_parts(model, is_arpa))

    def __repr__(self) -> str:
        return f"<Model from {_os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        return Model, (self.path,)


class LanguageModel(Model):
    """The older name of `Model`."""


class _Binary(LanguageModel):
    """One of KenLM's binary files, to which its own module answers. A `State` carries KenLM's."""

    def __init__(self, path: str | bytes | _os.PathLike[str], config: Config | None = None) -> None:
        try:
            real = _binary.open_binary(_os.fsdecode(path), config.load_method if config else None)
        except errors.InputError as error:
            raise OSError(f"Cannot read model '{_os.fsdecode(path)}' ({error})") from error
        self.path, self._real, self._state = real.path, real, _binary.real_module().State
        calls = "score", "perplexity", "full_scores"
        vars(self).update({name: getattr(real, name) for name in calls})

    @property
    def order(self) -> int:
        return self._real.order

    def __contains__(self, word: str | bytes) -> bool:
        return word in self._real

    def BeginSentenceWrite(self, state: State) -> None:
        state.foreign = self._state()
        self._real.BeginSentenceWrite(state.foreign)

    def NullContextWrite(self, state: State) -> None:
        state.foreign = self._state()
        self._real.NullContextWrite(state.foreign)

    def BaseScore(self, in_state: State, word: str, out_state: State) -> float:
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def BaseFullScore(self, in_state: State, word: str, out_state: State) -> FullScoreReturn:
        # Copies of a state share KenLM's, so that is never written to twice.
        before, out_state.foreign = in_state.foreign or self._state(), self._state()
        found = self._real.BaseFullScore(before, word, out_state.foreign)
        return FullScoreReturn(found.log_prob, found.ngram_length, found.oov)


def _word_by_word(model: _typing.Any) -> _native.Model:
    """These methods for a language model or its file, which reads text in its own form."""
    if isinstance(model, str | _os.PathLike):
        model = _load.load(model, expect="language model")
    return _native.Model(*_parts(model, False))


def _parts(model: _typing.Any, is_arpa: bool) -> tuple[_typing.Any, ...]:
    words = model._vocabulary
    words = _vocabulary.Vocabulary(words.lexicon) if is_arpa else words
    as_is, is_whole = is_arpa or model.as_is, not (words.characters or words.segmenter)
    # A model of characters tells a sentence's first word from the others by the state.
    scorer, encoder = model._word_scorer(not words.characters), words.encoder(as_is)
    gap = int(words.numbers([_vocabulary.GAP])[0]) if words.characters else -1
    reader = None if as_is and is_whole else encoder
    return (scorer, reader, _partial(encoder.score, scorer), is_whole, gap)
