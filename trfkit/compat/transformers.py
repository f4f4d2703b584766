"""Any trfkit language model inside Hugging Face's `generate`. See docs/decoders.md.

The network writes pieces of words, and the model scores words. So a text is valued at the log
probability of its finished words, plus that of the likeliest word that its last may yet become.
A token gains the weight times the change that it makes in that value.
"""

import math
import os
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import transformers

from trfkit import _load
from trfkit._core import checks
from trfkit.compat import kenlm

__all__ = ["LogitsProcessor"]

_CANDIDATES = 12  # Of a row's likeliest tokens. The others get the least that these do.
_COMPLETIONS = 4  # Of the commonest words that begin with an unfinished one.
_LN_10 = math.log(10)
_CACHED = 100_000
# About what a letter of prose costs, in nats. Without it, ending early would always pay.
_LETTER_BONUS = 1.0


class LogitsProcessor(transformers.LogitsProcessor):
    """Shallow fusion with a language model or its file. `tokenizer` is the network's.

    It works with greedy search, beams and sampling. Only a row's 12 likeliest tokens are scored,
    and the others get the least of those gains. A special token, such as a timestamp, ends a
    sentence.
    """

    def __init__(self, model: Any, tokenizer: Any, weight: float = 0.3) -> None:
        if isinstance(model, str | os.PathLike):
            model = _load.load(model, expect="language model")
        self.weight = checks.number("weight", weight)
        self._model, self._tokenizer = kenlm._word_by_word(model), tokenizer
        added = tokenizer.get_added_vocab().items()
        self._special = {*tokenizer.all_special_ids, *(n for x, n in added if x.startswith("<"))}
        self._size = len(tokenizer)  # A network may have more outputs, which are padding.
        vocabulary = model._vocabulary
        has_words = not (
            vocabulary.characters or (vocabulary.segmenter and vocabulary.segmenter.is_subword)
        )
        self._words = sorted(vocabulary.words if has_words else (), key=str.lower)
        self._model.NullContextWrite(nothing := kenlm.State())
        self._unigrams = np.array(
            [self._model.BaseScore(nothing, word, kenlm.State()) for word in self._words]
        )
        self._spelt = lru_cache(_CACHED)(self._spell)
        self._completions = lru_cache(_CACHED)(self._complete)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        best = scores[:, : self._size].topk(min(_CANDIDATES, scores.shape[1], self._size))
        rows = zip(input_ids.tolist(), best.indices.tolist(), strict=True)
        gains = scores.new_tensor([self._gains(*row) for row in rows])
        return (scores + gains.amin(1, keepdim=True)).scatter(1, best.indices, best.values + gains)

    def _gains(self, written: list[int], tokens: list[int]) -> list[float]:
        """What each of the tokens gains after those that are written."""
        # A prompt's marks and timestamps begin a sentence.
        first = max(
            (at + 1 for at, token in enumerate(written) if token in self._special), default=0
        )
        last = next(
            (at for at in range(len(written) - 1, first, -1) if self._opens(written[at])), first
        )
        self._model.BeginSentenceWrite(state := kenlm.State())
        for word in self._spell(written[first:last]).split():
            before, state = state, kenlm.State()
            self._model.BaseScore(before, word, state)
        tail = tuple(written[last:])
        word, after = self._spelt(tail).strip(), kenlm.State() if tail else state
        promised = self._promise(state, word)
        finished = self._score(state, word, after) if tail else 0.0

        def value(token: int) -> float:
            if token in self._special:
                return finished + _LN_10 * self._model.BaseScore(
                    after, "</s>", kenlm.State()
                ) * bool(tail)
            if tail and not self._opens(token):
                return self._promise(state, self._spelt((*tail, token)).strip())
            return finished + self._promise(after, self._spelt((token,)).strip())

        return [self.weight * (value(token) - promised) for token in tokens]

    def _promise(self, state: kenlm.State, begun: str) -> float:
        """The score of the best word that begins so."""
        return max(self._score(state, word) for word in self._completions(begun)) if begun else 0.0

    def _score(self, state: kenlm.State, word: str, after: kenlm.State | None = None) -> float:
        bonus = _LETTER_BONUS * sum(map(str.isalpha, word))
        return bonus + _LN_10 * self._model.BaseScore(state, word, after or kenlm.State())

    def _opens(self, token: int) -> bool:
        """Whether the token begins a word. Some tokenisers drop the space that begins a text."""
        return self._spelt((token, token))[len(self._spelt((token,))) :][:1].isspace()

    def _spell(self, tokens: Sequence[int]) -> str:
        """Their text, less any last character that lacks some of its bytes."""
        pieces = self._tokenizer.convert_ids_to_tokens(list(tokens))  # `decode` is far slower.
        return self._tokenizer.convert_tokens_to_string(pieces).rstrip("\ufffd")

    def _complete(self, begun: str) -> list[str]:
        low, high = (
            bisect_left(self._words, begun.lower() + x, key=str.lower) for x in ("", "\uffff")
        )
        commonest = low + np.argsort(-self._unigrams[low:high])[:_COMPLETIONS]
        return [begun, *(self._words[at] for at in commonest.tolist())]
