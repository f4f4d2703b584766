"""N-best lists in memory: the one table that every format is read into."""

import copy
from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trfkit._core.errors import InputError
from trfkit._io.text import split_tokens
from trfkit.asr._transcripts import Transcript, tidy, words_of

MAX_HYPOTHESES = 100_000  # In one list.
MAX_COLUMNS = 1_000  # In a file.
MAX_SCORE = 1e30  # Far enough from overflow that squares and sums stay finite.
IMPOSSIBLE = -1e10  # Stands for -inf, and leaves room to add the other scores.
# A column of this name is the decoder's weighted sum of the others.
TOTAL = "total"
WORD_COUNT, CHARACTER_COUNT = "word_count", "character_count"
RESERVED = ("utt", "rank", "text")


class NBestLists:
    """Each utterance's hypotheses, the decoder's choice first, with columns of scores.

    `lists` maps an utterance's id to its hypotheses. `scores` maps a column's name to one number
    for each hypothesis, in the order of the lists; higher is better.

    Attributes:
        utterances: The ids.
        texts: Every hypothesis, list after list, with single spaces between words.
        offsets: List `i` is `texts[offsets[i]:offsets[i + 1]]`.
        scores: For each column, an array that runs beside `texts`.
        references: The right transcripts, if the file held them, or None.
    """

    _origin = "the lists"  # For messages: the file, and how it was read.
    _spare: Mapping[str, np.ndarray] = MappingProxyType({})  # Columns left out of `scores`.
    _doubts: Mapping[str, str] = MappingProxyType({})  # Why a column may be no log probability.
    # The decoder's weights, if they are known. Of lattices, one for each hypothesis.
    _own_weights: Mapping[str, Any] = MappingProxyType({})
    _lattices: Sequence[Any] = ()  # Those whose paths these are.

    def __init__(
        self, lists: Mapping[str, Sequence[str]], scores: Mapping[str, ArrayLike] | None = None
    ) -> None:
        if not isinstance(lists, Mapping) or not lists:
            raise InputError("give n-best lists as a mapping from utterance ids to hypotheses")
        for utterance, hypotheses in lists.items():
            _check_list(utterance, hypotheses)
        self.utterances = tuple(lists)
        self.texts = [tidy(text) for hypotheses in lists.values() for text in hypotheses]
        self.offsets = np.cumsum([0, *map(len, lists.values())])
        self.scores = {name: self._column(name, each) for name, each in (scores or {}).items()}
        self.references: dict[str, str] | None = None
        self._times: list[Any] | None = None  # Each word's start and end, in seconds.
        self._scored_by: object = None  # The mark of a rescorer that has added its columns.

    def __len__(self) -> int:
        return len(self.utterances)

    def __repr__(self) -> str:
        return f"<{len(self)} n-best lists, {len(self.texts)} hypotheses, {list(self.scores)}>"

    def with_scores(self, scores: Mapping[str, ArrayLike]) -> "NBestLists":
        """The same lists with these columns added, or put in place of those of the same name."""
        lists = copy.copy(self)
        lists.scores = self.scores | {name: self._column(name, x) for name, x in scores.items()}
        return lists

    def first_pass(self) -> dict[str, str]:
        """Each utterance's first hypothesis."""
        return self._transcripts(self.offsets[:-1])

    def best(self, scores: ArrayLike) -> dict[str, str]:
        """Each utterance's hypothesis with the highest of `scores`; of equals, the first."""
        return self._transcripts(best_rows(self._column("scores", scores), self.offsets))

    def _transcripts(self, rows: np.ndarray) -> dict[str, str]:
        return dict(zip(self.utterances, map(self._transcript, rows.tolist()), strict=True))

    def _transcript(self, row: int) -> str:
        if self._times is None:
            return self.texts[row]
        pairs = zip(words_of(self.texts[row]), self._times[row], strict=True)
        return Transcript.of_timed([(word, *map(float, span)) for word, span in pairs])

    def _word_counts(self) -> np.ndarray:
        return np.fromiter((text.count(" ") + 1 if text else 0 for text in self.texts), np.int64)

    def _ranks(self) -> np.ndarray:
        """Each hypothesis's place in its list, from 0."""
        return np.arange(len(self.texts)) - spread(self.offsets[:-1], self.offsets)

    def _subset(self, some: slice) -> "NBestLists":
        """Consecutive lists, without their references."""
        bounds = self.offsets[some.start : some.stop + 1]
        lists = self._taken(np.arange(bounds[0], bounds[-1]))
        lists.utterances, lists.offsets = self.utterances[some], bounds - bounds[0]
        lists.references = None
        return lists

    def _ranked(self, totals: Any) -> "NBestLists":
        """The same lists, each with the highest of the totals first."""
        owners = spread(np.arange(len(self)), self.offsets)
        return self._taken(np.lexsort((np.broadcast_to(-totals, owners.shape), owners)))

    def _taken(self, rows: np.ndarray) -> "NBestLists":
        lists = copy.copy(self)
        lists.texts = [self.texts[row] for row in rows.tolist()]
        lists.scores = {name: column[rows] for name, column in self.scores.items()}
        lists._spare = {name: column[rows] for name, column in self._spare.items()}
        lists._times = self._times and [self._times[row] for row in rows.tolist()]
        return lists

    def _rows(self) -> list[tuple[str, slice]]:
        bounds = (slice(*pair) for pair in pairwise(self.offsets.tolist()))
        return list(zip(self.utterances, bounds, strict=True))

    def _column(self, name: str, values: ArrayLike) -> np.ndarray:
        if not isinstance(name, str) or name in RESERVED or not name or not name.isprintable():
            raise InputError(f"{name!r} cannot name a score column; choose another name")
        try:
            column = np.asarray(values, np.float64).reshape(len(self.texts))
        except (TypeError, ValueError):
            raise InputError(
                f"{name} must hold one number for each of the {len(self.texts):,} hypotheses"
            ) from None
        if len(bad := np.flatnonzero(~(np.abs(column) <= MAX_SCORE))):
            index = np.searchsorted(self.offsets, bad[0], "right") - 1
            raise InputError(
                f"{name} is {column[bad[0]]} for hypothesis {bad[0] - self.offsets[index] + 1} of "
                f"{self.utterances[index]}; scores must be finite and within ±{MAX_SCORE:g}"
            )
        return column


def spread(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each list's value, once for each of its rows."""
    return np.repeat(values, np.diff(offsets), axis=0)


def gaps(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """How far each score lies below the highest of its list."""
    return spread(np.maximum.reduceat(scores, offsets[:-1]), offsets) - scores


def best_rows(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The first row in each list that has the list's highest score."""
    winners = np.flatnonzero(gaps(scores, offsets) == 0)
    return winners[np.searchsorted(winners, offsets[:-1])]


def softmax(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Probabilities in proportion to exp(score) within each list."""
    weights = np.exp(-gaps(scores, offsets))
    return weights / spread(np.add.reduceat(weights, offsets[:-1]), offsets)


def _check_list(utterance: object, hypotheses: object) -> None:
    if not isinstance(utterance, str) or split_tokens(utterance) != [utterance]:
        raise InputError(f"{utterance!r} cannot be an utterance id; give a string without spaces")
    if (
        isinstance(hypotheses, str)
        or not isinstance(hypotheses, Sequence)
        or not all(isinstance(text, str) for text in hypotheses)
    ):
        raise InputError(f"the hypotheses of {utterance} must be a list of strings")
    if not 0 < len(hypotheses) <= MAX_HYPOTHESES:
        raise InputError(
            f"{utterance} has {len(hypotheses):,} hypotheses; a list holds 1 to {MAX_HYPOTHESES:,}"
        )
