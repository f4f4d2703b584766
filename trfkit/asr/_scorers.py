"""Language models as rescoring sees them: named, and given text in their own conventions."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._io.text import Source
from trfkit._lm.base import KINDS, LanguageModel
from trfkit._load import load
from trfkit.asr._huggingface import NeuralLanguageModel
from trfkit.asr._transcripts import tidy, words_of

Models = Mapping[str, Any] | Sequence[Any]
WordMap = Mapping[str, str]

HUB_PREFIX = "hf:"
_MIN_TO_JUDGE = 5  # Words.


def open_model(source: Source, *, bfloat16: bool = False, tokenizer: Source | None = None) -> Any:
    """The language model in a file that `trfkit.load` opens, a Hugging Face folder or `hf:NAME`."""
    name = os.fspath(source)
    if name.startswith(HUB_PREFIX) or os.path.isdir(name):
        return NeuralLanguageModel(name.removeprefix(HUB_PREFIX), bfloat16=bfloat16)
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
        """Those of its `columns`."""
        return [self.name, *[unknown_column(self.name)] * hasattr(self.model, "count_unknown")]

    def scores(self, texts: Iterable[str], callback: Callback | None = None) -> np.ndarray:
        return self._score(self.rewrite(texts), callback)

    def unknown(self, texts: Iterable[str]) -> np.ndarray | None:
        """The number of unknown words in each text, or None if the model can spell any word."""
        return self._count_unknown(self.rewrite(texts))

    def columns(self, texts: Sequence[str], callback: Callback | None) -> dict[str, np.ndarray]:
        """The scores and, for a model with a vocabulary, the counts of unknown words."""
        rewritten = self.rewrite(texts)
        if (unknown := self._count_unknown(rewritten)) is not None:
            self._check_known(rewritten, unknown)
        columns = {self.name: self._score(rewritten, callback)}
        report(callback, f"scoring with {self.name}", len(texts), len(texts))
        return columns if unknown is None else {**columns, unknown_column(self.name): unknown}

    def stepper(self) -> tuple[Any, bool, float] | None:
        """As `LanguageModel._stepper`, which other models lack."""
        is_ours = isinstance(self.model, LanguageModel) and not self.model._vocabulary.characters
        return self.model._stepper() if is_ours else None

    def _score(self, texts: list[str], callback: Callback | None) -> np.ndarray:
        if isinstance(self.model, NeuralLanguageModel):
            if all(text.isupper() for text in texts if text):  # It will seldom have seen such.
                texts = [text.lower() for text in texts]
            return self.model.score_batch(texts, callback=callback)
        return np.asarray(self.model.score_batch(texts), np.float64)

    def _count_unknown(self, texts: list[str]) -> np.ndarray | None:
        return self.model.count_unknown(texts) if hasattr(self.model, "count_unknown") else None

    def rewrite(self, texts: Iterable[str]) -> list[str]:
        if self.word_map:
            key = str.lower if self.fold_case else str
            table = {key(word): phrase for word, phrase in self.word_map.items()}
            texts = (tidy(" ".join(table.get(key(w), w) for w in words_of(t))) for t in texts)
        return list(map(self._case(), texts) if self.fold_case else texts)

    def _case(self) -> Callable[[str], str]:
        """Upper case for a model most of whose words have it, and lower case for any other."""
        words = self.model.vocabulary_ if getattr(self.model, "_kind", "") in KINDS else ()
        is_upper = sum(map(str.isupper, words)) > sum(map(str.islower, words))
        return str.upper if is_upper else str.lower

    def _check_known(self, texts: list[str], unknown: np.ndarray) -> None:
        """Its scores of words that it mostly lacks would be worse than none."""
        is_spelt = isinstance(self.model, LanguageModel) and self.model._vocabulary.characters
        tokens = sum(len(text) if is_spelt else text.count(" ") + 1 for text in texts if text)
        if 2 * unknown.sum() > tokens >= _MIN_TO_JUDGE:
            raise InputError(
                f"{unknown.sum() / tokens:.0%} of the words are unknown to {self.name}; "
                "give a model of such text, or respell them with `fold_case=True` or `word_maps=`"
            )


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
