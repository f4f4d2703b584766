"""A language model's words, and the rule that decides which of them become `<unk>`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit import _checks, _store
from trfkit._errors import InputError
from trfkit._estimator import State
from trfkit._io.mapped import MappedFile
from trfkit._lm import plausibility
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import Text, text_blocks, text_name
from trfkit._native import sentences
from trfkit._native.core import Lexicon

UNKNOWN = "<unk>"
BEGIN = "<s>"
END = "</s>"
GAP = "▁"  # At the character level, the white space between two words.

_SMALL_VOCABULARY = 1000  # Each word of one this small is worth more than an example of <unk>.

logger = logging.getLogger(__name__)


class Vocabulary:
    """Words numbered from 0. `<unk>` is among them, and the sentence markers are not."""

    file: MappedFile | None = None  # The one that its model reads in place, until fitted again.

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

    def encode(self, text: Text, encoding: str = "utf-8") -> Corpus:
        """A whole file or list of sentences, empty ones included."""
        blocks = text_blocks(text, encoding, self.characters)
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
        vocabulary = cls(lexicon, bool(meta["characters"]))
        vocabulary.file = next(filter(None, map(_store.file_of, arrays.values())), None)
        return vocabulary


def read_training_text(
    text: Text, *, encoding: str = "utf-8", characters: bool = False, vocab_size: int | None = None
) -> tuple[Vocabulary, Corpus]:
    """The vocabulary, commonest word first, and the sentences that are not empty.

    `vocab_size` keeps that many words besides `<unk>`. By default one word that is seen only once
    becomes `<unk>`, unless the text has its own. A small or closed vocabulary gives it no example.
    """
    if vocab_size is not None:
        _checks.integer("vocab_size", vocab_size, 1)
    characters = bool(characters)
    seen = Lexicon([UNKNOWN, BEGIN, END])
    reserved = len(seen)
    name = text_name(text)
    blocks = text_blocks(text, encoding, characters, check_lists=True)
    parts = (Corpus(*sentences.encode(block, seen, -1, characters)) for block in blocks)
    corpus = Corpus.concatenate([part.without_empty() for part in parts])
    if not len(corpus):
        raise InputError(f"{name} holds no words; give text with one sentence a line")
    plausibility.check_lengths(corpus, name, characters)

    counts = np.bincount(corpus.words, minlength=len(seen))
    if markers := counts[1:reserved].sum():
        logger.warning(
            f"{name} has {BEGIN} or {END} inside a line ({markers:,} in all), where "
            f"they count as {UNKNOWN}; put each sentence on a line of its own"
        )
    ranked = reserved + np.argsort(-counts[reserved:], kind="stable")
    if vocab_size is None and not counts[0]:
        vocab_size = _default_size(counts[reserved:])
    kept = ranked[:vocab_size]
    logger.info(
        f"{name}: {len(corpus):,} sentences, one a line, of {corpus.lengths.min():,} to "
        f"{corpus.lengths.max():,} {'characters' if characters else 'words'}; "
        f"{len(corpus.words):,} in all, {np.count_nonzero(counts):,} distinct, "
        f"{1 - counts[kept].sum() / len(corpus.words):.1%} read as {UNKNOWN}"
    )
    unknown = int(np.count_nonzero(counts[kept] >= len(corpus.words) - counts[kept].sum()))
    order = np.insert(kept, unknown, 0)
    numbers = np.full(len(seen), unknown, np.int32)
    numbers[order] = np.arange(len(order))
    return Vocabulary(seen, characters).reordered(order), corpus.renumbered(numbers)


def _default_size(counts: np.ndarray) -> int:
    """All the words but one, so that an unknown word scores like the rarest known one.

    With more examples `<unk>` becomes a common word, and rescoring then favours misspellings.
    """
    return len(counts) - int(len(counts) > _SMALL_VOCABULARY and counts.min() == 1)
