"""Reading a training text once, and the rule that decides which of its words become `<unk>`."""

import logging
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import name_of, read_lines, split_tokens
from trfkit._lm import plausibility
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import BYTES_PER_WORD, ShardedText
from trfkit._lm.text import Text, text_blocks, text_name
from trfkit._lm.vocabulary import BEGIN, END, GAP, UNKNOWN, Vocabulary, WordList
from trfkit._lm.workspace import Workspace
from trfkit._native import sentences
from trfkit._native.core import Lexicon

RESERVED = UNKNOWN, BEGIN, END

_NOT_WORDS = (UNKNOWN, "<UNK>", BEGIN, END, "<eps>", "#0")  # The last two are in Kaldi's words.txt.
_SMALL_VOCABULARY = 1000  # Each word of one this small is worth more than an example of <unk>.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordChoice:
    """`size` keeps that many words besides `<unk>`. By default one word that is seen only once
    becomes `<unk>`, unless the text has its own. A small or closed vocabulary gives it no example.
    `listed` names the words instead, whether or not the text has them.
    """

    size: int | None
    listed: list[str] | None
    characters: bool

    @classmethod
    def of(
        cls, size: int | None, vocab: WordList | None, characters: bool, encoding: str
    ) -> "WordChoice":
        if size is not None:
            checks.integer("vocab_size", size, 1)
        if vocab is not None and size is not None:
            raise ParameterError("give either a list of words or a vocabulary size, not both")
        listed = None if vocab is None else _listed_words(vocab, encoding, bool(characters))
        return cls(size, listed, bool(characters))

    def apply(self, seen: Lexicon, text: ShardedText, name: str) -> tuple[Vocabulary, ShardedText]:
        """The vocabulary, commonest word first, from what `read_words` gives."""
        if not len(text):
            raise InputError(f"{name} holds no words; give text with one sentence a line")
        plausibility.check_lengths(text.length_counts, name, self.characters)

        chosen = None if self.listed is None else [seen.add(word) for word in self.listed]
        counts, size, reserved = text.word_counts(len(seen)), self.size, len(RESERVED)
        if markers := counts[1:reserved].sum():
            logger.warning(
                f"{name} has {BEGIN} or {END} inside a line ({markers:,} in all), where "
                f"they count as {UNKNOWN}; put each sentence on a line of its own"
            )
        ranked = reserved + np.argsort(-counts[reserved:], kind="stable")
        if chosen is not None:
            ranked = ranked[np.isin(ranked, chosen)]
            _check_cover(counts[ranked], text.words, name)
        elif size is None and not counts[0]:
            size = _default_size(counts[reserved:])
        kept, units = ranked[:size], "characters" if self.characters else "words"
        logger.info(
            f"{name}: {len(text):,} sentences, one a line, of "
            f"{np.flatnonzero(text.length_counts)[0]:,} to {text.longest:,} {units}; "
            f"{text.words:,} in all, {np.count_nonzero(counts):,} distinct, "
            f"{1 - counts[kept].sum() / text.words:.1%} read as {UNKNOWN}"
        )
        unknown = int(np.count_nonzero(counts[kept] >= text.words - counts[kept].sum()))
        order = np.insert(kept, unknown, 0)
        numbers = np.full(len(seen), unknown, np.int32)
        numbers[order] = np.arange(len(order))
        return Vocabulary(seen, self.characters).reordered(order), text.renumbered(numbers)


def read_training_text(
    text: Text,
    *,
    encoding: str = "utf-8",
    characters: bool = False,
    vocab_size: int | None = None,
    vocab: WordList | None = None,
    workspace: Workspace | None = None,
) -> tuple[Vocabulary, ShardedText]:
    """The vocabulary of `WordChoice`, and the sentences that are not empty."""
    choice = WordChoice.of(vocab_size, vocab, characters, encoding)
    seen, shards = read_words(text, encoding, choice.characters, workspace or Workspace.of())
    return choice.apply(seen, shards, text_name(text))


def read_words(
    text: Text, encoding: str, characters: bool, workspace: Workspace
) -> tuple[Lexicon, ShardedText]:
    """Every word in order of first sight, after the `RESERVED` ones, and the text as numbers."""
    seen = Lexicon(RESERVED)

    def parts() -> Iterator[Corpus]:
        for block in text_blocks(text, encoding, characters, check_lists=True):
            yield Corpus(*sentences.encode(block, seen, -1, characters)).without_empty()
            workspace.less(BYTES_PER_WORD * len(seen))

    return seen, ShardedText(parts(), workspace.allowance)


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
