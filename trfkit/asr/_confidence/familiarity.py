"""How often the training references hold each word. One that they lack is often a misspelling."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trfkit._io.text import split_tokens
from trfkit._native.core import Lexicon
from trfkit.asr._confidence.sausages import Sausages


@dataclass(frozen=True)
class WordCounts:
    words: Lexicon  # With case folded.
    counts: np.ndarray

    @classmethod
    def fit(cls, references: Mapping[str, str]) -> "WordCounts":
        counts = _count(" ".join(references.values()))
        return cls(Lexicon(counts), np.array(list(counts.values()), np.int64))

    def of_entries(self, sausages: Sausages, own: Mapping[str, str] | None) -> np.ndarray:
        """The count of each entry's word.

        In training, `own` gives the references. An utterance's own is left out of its counts, or
        every right word would look familiar.
        """
        spelling = [word.casefold() for word in sausages._vocabulary]
        known = np.append(self.counts, 0)[[self.words.find(word) for word in spelling]]
        counts = known[sausages._words]
        if own is not None:
            for utterance, part in sausages._parts():
                said = _count(own[utterance])
                entries = slice(*sausages._offsets[[part.start, part.stop]])
                words = sausages._words[entries].tolist()
                counts[entries] -= np.array([said[spelling[word]] for word in words], np.int64)
        return counts

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_ARRAYS, (*self.words.to_arrays(), self.counts), strict=True))

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> "WordCounts":
        text, offsets, counts = (arrays[name] for name in _ARRAYS)
        words = Lexicon.from_arrays(text, offsets)
        if counts.shape != (len(words),) or not np.all(counts > 0):
            raise ValueError("the words and their counts do not fit together")
        return cls(words, counts)


_ARRAYS = ("reference_text", "reference_offsets", "reference_counts")


def _count(text: str) -> Counter[str]:
    return Counter(split_tokens(text.casefold()))
