"""A language model's words, and the rule that decides which of them become `<unk>`."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit import _checks, _store
from trfkit._errors import InputError, ParameterError
from trfkit._estimator import State
from trfkit._io.mapped import MappedFile
from trfkit._io.text import Source, name_of, read_lines, split_tokens
from trfkit._lm import plausibility
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import Text, text_blocks, text_name
from trfkit._native import sentences
from trfkit._native.core import Lexicon

UNKNOWN = "<unk>"
BEGIN = "<s>"
END = "</s>"
GAP = "▁"  # At the character level, the white space between two words.

WordList = Source | Collection[str]

_NOT_WORDS = (UNKNOWN, "<UNK>", BEGIN, END, "<eps>", "#0")  # The last two are in Kaldi's words.txt.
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
    text: Text,
    *,
    encoding: str = "utf-8",
    characters: bool = False,
    vocab_size: int | None = None,
    vocab: WordList | None = None,
) -> tuple[Vocabulary, Corpus]:
    """The vocabulary, commonest word first, and the sentences that are not empty.

    `vocab_size` keeps that many words besides `<unk>`. By default one word that is seen only once
    becomes `<unk>`, unless the text has its own. A small or closed vocabulary gives it no example.
    `vocab` names the words instead, whether or not the text has them.
    """
    if vocab_size is not None:
        _checks.integer("vocab_size", vocab_size, 1)
    if vocab is not None and vocab_size is not None:
        raise ParameterError("give either a list of words or a vocabulary size, not both")
    characters = bool(characters)
    listed = None if vocab is None else _listed_words(vocab, encoding, characters)
    seen = Lexicon([UNKNOWN, BEGIN, END])
    reserved = len(seen)
    name = text_name(text)
    blocks = text_blocks(text, encoding, characters, check_lists=True)
    parts = (Corpus(*sentences.encode(block, seen, -1, characters)) for block in blocks)
    corpus = Corpus.concatenate([part.without_empty() for part in parts])
    if not len(corpus):
        raise InputError(f"{name} holds no words; give text with one sentence a line")
    plausibility.check_lengths(corpus, name, characters)

    chosen = None if listed is None else [seen.add(word) for word in listed]
    counts = np.bincount(corpus.words, minlength=len(seen))
    if markers := counts[1:reserved].sum():
        logger.warning(
            f"{name} has {BEGIN} or {END} inside a line ({markers:,} in all), where "
            f"they count as {UNKNOWN}; put each sentence on a line of its own"
        )
    ranked = reserved + np.argsort(-counts[reserved:], kind="stable")
    if chosen is not None:
        ranked = ranked[np.isin(ranked, chosen)]
        _check_cover(counts[ranked], len(corpus.words), name)
    elif vocab_size is None and not counts[0]:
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


def _listed_words(vocab: WordList, encoding: str, characters: bool) -> list[str]:
    """A file has words between white space, or a word and its count or number on each line."""
    if isinstance(vocab, str | os.PathLike):
        name = name_of(vocab)
        rows = [row for _, line in read_lines(vocab, encoding) if (row := split_tokens(line))]
        words = [word for row in rows for word in row]
        if all(len(row) == 2 for row in rows):
            if all(row[1].isdecimal() for row in rows):
                words = words[::2]
            elif all(row[0].isdecimal() for row in rows):
                words = words[1::2]
        if len(words) > len(rows) > 1:
            logger.warning(f"{name} has lines of several words; each joins the vocabulary")
    elif isinstance(vocab, Collection) and all(map(_is_word, vocab)):
        name, words = "vocab", sorted(vocab) if isinstance(vocab, set | frozenset) else list(vocab)
    else:
        raise ParameterError("vocab must be a file, or a list of words without white space")
    if not (words := [word for word in words if word not in _NOT_WORDS]):
        raise InputError(f"{name} holds no words; give one word a line")
    if characters and (long := next((word for word in words if len(word) > 1), None)):
        raise InputError(f"{name} has {long!r:.40}; list single characters for a model of those")
    return [GAP, *words] if characters else words


def _is_word(word: object) -> bool:
    return isinstance(word, str) and split_tokens(word) == [word]


def _check_cover(counts: np.ndarray, words: int, name: str) -> None:
    remedy = "give one word a line, with the text's case and tokenisation"
    if not counts.any():
        raise InputError(f"the vocabulary has none of the words in {name}; {remedy}")
    if 2 * counts.sum() < words:
        logger.warning(f"the vocabulary covers only {counts.sum() / words:.0%} of {name}; {remedy}")


def _default_size(counts: np.ndarray) -> int:
    """All the words but one, so that an unknown word scores like the rarest known one.

    With more examples `<unk>` becomes a common word, and rescoring then favours misspellings.
    """
    return len(counts) - int(len(counts) > _SMALL_VOCABULARY and counts.min() == 1)
