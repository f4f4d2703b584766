"""Sausages (confusion networks): for each utterance, a line of slices that hold rival words."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit.asr._confidence.words import Word
from trfkit.asr._lists import best_rows, spread

EMPTY = 0  # The number of the empty word, which is spelt "".


class Placements(NamedTuple):
    """Words of hypotheses or lattice links, each put in a slice. No path has two in one slice."""

    slices: np.ndarray  # Counted over all utterances.
    words: np.ndarray
    posteriors: np.ndarray  # [placements, views]: under each of several ways to weigh the paths.
    in_first_pass: np.ndarray
    spans: np.ndarray | None  # [placements, 2], in seconds.


class Sausages(Mapping[str, list[dict[str, float]]]):
    """Maps an utterance's id to its slices. A slice maps words to posteriors, the highest first.

    The empty word is "". Make them with `build_sausages`: the constructor is private.
    """

    def __init__(
        self,
        utterances: Sequence[str],
        slice_counts: np.ndarray,
        vocabulary: list[str],
        placed: Placements,
    ) -> None:
        self._utterances = {utterance: number for number, utterance in enumerate(utterances)}
        self._vocabulary = vocabulary
        # Utterance u has slices starts[u] to starts[u + 1]; slice s has entries offsets[s] to
        # offsets[s + 1], of which the first is the empty word, even if no path has it.
        self._starts = np.concatenate([[0], np.cumsum(slice_counts, dtype=np.int64)])
        empties = np.arange(self._starts[-1]) * len(vocabulary)
        keys = placed.slices.astype(np.int64) * len(vocabulary) + placed.words
        keys, entry_of = np.unique(np.concatenate([empties, keys]), return_inverse=True)
        entry_of = entry_of[len(empties) :]
        self._slice_of, self._words = np.divmod(keys, len(vocabulary))
        self._offsets = np.append(np.flatnonzero(self._words == EMPTY), len(keys))

        def total(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(entry_of, row, len(keys)) for row in values.T])

        # Rounded, so that words on which every path agrees tie at exactly 1.
        self._posteriors = total(placed.posteriors).astype(np.float64).round(12).clip(0, 1)
        missing = 1 - np.add.reduceat(self._posteriors, self._offsets[:-1])
        self._posteriors[self._offsets[:-1]] = np.where(missing > 1e-9, missing, 0)
        self._first_pass = self._offsets[:-1].copy()  # An entry for each slice.
        self._first_pass[placed.slices[placed.in_first_pass]] = entry_of[placed.in_first_pass]
        self._spans = None
        if placed.spans is not None:
            # The first pass keeps its own times, and a rival takes the mean of its placements'.
            weights = placed.posteriors[:, :1] + 1e-30
            self._spans = total(weights * placed.spans) / np.maximum(total(weights), 1e-30)
            self._spans[entry_of[placed.in_first_pass]] = placed.spans[placed.in_first_pass]

    def __len__(self) -> int:
        return len(self._utterances)

    def __iter__(self) -> Iterator[str]:
        return iter(self._utterances)

    def __getitem__(self, utterance: str) -> list[dict[str, float]]:
        number = self._utterances[utterance]
        slices = range(*self._starts[number : number + 2])
        return [self._rivals(at, self._posteriors[:, 0]) for at in slices]

    def words(self, *, hypothesis: str = "first-pass") -> dict[str, list[Word]]:
        """The words of the first pass or the consensus, with their posteriors as confidences."""
        return self._words_at(self._path(hypothesis), self._posteriors[:, 0])

    def consensus(self) -> dict[str, str]:
        """Each slice's likeliest word: the transcripts with the fewest expected errors."""
        words = self._spell(self._consensus)
        return {key: " ".join(filter(None, words[part])) for key, part in self._parts()}

    @cached_property
    def _consensus(self) -> np.ndarray:
        """Each slice's likeliest entry; of equals, the first pass's."""
        best, posterior = best_rows(self._posteriors[:, 0], self._offsets), self._posteriors[:, 0]
        return np.where(posterior[self._first_pass] == posterior[best], self._first_pass, best)

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Each entry's place in its slice by posterior, from 0."""
        order = np.lexsort((-self._posteriors[:, 0], self._slice_of))
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - spread(self._offsets[:-1], self._offsets)
        return ranks

    def _parts(self) -> list[tuple[str, slice]]:
        """Each utterance and its slices."""
        bounds = (slice(*pair) for pair in pairwise(self._starts.tolist()))
        return list(zip(self._utterances, bounds, strict=True))

    def _spell(self, entries: np.ndarray | slice) -> list[str]:
        return [self._vocabulary[word] for word in self._words[entries].tolist()]

    def _path(self, hypothesis: str) -> np.ndarray:
        checks.choice("hypothesis", hypothesis, ("first-pass", "consensus"))
        return self._consensus if hypothesis == "consensus" else self._first_pass

    def _rivals(self, at: int, chances: np.ndarray) -> dict[str, float]:
        """A slice's words, the likeliest first. `chances` has a value for every entry."""
        entries = slice(*self._offsets[at : at + 2])
        pairs = zip(self._spell(entries), chances[entries].tolist(), strict=True)
        return {word: p for word, p in sorted(pairs, key=lambda pair: -pair[1]) if word or p}

    def _words_at(self, chosen: np.ndarray, chances: np.ndarray) -> dict[str, list[Word]]:
        """The words of one chosen entry in each slice."""
        columns = [self._spell(chosen), chances[chosen].tolist()]
        if self._spans is not None:
            columns += self._spans[chosen].T.tolist()
        words = list(map(Word, *columns))
        return {key: [word for word in words[part] if word.word] for key, part in self._parts()}
