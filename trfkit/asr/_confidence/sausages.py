"""Sausages (confusion networks): for each utterance, a line of bins that hold rival words."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, count, pairwise
from typing import NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import Source
from trfkit._native.sausage import align
from trfkit.asr._formats.rows import write_lines
from trfkit.asr._lattice import Lattice, checked_lattices
from trfkit.asr._lists import NBestLists, best_rows, softmax, spread
from trfkit.asr._rescorer import Decoded, Rescorer
from trfkit.asr._transcripts import Transcript, Word, words_of

MAX_WORDS = 5_000  # In a hypothesis: its alignment takes memory in proportion to the square.
MIN_POSTERIOR = 1e-8  # Most of a big lattice's links are far below it, and are left out.
EMPTY = 0  # The number of the empty word, which is spelt "".


class Placements(NamedTuple):
    """Words of hypotheses or lattice links, each put in a bin. No path has two in one bin."""

    bins: np.ndarray  # Counted over all utterances.
    words: np.ndarray
    posteriors: np.ndarray  # [placements, views]: under each of several ways to weigh the paths.
    in_first_pass: np.ndarray
    spans: np.ndarray | None  # [placements, 2], in seconds.


class Sausages(Mapping[str, list[dict[str, float]]]):
    """Maps an utterance's id to its bins. A bin maps words to posteriors, the highest first.

    The empty word is "". Make them with `build_sausages`: the constructor is private.
    """

    def __init__(
        self,
        utterances: Sequence[str],
        bin_counts: np.ndarray,
        vocabulary: list[str],
        placed: Placements,
    ) -> None:
        self._utterances = {utterance: number for number, utterance in enumerate(utterances)}
        self._vocabulary = vocabulary
        # Utterance u has bins starts[u] to starts[u + 1]; bin s has entries offsets[s] to
        # offsets[s + 1], of which the first is the empty word, even if no path has it.
        self._starts = np.concatenate([[0], np.cumsum(bin_counts, dtype=np.int64)])
        empties = np.arange(self._starts[-1]) * len(vocabulary)
        keys = placed.bins.astype(np.int64) * len(vocabulary) + placed.words
        keys, entry_of = np.unique(np.concatenate([empties, keys]), return_inverse=True)
        entry_of = entry_of[len(empties) :]
        self._words = keys % len(vocabulary)
        self._offsets = np.append(np.flatnonzero(self._words == EMPTY), len(keys))

        def total(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(entry_of, row, len(keys)) for row in values.T])

        # Rounded, so that words on which every path agrees tie at exactly 1.
        self._posteriors = total(placed.posteriors).astype(np.float64).round(12).clip(0, 1)
        missing = 1 - np.add.reduceat(self._posteriors, self._offsets[:-1])
        self._posteriors[self._offsets[:-1]] = np.where(missing > 1e-9, missing, 0)
        self._first_pass = self._offsets[:-1].copy()  # An entry for each bin.
        self._first_pass[placed.bins[placed.in_first_pass]] = entry_of[placed.in_first_pass]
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
        bins = range(*self._starts[number : number + 2])
        return [self._rivals(at, self._posteriors[:, 0]) for at in bins]

    def words(self, *, hypothesis: str = "first-pass") -> dict[str, list[Word]]:
        """The words of the first pass or the consensus, with their posteriors as confidences."""
        return self._words_at(self._path(hypothesis), self._posteriors[:, 0])

    def consensus(self) -> dict[str, str]:
        """Each bin's likeliest word: the transcripts with the fewest expected errors."""
        if self._spans is not None:
            chosen = self.words(hypothesis="consensus").items()
            timed = {key: [(x.word, *x[2:], x.confidence) for x in words] for key, words in chosen}
            return {key: Transcript.of_timed(words) for key, words in timed.items()}
        words = self._spell(self._consensus)
        return {key: " ".join(filter(None, words[part])) for key, part in self._parts()}

    def save(self, path: Source) -> None:
        """Write JSON lines, each with an utterance's id as `utt` and its bins as `slices`."""
        records = ({"utt": utterance, "slices": bins} for utterance, bins in self.items())
        write_lines(path, (json.dumps(record, ensure_ascii=False) for record in records))

    @cached_property
    def _bin_of(self) -> np.ndarray:
        """Each entry's bin."""
        return spread(np.arange(len(self._offsets) - 1), self._offsets)

    @cached_property
    def _consensus(self) -> np.ndarray:
        """Each bin's likeliest entry; of equals, the first pass's."""
        best, posterior = best_rows(self._posteriors[:, 0], self._offsets), self._posteriors[:, 0]
        return np.where(posterior[self._first_pass] == posterior[best], self._first_pass, best)

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Each entry's place in its bin by posterior, from 0."""
        order = np.lexsort((-self._posteriors[:, 0], self._bin_of))
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - spread(self._offsets[:-1], self._offsets)
        return ranks

    def _parts(self) -> list[tuple[str, slice]]:
        """Each utterance and its bins."""
        bounds = (slice(*pair) for pair in pairwise(self._starts.tolist()))
        return list(zip(self._utterances, bounds, strict=True))

    def _spell(self, entries: np.ndarray | slice) -> list[str]:
        return [self._vocabulary[word] for word in self._words[entries].tolist()]

    def _path(self, hypothesis: str) -> np.ndarray:
        checks.choice("hypothesis", hypothesis, ("first-pass", "consensus"))
        return self._consensus if hypothesis == "consensus" else self._first_pass

    def _rivals(self, at: int, chances: np.ndarray) -> dict[str, float]:
        """A bin's words, the likeliest first. `chances` has a value for every entry."""
        entries = slice(*self._offsets[at : at + 2])
        pairs = zip(self._spell(entries), chances[entries].tolist(), strict=True)
        return {word: p for word, p in sorted(pairs, key=lambda pair: -pair[1]) if word or p}

    def _words_at(self, chosen: np.ndarray, chances: np.ndarray) -> dict[str, list[Word]]:
        """The words of one chosen entry in each bin."""
        columns = [self._spell(chosen), chances[chosen].tolist()]
        if self._spans is not None:
            columns += self._spans[chosen].T.tolist()
        words = list(map(Word, *columns))
        return {key: [word for word in words[part] if word.word] for key, part in self._parts()}


def build_sausages(
    decoded: Decoded, *, scale: float = 1.0, weights: Mapping[str, float] | None = None
) -> Sausages:
    """Align n-best lists or lattices. A path's posterior goes with exp(`scale` · its score).

    In lists, the score is the `total` column, which `Rescorer.rescore` adds, or else the sum of
    the columns, under any `weights`. In a lattice it is as `Lattice.posteriors` says.

    A list's hypotheses join best first, each by its cheapest edit against those before, and may
    have 5,000 words. In a lattice the first pass opens the bins, and other links join by overlap in
    time. Links with a posterior below 10⁻⁸ are left out.
    """
    scale = checks.number("scale", scale, 0, 1e6)
    if isinstance(decoded, NBestLists):
        return from_lists(decoded, [scale * Rescorer(weights=weights)._totals(decoded)])
    if weights:
        raise ParameterError("weights are for lists; give `acoustic_scale=` and `lm_scale=`")
    views = (lattice.posteriors(scale=scale)[:, None] for lattice in checked_lattices(decoded))
    return from_lattices(decoded, views)


def from_lists(lists: NBestLists, views: Sequence[np.ndarray]) -> Sausages:
    """Align lists. A view scores every hypothesis, and the first gives the posteriors."""
    numbers, lengths = _numbering(), lists._word_counts()
    if lengths.max() > MAX_WORDS:
        utterance = lists.utterances[np.searchsorted(lists.offsets, lengths.argmax(), "right") - 1]
        raise InputError(f"{utterance} has over {MAX_WORDS:,} words; split the utterance")
    tokens = chain.from_iterable(map(words_of, lists.texts))
    words = np.fromiter(map(numbers.__getitem__, tokens), np.int32)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    bins, bin_counts = align(words, offsets, lists.offsets)
    before = spread(np.cumsum(bin_counts) - bin_counts, lists.offsets)
    times = lists._times
    placed = Placements(
        bins + spread(before, offsets),
        words,
        spread(np.column_stack([softmax(view, lists.offsets) for view in views]), offsets),
        spread(lists._ranks() == 0, offsets),
        None if times is None else np.reshape(list(chain.from_iterable(times)), (-1, 2)),
    )
    return Sausages(lists.utterances, bin_counts, list(numbers), placed)


def from_lattices(lattices: Sequence[Lattice], views: Iterable[np.ndarray]) -> Sausages:
    """Align lattices. `views` gives each one's posteriors, as [links, views]."""
    numbers, parts, bin_counts, before = _numbering(), [], [], 0
    for lattice, posteriors in zip(lattices, views, strict=True):
        own, best, times = lattice._links, lattice._first_links(), lattice._times
        bins, bin_count = place_links(lattice, posteriors[:, 0])
        links = np.flatnonzero(bins >= 0)
        words = np.array([numbers[word] for word in own.vocabulary], np.int32)[own.words[links]]
        spans = None if times is None else times[np.column_stack([own.starts, own.ends])[links]]
        parts.append((bins[links] + before, words, posteriors[links], np.isin(links, best), spans))
        bin_counts.append(bin_count)
        before += bin_count
    *columns, all_spans = zip(*parts, strict=True)
    timed = all(spans is not None for spans in all_spans)
    bins, words, posteriors, in_first_pass = map(np.concatenate, columns)
    placed = Placements(
        bins, words, posteriors, in_first_pass, np.concatenate(all_spans) if timed else None
    )
    utterances = [lattice.utterance for lattice in lattices]
    return Sausages(utterances, np.array(bin_counts), list(numbers), placed)


def place_links(lattice: Lattice, posteriors: np.ndarray) -> tuple[np.ndarray, int]:
    """Each link's bin or -1, and the number of bins. See src_c/lattice/place.c."""
    times = lattice._times
    times = None if times is None else times[: lattice._node_count]
    words, pivot = lattice._links.words, lattice._first_links()
    return lattice._graph.place(words, times, posteriors.copy(), MIN_POSTERIOR, pivot)


def _numbering() -> dict[str, int]:
    """Numbers words as they are looked up. The empty word is 0."""
    return defaultdict(count(1).__next__, {"": 0})
