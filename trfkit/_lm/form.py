"""A model's own form of text, as its vocabulary shows it. See src_c/sentences/form.h."""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from trfkit._lm.tokenizers import Segmenter
from trfkit._native.core import Lexicon
from trfkit._native.sentences import FORM_CODES, FORM_MARK, FORM_SPLITS

_STOPS = tuple(".,?!。，、？！،।")
# What punctuates prose. Other symbols, such as # and /, are read as parts of words.
_MARKS = (*_STOPS, *";:'\"()[]-¡¿«»‐‑‒–—―‘’‚“”„…‹›「」『』（）；：؛؟")
_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000"  # No-break, thin and wide ones.
_CASED_CODES = 0x2000  # The alphabets that have case lie below this.
_MAX_OTHER_CASE = 0.05  # Of the words of a model of one case, which may have a few such as I or N.
_MIN_STOPPED = 0.02  # More words than are abbreviations end in a stop, if the text had any.
_MIN_INNER = 0.001  # Of the words. A mark that so many hold belongs inside words.
_SAMPLED_WORDS = 4000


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
