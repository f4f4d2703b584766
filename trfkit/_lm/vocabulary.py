"""A language model's words, and how it reads text into their numbers."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from trfkit._data.cluster import Portable
from trfkit._estimator import State
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import Text, TextSource
from trfkit._lm.tokenizers import SEGMENTERS, Segmenter
from trfkit._native.core import Lexicon
from trfkit._native.sentences import FORM_CODES, FORM_MARK, FORM_SPLITS, TextEncoder

UNKNOWN = "<unk>"
BEGIN = "<s>"
END = "</s>"
GAP = "▁"  # At the character level, the white space between two words.

WordList = Source | Collection[str]

_SEGMENTER_PREFIX = "tokenizer_"  # Of its arrays in a model's state.
_STOPS = tuple(".,?!。，、？！،।")
# What punctuates prose. Other symbols, such as # and /, are read as parts of words.
_MARKS = (*_STOPS, *";:'\"()[]-¡¿«»‐‑‒–—―‘’‚“”„…‹›「」『』（）；：؛؟")
_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000"  # No-break, thin and wide ones.
_CASED_CODES = 0x2000  # The alphabets that have case lie below this.
_MAX_OTHER_CASE = 0.05  # Of the words of a model of one case, which may have a few such as I or N.
_MIN_STOPPED = 0.02  # More words than are abbreviations end in a stop, if the text had any.
_MIN_INNER = 0.001  # Of the words. A mark that so many hold belongs inside words.
_SAMPLED_WORDS = 4000


class Encoded(NamedTuple):
    """Sentences as a model sees them, and what their unknown words pay for their spelling."""

    corpus: Corpus
    places: np.ndarray  # Of those words, in `corpus.words`. A literal <unk> is not among them.
    spellings: np.ndarray  # ln p of each one's spelling.

    @property
    def spelling(self) -> np.ndarray:
        """For each sentence, the sum of its `spellings`."""
        return np.bincount(self._owners, self.spellings, len(self.corpus)).astype(np.float64)

    def with_spellings(self, scores: np.ndarray) -> np.ndarray:
        """Scores of each sentence's words and end, with the `spellings` added."""
        scores = scores.astype(np.float64)
        scores[self.places + self._owners] += self.spellings
        return scores

    @property
    def _owners(self) -> np.ndarray:
        return np.searchsorted(self.corpus.offsets, self.places, "right") - 1


class Vocabulary(Portable):
    """Words numbered from 0. `<unk>` is among them, and the sentence markers are not.

    With `characters` or a `segmenter`, the model's words are parts of the text's.
    """

    def __init__(
        self,
        words: Lexicon | Iterable[str],
        characters: bool = False,
        segmenter: Segmenter | None = None,
    ) -> None:
        self.lexicon = words if isinstance(words, Lexicon) else Lexicon(words)
        self.unknown = self.lexicon.add(UNKNOWN)
        self.characters, self.segmenter = characters, segmenter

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

    def encoder(self, as_is: bool) -> TextEncoder:
        """Unless `as_is`, it brings text to the model's form, and spells unknown words."""
        return self._encoders[bool(as_is)]

    def read(self, lines: bytes, as_is: bool) -> Encoded:
        """One sentence for each line, empty ones included. Releases the GIL."""
        words, offsets, places, spellings = self.encoder(as_is).encode(lines)
        return Encoded(Corpus(words, offsets), places, spellings)

    def spellings(self, words: Iterable[str]) -> np.ndarray:
        """ln p of the spelling of each of these words, which the vocabulary lacks."""
        line = " ".join([UNKNOWN, *words, UNKNOWN, "\n"]).encode()
        encoder = TextEncoder(self.lexicon, self.unknown, False, find_form=lambda: (None, False))
        return encoder.encode(line)[3]

    def encode(self, text: Text, as_is: bool = True) -> Corpus:
        """A whole file or list of sentences, empty ones included."""
        blocks = TextSource.of(text).blocks(self.characters)
        return Corpus.concatenate([self.read(block, as_is).corpus for block in blocks])

    def spell(self, corpus: Corpus) -> Iterator[list[str]]:
        """Each sentence as a list of words."""
        words = [self.words[number] for number in corpus.words.tolist()]
        return (words[start:end] for start, end in pairwise(corpus.offsets.tolist()))

    def decode(self, corpus: Corpus) -> list[str]:
        """Each sentence as a line of text."""
        if self.characters:
            return ["".join(sentence).replace(GAP, " ") for sentence in self.spell(corpus)]
        return list(map(self.segmenter.join if self.segmenter else " ".join, self.spell(corpus)))

    def with_words(self, words: Lexicon | Iterable[str]) -> "Vocabulary":
        """A vocabulary that cuts text as this one does."""
        return Vocabulary(words, self.characters, self.segmenter)

    def reordered(self, order: np.ndarray) -> "Vocabulary":
        """The vocabulary whose word `new` is this one's word `order[new]`."""
        return self.with_words(self.lexicon[old] for old in order.tolist())

    def state(self) -> State:
        """Entries to merge into a model's own state."""
        text, offsets = self.lexicon.to_arrays()
        arrays = {"vocabulary_text": text, "vocabulary_offsets": offsets}
        meta: dict[str, Any] = {"characters": self.characters}
        if self.segmenter:
            meta["tokenizer"] = self.segmenter.kind
            arrays |= {_SEGMENTER_PREFIX + key: a for key, a in self.segmenter.arrays.items()}
        return meta, arrays

    @classmethod
    def restore(cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Vocabulary":
        lexicon = Lexicon.from_arrays(arrays["vocabulary_text"], arrays["vocabulary_offsets"])
        if lexicon.find(UNKNOWN) < 0:
            raise ValueError(f"the vocabulary lacks {UNKNOWN}")
        keys = (key for key in arrays if key.startswith(_SEGMENTER_PREFIX))
        own = {key.removeprefix(_SEGMENTER_PREFIX): arrays[key] for key in keys}
        segmenter = SEGMENTERS[meta["tokenizer"]](own) if "tokenizer" in meta else None
        return cls(lexicon, bool(meta["characters"]), segmenter)

    @cached_property
    def _encoders(self) -> tuple[TextEncoder, TextEncoder]:
        segmenter = self.segmenter
        is_subword = segmenter.is_subword if segmenter else self.characters
        cut = segmenter.cut_lines if segmenter else None
        make = partial(TextEncoder, self.lexicon, self.unknown, self.characters, cut)
        return make(partial(form_of, self.lexicon, segmenter, is_subword), is_subword), make()


def form_of(
    words: Lexicon, segmenter: Segmenter | None, is_subword: bool
) -> tuple[np.ndarray, bool]:
    """The form of a model of these words: for each code point, what to write in its place.

    With it comes whether more of the model's accents are composed with their letters than not.
    A model of characters or pieces keeps every character that it knows.
    """
    step = 1 if is_subword else len(words) // _SAMPLED_WORDS + 1
    sample = [word for n in range(0, len(words), step) if (word := words[n]) != "<unk>"]
    if segmenter and is_subword:
        sample = [segmenter.join([piece]) for piece in sample]
    spelt = "".join(sample)
    form = np.arange(FORM_CODES, dtype=np.uint32)
    form[[ord(space) for space in _SPACES if space not in spelt]] = ord(" ")
    upper, lower = (sum(fold(word) != word for word in sample) for fold in (str.lower, str.upper))
    if min(upper, lower) < _MAX_OTHER_CASE * max(upper, lower):
        _fold(form, to_upper=upper > lower)
    if not _has_punctuation(words, sample):
        least = 1 if is_subword else _MIN_INNER * len(sample)
        for mark in _MARKS:
            form[ord(mark)] |= FORM_MARK | FORM_SPLITS * (spelt.count(mark) < least)
        if "’" not in spelt:
            form[ord("’")] = ord("'") if is_subword and "'" in spelt else form[ord("'")]
    if is_subword:
        known = [code for code in map(ord, set(spelt)) if code < FORM_CODES]
        form[known] = known
    composed, apart = (abs(len(normalize(to, spelt)) - len(spelt)) for to in ("NFD", "NFC"))
    return form, composed >= apart


def _fold(form: np.ndarray, to_upper: bool) -> None:
    fold = str.upper if to_upper else str.lower
    for code, character in enumerate(map(chr, range(_CASED_CODES))):
        # ß has no capital of its own, and İ gives i and a dot.
        if (folded := fold(character)) != character and (len(folded) == 1 or not to_upper):
            form[code] = ord(folded[0])


def _has_punctuation(words: Lexicon, sample: Sequence[str]) -> bool:
    """Whether stops are words of their own, or stay on the ends of many words."""
    stopped = sum(len(word) > 1 and word.endswith(_STOPS) for word in sample)
    alone = sum(words.find(stop) >= 0 for stop in _STOPS)
    return stopped > _MIN_STOPPED * len(sample) or alone > 1
