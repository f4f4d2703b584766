"""KenLM's binary files, which only its own module reads."""

import math
import os
import string
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any, NoReturn

import numpy as np

from trfkit._core.errors import ModelFileError, ParameterError
from trfkit._io.text import Source
from trfkit._lm.base import LanguageModel, LineScores
from trfkit._lm.text import Sentence, sentence_blocks
from trfkit._lm.tokenizers import Segmenter, open_segmenter
from trfkit._lm.vocabulary import END, UNKNOWN

_LN_10 = math.log(10)
_LETTERS = string.ascii_letters.encode()
# The module cannot list its words, so no model of spelling can be learnt from them. In its place,
# each byte of an unknown word is an ASCII letter, any other byte, or the end.
_LETTER, _OTHER_BYTE, _WORD_END = np.log([5 / 8 / 52, 2 / 8 / 204, 1 / 8]).tolist()


class KenLMModel(LanguageModel):
    """A model in KenLM's binary format. It scores text, and does nothing that needs its tables.

    KenLM's module cannot list a model's words. So text is brought to the model's case, going by its
    words of one letter, but keeps its punctuation, and an unknown word pays a fixed price for each
    byte. It scores on one thread, and on a lattice rescores only the best paths. Sampling, mixing
    and pruning need the ARPA file. A pickle holds only the file's path.
    """

    _kind = "kenlm"

    def __init__(
        self,
        path: Source,
        *,
        tokenizer: Source | None = None,
        as_is: bool = False,
        threads: int | None = None,
    ) -> None:
        self.path, self.tokenizer, self.as_is, self.threads = path, tokenizer, as_is, threads
        self._model = open_binary(path)
        self._segmenter = None if tokenizer is None else open_segmenter(tokenizer)
        self._vocabulary: Any = _UnlistedWords(os.fspath(path), self._segmenter)
        if tokenizer is None and any(f"▁{start}" in self._model for start in ("", "a", "A")):
            raise ModelFileError(
                f"{path} is a model of SentencePiece's pieces; give their file with `tokenizer=`, "
                "or `tokenizer='spaces'` for text that is cut already"
            )
        cases = string.ascii_lowercase, string.ascii_uppercase
        lower, upper = (sum(letter in self for letter in case) for case in cases)
        # A model of lower case may have a few capitals, such as I and N.
        self._fold = str.lower if lower > 4 * upper else str.upper if upper > 4 * lower else None

    def __contains__(self, word: str) -> bool:
        tokens = next(iter(self._segmenter.cut([word]))) if self._segmenter else [word]
        return all(token in self._model for token in tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        """As with KenLM's own, the file must be there when this is opened."""
        params = self.get_params()
        params["path"] = os.fsdecode(self._model.path)
        if self.tokenizer is not None and os.path.isfile(self.tokenizer):
            params["tokenizer"] = os.path.abspath(self.tokenizer)
        return partial(KenLMModel, **params), ()

    def score(self, sentence: Sentence, *, unnormalized: bool = False) -> float:
        [line] = sentence_blocks([sentence], False)
        return float(self._score_lines(line, unnormalized).log_probabilities[0])

    def _read(self, lines: bytes) -> Any:
        """Each line's tokens, without the sentence markers."""
        lines = lines.replace(b"\0", b"\1")  # KenLM would stop at a NUL.
        if self._fold and not self.as_is:
            lines = self._fold(lines.decode()).encode()
        for marker in b"<s>", b"</s>", b"<S>", b"</S>":
            lines = lines.replace(marker, b" ")
        lines = self._segmenter.cut_lines(lines) if self._segmenter else lines
        return [line.split() for line in lines.split(b"\n")[:-1]]

    def _score_lines(self, lines: bytes, unnormalized: bool = False) -> LineScores:
        if unnormalized:
            raise ParameterError("only a TRF has unnormalized scores; leave the option out")
        sentences, model = self._read(lines), self._model
        unknown = {word for word in set().union(*sentences) if word not in model}
        scores = _LN_10 * np.array([model.score(b" ".join(words)) for words in sentences])
        counts = np.zeros(len(sentences), np.int64)
        for number, words in enumerate(sentences):
            if not unknown.isdisjoint(words):
                own = [word for word in words if word in unknown]
                counts[number] = len(own)
                scores[number] += sum(map(self._spelling, own))
        return LineScores(scores, np.array([*map(len, sentences)], np.int64), counts)

    def _count_unknown(self, lines: bytes) -> np.ndarray:
        return self._score_lines(lines).unknown

    def _contributions(self, read: Any) -> list[list[tuple[str, float]]]:
        def parts(words: list[bytes]) -> Iterable[tuple[str, float]]:
            scores = self._model.full_scores(b" ".join(words))
            for word, (score, _, is_unknown) in zip([*words, END.encode()], scores, strict=True):
                spelling = self._spelling(word) if is_unknown else 0.0
                yield UNKNOWN if is_unknown else word.decode(), _LN_10 * score + spelling

        return [list(parts(words)) for words in read]

    def _spelling(self, word: bytes) -> float:
        if self.as_is or word.lower() == b"<unk>":
            return 0.0
        others = len(word.translate(None, _LETTERS))
        return (len(word) - others) * _LETTER + others * _OTHER_BYTE + _WORD_END

    def _sample(self, count: int, seed: int) -> NoReturn:
        _UnlistedWords.refuse(self._vocabulary)

    def _state(self) -> NoReturn:
        _UnlistedWords.refuse(self._vocabulary)

    def _describe(self) -> dict[str, Any]:
        return {"order": self._model.order}


@dataclass(frozen=True)
class _UnlistedWords:
    """Stands where a `Vocabulary` would, and refuses whatever needs the words."""

    name: str
    segmenter: Segmenter | None
    characters = False

    def refuse(self, *_: object) -> NoReturn:
        raise ParameterError(
            f"{self.name} is in KenLM's binary format, which can only score text; "
            "give the ARPA file that it was built from"
        )

    __getattr__ = __len__ = refuse


def open_binary(path: Source, load_method: int | None = None) -> Any:
    """The file as a `kenlm.Model`."""
    if (kenlm := real_module()) is None:
        raise ModelFileError(
            f"{os.fspath(path)} is in KenLM's binary format, which needs its module; "
            "run `pip install kenlm`, or install trfkit with its `kenlm` extra"
        )
    config = kenlm.Config()
    config.load_method = config.load_method if load_method is None else load_method
    try:
        return kenlm.Model(os.fspath(path), config)
    except OSError as error:
        raise ModelFileError(f"KenLM cannot open {os.fspath(path)}: {error.__cause__}") from None


@cache
def real_module() -> Any:
    """KenLM's own module, or None. After `compat.install()`, an import would give the adapter."""
    if (spec := PathFinder.find_spec("kenlm")) is None or spec.loader is None:
        return None
    imported = sys.modules.get("kenlm")
    spec.loader.exec_module(module := module_from_spec(spec))
    sys.modules.pop("kenlm", None)  # An extension puts itself there.
    sys.modules.update({} if imported is None else {"kenlm": imported})
    return module
