"""Language models as rescoring sees them: named, and given text in their own conventions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._io.text import Source
from trfkit._lm.base import KINDS, LanguageModel
from trfkit._lm.corpus import Corpus
from trfkit._lm.vocabulary import Encoded
from trfkit._load import load
from trfkit.asr._huggingface import NeuralLanguageModel
from trfkit.asr._transcripts import tidy, words_of

Models = Mapping[str, Any] | Sequence[Any]
WordMap = Mapping[str, str]

_HUB_PREFIX = "hf:"
_MIN_TO_JUDGE = 5  # Words.
_SAMPLE = 2_000  # Hypotheses, which show how many words a model knows.


def open_model(source: Source, *, bfloat16: bool = False, tokenizer: Source | None = None) -> Any:
    """The language model in a file that `trfkit.load` opens, a Hugging Face folder or `hf:NAME`."""
    name = os.fspath(source)
    if name.startswith(_HUB_PREFIX) or os.path.isdir(name):
        return NeuralLanguageModel(name.removeprefix(_HUB_PREFIX), bfloat16=bfloat16)
    return load(source, expect="language model", tokenizer=tokenizer)


def named_models(models: Models) -> dict[str, Any]:
    """The models, opened if they are paths. Those in a list are called lm1, lm2 and so on."""
    if isinstance(models, str) or not isinstance(models, Mapping | Sequence):
        raise ParameterError("models must be a list of language models, or a dict of them by name")
    if not isinstance(models, Mapping):
        models = {f"lm{number}": model for number, model in enumerate(models, 1)}
    named = {}
    for name, model in models.items():
        named[name] = open_model(model) if isinstance(model, str | os.PathLike) else model
        if not hasattr(named[name], "score_batch"):
            raise ParameterError(f"{name} is not a language model: it has no score_batch method")
    return named


@dataclass(frozen=True)
class Scorer:
    """A model, and the rewriting that turns a decoder's words into the model's."""

    name: str
    model: Any
    fold_case: bool | None
    word_map: WordMap

    @property
    def names(self) -> list[str]:
        """The names of the columns that `columns` gives."""
        return [self.name, *[unknown_column(self.name)] * hasattr(self.model, "count_unknown")]

    @property
    def spells(self) -> bool:
        """Whether the model reads text in its own form, and charges for unknown words' spelling."""
        return not getattr(self.model, "as_is", True)

    def scores(self, texts: Iterable[str], callback: Callback | None = None) -> np.ndarray:
        how = {"callback": callback} if isinstance(self.model, NeuralLanguageModel) else {}
        return np.asarray(self.model.score_batch(self._rewritten(texts), **how), np.float64)

    def unknown(self, texts: Iterable[str]) -> np.ndarray | None:
        """The number of unknown words in each text, or None if the model has no vocabulary."""
        counts = getattr(self.model, "count_unknown", None)
        return counts(self._rewritten(texts)) if counts else None

    def columns(
        self, texts: Sequence[str], callback: Callback | None, check: bool
    ) -> dict[str, np.ndarray]:
        """The scores and any counts of unknown words. With `check`, half must be known."""
        unknown = self.unknown(texts)
        if check and unknown is not None:
            some = slice(None, None, len(texts) // _SAMPLE + 1)
            self._check_known(self._rewritten(texts[some]), unknown[some].sum())
        columns: list[Any] = [self.scores(texts, callback), unknown]
        report(callback, f"scoring with {self.name}", len(texts), len(texts))
        return dict(zip(self.names, columns, strict=False))

    def stepper(self) -> tuple[Any, bool, float] | None:
        """As `LanguageModel._stepper`, which other models lack."""
        found = self.model._stepper() if isinstance(self.model, LanguageModel) else None
        return found if found and not self.model._vocabulary.characters else None

    def encode_words(self, words: Sequence[str]) -> Encoded:
        """Each of a lattice's words as a trfkit model reads it within a sentence."""
        lines = _lines(self._rewritten(words))
        tokens, offsets, *spelt = self.model._vocabulary.encoder(self.model.as_is).encode(
            lines, True
        )
        return Encoded(Corpus(tokens, offsets), *spelt)

    def _check_known(self, texts: list[str], unknown: int) -> None:
        """Refuse a model that lacks most of the words: its scores would be worse than none."""
        tokens = sum(len(words_of(text)) for text in texts)
        if isinstance(self.model, LanguageModel):  # Its words may be pieces or characters.
            tokens = self.model._score_lines(_lines(texts)).lengths.sum()
        if 2 * unknown > tokens >= _MIN_TO_JUDGE:
            remedy = "`word_maps=`" if self.spells else "`word_maps=` or `fold_case=True`"
            raise InputError(
                f"{unknown / tokens:.0%} of the words are unknown to {self.name}; give a model of "
                f"such text, or respell them with {remedy}"
            )

    def _rewritten(self, texts: Iterable[str]) -> list[str]:
        if self.word_map:
            key = str.lower if self.fold_case else str
            table = {key(word): phrase for word, phrase in self.word_map.items()}
            texts = (tidy(" ".join(table.get(key(w), w) for w in words_of(t))) for t in texts)
        texts = list(texts)
        if self.fold_case and not self.spells:
            words = self.model.vocabulary_ if getattr(self.model, "_kind", "") in KINDS else ()
            is_upper = sum(map(str.isupper, words)) > sum(map(str.islower, words))
            return list(map(str.upper if is_upper else str.lower, texts))
        # A model of both cases has seldom seen whole texts in capitals.
        is_shouted = 2 * sum(map(str.isupper, texts)) > sum(map(bool, texts))
        if is_shouted and (self.spells or isinstance(self.model, NeuralLanguageModel)):
            return list(map(str.lower, texts))
        return texts


def scorers(
    models: Mapping[str, Any], fold_case: bool | None, word_maps: Mapping[str, WordMap] | None
) -> list[Scorer]:
    maps = word_maps or {}
    for name, table in maps.items():
        if name not in models:
            raise ParameterError(f"a word map is for {name}, and the models are {list(models)}")
        if not isinstance(table, Mapping) or not all(
            isinstance(text, str) for pair in table.items() for text in pair
        ):
            raise InputError(f"the word map of {name} must take each word to a string")
    return [Scorer(name, model, fold_case, maps.get(name, {})) for name, model in models.items()]


def unknown_column(name: str) -> str:
    return f"{name}:unknown"


def _lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()
