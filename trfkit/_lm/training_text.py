"""Reading a training text once, and the rules that decide which of its words become `<unk>`."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import Source, TextFile, split_tokens
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import BYTES_PER_WORD, ShardedText, Workspace, read_divided
from trfkit._lm.text import Text, TextSource, sentence_blocks
from trfkit._lm.tokenizers import Segmenter, learner_for
from trfkit._lm.vocabulary import BEGIN, END, GAP, UNKNOWN, Vocabulary, WordList
from trfkit._native.core import Lexicon
from trfkit._native.sentences import TextEncoder

_RESERVED = UNKNOWN, BEGIN, END

_NOT_WORDS = (UNKNOWN, "<UNK>", BEGIN, END, "<eps>", "#0")  # The last two are in Kaldi's words.txt.
_BETWEEN_SENTENCES = re.compile(rb"</s>[ \t]*<s>")
_SMALL_VOCABULARY = 1000  # Each word of one this small is worth more than an example of <unk>.
_STAND_IN_STEP = 4  # One in so many of the words that are seen once teaches <unk> its context.

logger = logging.getLogger(__name__)


def read_training_text(
    text: Text,
    *,
    characters: bool = False,
    tokenizer: Source | None = None,
    vocab_size: int | None = None,
    vocab: WordList | None = None,
    workspace: Workspace | None = None,
    on_workers: bool = False,
    has_stand_ins: bool = True,
) -> tuple[Vocabulary, ShardedText]:
    """The vocabulary, commonest word first, and the sentences that are not empty.

    `vocab_size` keeps that many words besides `<unk>`. `vocab` names them instead, whether or not
    the text has them. With `on_workers`, a cluster's workers may read the files and keep them.
    Without `has_stand_ins` only the rarest word teaches `<unk>`, as old checkpoints need.
    """
    source, characters = TextSource.of(text), bool(characters)
    if vocab_size is not None:
        checks.integer("vocab_size", vocab_size, 1)
    if vocab is not None and vocab_size is not None:
        raise ParameterError("give either a list of words or a vocabulary size, not both")
    if tokenizer is not None and characters:
        raise ParameterError("give either `tokenizer=` or `characters=True`, not both")
    is_raw = tokenizer is None and vocab is None and not characters and source.has_documents
    learn = learner_for("pieces" if is_raw else "spaces" if tokenizer is None else tokenizer)
    workspace = workspace or Workspace.of()
    listed = None if vocab is None else _listed_words(vocab, source.encoding, characters)
    blank = replace(source, text=[])  # A worker reads its own files in the same way.
    seen, shards = read_divided(
        lambda part, room: _read_words(
            part if isinstance(part, TextSource) else replace(blank, text=part), characters, room
        ),
        source,
        source.files if on_workers else [],
        workspace,
    )
    segmenter = None
    if learn and len(shards):
        reserved = len(_RESERVED)
        segmenter = learn(islice(seen, reserved, None), shards.word_counts(len(seen))[reserved:])
        seen, shards = _cut_words(seen, shards, segmenter, workspace)
    if not len(shards):
        raise source.empty()
    kept = _kept_words(seen, shards, vocab_size, listed)
    counts = shards.word_counts(len(seen))
    is_open = vocab_size is None and listed is None and not counts[0]
    if is_open and not has_stand_ins and len(_stand_ins(kept, counts)):
        kept = kept[:-1]
    units = "tokens" if segmenter else "characters" if characters else "words"
    if not (covered := counts[kept].sum()) and listed:
        raise InputError(
            f"the vocabulary has none of the words in {source.name}; "
            "give one word a line, with the text's case and tokenisation"
        )
    logger.info(
        f"{source.name}: {len(shards):,} sentences, one a line, of "
        f"{np.flatnonzero(shards.length_counts)[0]:,} to {shards.longest:,} {units}; "
        f"{shards.words:,} in all, {np.count_nonzero(counts):,} distinct, "
        f"{1 - covered / shards.words:.1%} read as {UNKNOWN}"
    )
    unknown = int(np.count_nonzero(counts[kept] >= shards.words - covered))
    order = np.insert(kept, unknown, 0)
    numbers = np.full(len(seen), unknown, np.int32)
    numbers[order] = np.arange(len(order))
    if is_open and has_stand_ins:
        numbers[_stand_ins(kept, counts)] = unknown
    return Vocabulary(seen, characters, segmenter).reordered(order), shards.renumbered(numbers)


def _read_words(
    source: TextSource, characters: bool, workspace: Workspace
) -> tuple[Lexicon, ShardedText]:
    """Every word in order of first sight, after the reserved ones, and the text as numbers."""
    seen = Lexicon(_RESERVED)
    encoder = TextEncoder(seen, -1, characters)

    def parts() -> Iterator[Corpus]:
        for block in source.blocks(characters):
            lines = _BETWEEN_SENTENCES.sub(b"\n", block)
            yield Corpus(*encoder.encode(lines)[:2]).without_empty()
            workspace.less(BYTES_PER_WORD * len(seen))

    return seen, ShardedText(parts(), workspace.allowance)


def _cut_words(
    seen: Lexicon, text: ShardedText, segmenter: Segmenter, workspace: Workspace
) -> tuple[Lexicon, ShardedText]:
    """The lexicon and the text in the segmenter's tokens. Each distinct word is cut once."""
    tokens = Lexicon(_RESERVED)
    words = (UNKNOWN if word in _RESERVED else word for word in seen)
    encoder = TextEncoder(tokens, -1, False, segmenter.cut_lines)
    cut = Corpus.concatenate(
        [Corpus(*encoder.encode(block)[:2]) for block in sentence_blocks(words, False)]
    )

    def in_tokens(shard: Corpus) -> Corpus:
        by_word = cut.take(shard.words)
        return Corpus(by_word.words, by_word.offsets[shard.offsets]).without_empty()

    return tokens, ShardedText(map(in_tokens, text), workspace.allowance)


def _kept_words(
    seen: Lexicon, text: ShardedText, size: int | None, listed: list[str] | None
) -> np.ndarray:
    """The numbers in `seen` of the words that the vocabulary keeps, commonest first."""
    chosen = None if listed is None else [seen.add(word) for word in listed]
    counts, reserved = text.word_counts(len(seen)), len(_RESERVED)
    ranked = reserved + np.argsort(-counts[reserved:], kind="stable")
    if chosen is not None:
        return ranked[np.isin(ranked, chosen)]
    return ranked[:size]


def _stand_ins(words: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The words whose one occurrence is read as `<unk>`, so that it learns where rare words stand.

    They stay in the vocabulary. Smoothing gives them nearly what their one count would have.
    """
    once = words[counts[words] == 1]
    return once[::_STAND_IN_STEP] if len(words) > _SMALL_VOCABULARY else once[:0]


def _listed_words(vocab: WordList, encoding: str, characters: bool) -> list[str]:
    """The words of `vocab`. A file's lines may each have a count or a number too."""
    if isinstance(vocab, str | os.PathLike):
        file = TextFile(vocab, encoding)
        name, rows = file.name, [row for _, line in file.lines() if (row := split_tokens(line))]
        words = [word for row in rows for word in row]
        if all(len(row) == 2 for row in rows):
            if all(row[1].isdecimal() for row in rows):
                words = words[::2]
            elif all(row[0].isdecimal() for row in rows):
                words = words[1::2]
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
