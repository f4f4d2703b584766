"""How well confidences tell right words from wrong ones."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit.asr._error_rates import ErrorRate, Units, has_markers
from trfkit.asr._transcripts import Words, check_references, words_of

_SUREST = 1e-7  # A confidence of exactly 0 or 1 would make one mistake cost without limit.


class ConfidenceQuality:
    """Judges each word right if the alignment with the fewest errors pairs it with itself.

    Attributes:
        confidences, correct: Arrays with an item for each word.
        error_rate: The words' `ErrorRate`.
        equal_error_rate: Where as large a share of wrong words is accepted as of right words is
            rejected. Ties are interpolated. NaN if the words are all right or all wrong.
        normalized_cross_entropy: NIST's: 1 is perfect, and 0 is no better than a constant.
    """

    def __init__(
        self,
        references: Mapping[str, str],
        words: Words,
        *,
        fold_case: bool | None = None,
        strip_punctuation: bool | None = None,
    ) -> None:
        check_references(references, words)
        texts = {key: " ".join(word.word for word in some) for key, some in words.items()}
        # A marker that has a confidence is judged like any word.
        units = Units("word", fold_case, strip_punctuation, has_markers(texts.values()))
        units = units.settled(references, texts)
        texts = {key: " ".join(map(units.key, words_of(text))) for key, text in texts.items()}
        self.error_rate = ErrorRate(references, texts, **asdict(units))
        pairs = (pair for _, some in self.error_rate.alignments() for pair in some)
        self.correct = np.array([said == word for said, word in pairs if word is not None], bool)
        self.confidences = np.array([word.confidence for key in references for word in words[key]])
        if len(self.confidences) != len(self.correct):
            raise InputError("each Word must hold one word, without spaces")
        if not np.all((self.confidences >= 0) & (self.confidences <= 1)):
            raise InputError("confidences must be numbers from 0 to 1")
        self.equal_error_rate = self.normalized_cross_entropy = math.nan
        if self.correct.any() and not self.correct.all():
            accepted, rejected = self.det_curve()
            self.equal_error_rate = float(np.interp(0, accepted - rejected, accepted))
            constant = np.full(len(self.correct), self.correct.mean())
            self.normalized_cross_entropy = 1 - self._loss(self.confidences) / self._loss(constant)

    def det_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The shares of wrong words accepted and of right ones rejected, as the threshold falls."""
        _, level = np.unique(-self.confidences, return_inverse=True)
        wrong = np.cumsum([0, *np.bincount(level, ~self.correct)])
        right = np.cumsum([0, *np.bincount(level, self.correct)])
        return wrong / max(wrong[-1], 1), 1 - right / max(right[-1], 1)

    def calibration_curve(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """For each band of confidence that has words, its mean and the share that is right."""
        bins = checks.integer("bins", bins, 1, 10_000)
        band = np.minimum(self.confidences * bins, bins - 1).astype(int)
        used = (sizes := np.bincount(band)) > 0
        stated, actual = np.bincount(band, self.confidences), np.bincount(band, self.correct)
        return stated[used] / sizes[used], actual[used] / sizes[used]

    def _loss(self, confidences: np.ndarray) -> float:
        chances = np.where(self.correct, confidences, 1 - confidences)
        return float(-np.log(np.maximum(chances, _SUREST)).sum())
