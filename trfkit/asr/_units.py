"""Transcripts as the words or characters in which errors are counted."""

import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit.asr._alternatives import OMITTED, Alternatives
from trfkit.asr._formats.timed import speakers_of
from trfkit.asr._lists import tidy, words_of

# `char` counts the space between two words, as jiwer does; `nonspace` suits Chinese and Japanese.
UNITS = ("word", "char", "nonspace")
MAX_UNITS = 200_000  # In one utterance: alignment takes time in proportion to the square.
_MARKERS = ("<s>", "</s>", "<S>", "</S>")
_SENTENCE_ENDS = tuple(".?!。？！")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Units:
    """A unit, and the differences that are no errors."""

    unit: str = "word"
    fold_case: bool = False
    strip_punctuation: bool = False
    keep_markers: bool = False

    def __post_init__(self) -> None:
        checks.choice("unit", self.unit, UNITS)

    def normalise(self, text: str) -> str:
        if "<" in text and not self.keep_markers:
            for marker in _MARKERS:
                text = text.replace(marker, " ")
        if self.strip_punctuation:
            text = text.translate({ord(mark): None for mark in set(text) if _is_punctuation(mark)})
        return tidy(text.casefold() if self.fold_case else text)

    def of(self, utterance: str, text: str) -> Sequence[str]:
        return self.split(utterance, self.normalise(text))

    def pair(
        self, utterance: str, reference: str, hypothesis: str
    ) -> tuple[Sequence[str], Sequence[str], int]:
        """The units of the two readings that agree best, and the optional words that they omit."""
        if not isinstance(reference, Alternatives) and not isinstance(hypothesis, Alternatives):
            return self.of(utterance, reference), self.of(utterance, hypothesis), 0
        written = self._reading(hypothesis, [])
        if isinstance(hypothesis, Alternatives):
            fullest = " ".join(word for slot in hypothesis.slots for word in slot[0])
            written = self._reading(
                hypothesis, self._reading(reference, self._reading(fullest, []))
            )
        said = self._reading(reference, written)
        omitted = said.count(OMITTED) + written.count(OMITTED) if self.unit == "word" else 0
        right, found = (self.split(utterance, tidy(" ".join(it))) for it in (said, written))
        return right, found, omitted

    def _reading(self, text: str, other: list[str]) -> list[str]:
        if isinstance(text, Alternatives):
            return text.closest([word for word in other if word != OMITTED], self.normalise)
        return words_of(self.normalise(text))

    def split(self, utterance: str, text: str) -> Sequence[str]:
        unit = self.unit
        units = (
            words_of(text) if unit == "word" else text if unit == "char" else text.replace(" ", "")
        )
        if len(units) > MAX_UNITS:
            raise InputError(f"{utterance} has over {MAX_UNITS:,} words or characters; split it")
        return units


def has_markers(texts: Iterable[str]) -> bool:
    whole = "\n".join(texts)
    return "<" in whole and any(marker in whole for marker in _MARKERS)


def warn_of_case(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> None:
    said, written = (Units().normalise(" ".join(it.values())) for it in (references, hypotheses))
    if said and written and said.isupper() != written.isupper() and not speakers_of(references):
        logger.warning(
            "only one of the references and the hypotheses is in upper case, so their words "
            "differ; give --fold-case (fold_case=True in Python)"
        )


def warn_of_punctuation(
    references: Mapping[str, str], hypotheses: Mapping[str, str], remedy: str
) -> None:
    normalise = Units().normalise
    fewer, more = sorted(
        sum(normalise(text[-20:]).endswith(_SENTENCE_ENDS) for text in it.values())
        / max(len(it), 1)
        for it in (references, hypotheses)
    )
    if fewer == 0 and more > 0.5:
        logger.warning(
            "only one of the references and the hypotheses has punctuation, so their words "
            f"differ; {remedy}"
        )


@cache
def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
