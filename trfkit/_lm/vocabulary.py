"""A language model's words."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import Text, TextSource
from trfkit._native import sentences
from trfkit._native.core import Lexicon

UNKNOWN = "<unk>"
BEGIN = "<s>"
END = "</s>"
GAP = "▁"  # At the character level, the white space between two words.

WordList = Source | Collection[str]


class Vocabulary:
    """Words numbered from 0. `<unk>` is among them, and the sentence markers are not."""

    def __init__(self, words: Lexicon | Iterable[str], characters: bool = False) -> None:
        self.lexicon = words if isinstance(words, Lexicon) else Lexicon(words)
        self.unknown = self.lexicon.add(UNKNOWN)
        self.characters = characters

    def __len__(self) -> int:
        return len(self.lexicon)

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(self.lexicon)

    def numbers(self, words: Iterable[str]) -> np.ndarray:
        """Each word's number, or `unknown`."""
        found = np.fromiter(map(self.lexicon.find, words), np.int32)
        found[found < 0] = self.unknown
        return found

    def encode_block(self, lines: bytes) -> Corpus:
        """One sentence for each line, empty ones included. Releases the GIL."""
        return Corpus(*sentences.encode(lines, self.lexicon, self.unknown, self.characters))

    def encode(self, text: Text) -> Corpus:
        """A whole file or list of sentences, empty ones included."""
        blocks = TextSource.of(text).blocks(self.characters)
        return Corpus.concatenate([self.encode_block(block) for block in blocks])

    def spell(self, corpus: Corpus) -> Iterator[list[str]]:
        """Each sentence as a list of words."""
        words = [self.words[number] for number in corpus.words.tolist()]
        return (words[start:end] for start, end in pairwise(corpus.offsets.tolist()))

    def decode(self, corpus: Corpus) -> list[str]:
        """Each sentence as a line of text."""
        if self.characters:
            return ["".join(sentence).replace(GAP, " ") for sentence in self.spell(corpus)]
        return [" ".join(sentence) for sentence in self.spell(corpus)]

    def reordered(self, order: np.ndarray) -> "Vocabulary":
        """The vocabulary whose word `new` is this one's word `order[new]`."""
        return Vocabulary((self.lexicon[old] for old in order.tolist()), self.characters)

    def state(self) -> State:
        """Entries to merge into a model's own state."""
        text, offsets = self.lexicon.to_arrays()
        arrays = {"vocabulary_text": text, "vocabulary_offsets": offsets}
        return {"characters": self.characters}, arrays

    @classmethod
    def restore(cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Vocabulary":
        lexicon = Lexicon.from_arrays(arrays["vocabulary_text"], arrays["vocabulary_offsets"])
        if lexicon.find(UNKNOWN) < 0:
            raise ValueError(f"the vocabulary lacks {UNKNOWN}")
        return cls(lexicon, bool(meta["characters"]))
