"""The evidence for each bin, and for each rival to the first pass's word.

No one weighting of the paths tells the whole, so a sausage gets several sets of posteriors, which
are called its views.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance.Levenshtein import normalized_similarity

from trfkit._core.progress import Callback
from trfkit._io.text import split_tokens
from trfkit._native.core import Lexicon
from trfkit.asr._confidence.crf import RIVAL, Evidence, state_entries
from trfkit.asr._confidence.sausages import Sausages, from_lattices, from_lists
from trfkit.asr._lattice import ACOUSTIC, LANGUAGE, Lattice
from trfkit.asr._lists import (
    CHARACTER_COUNT,
    IMPOSSIBLE,
    WORD_COUNT,
    NBestLists,
    gaps,
    softmax,
    spread,
)
from trfkit.asr._rescorer import Rescorer
from trfkit.asr._scorers import Scorer
from trfkit.asr._transcripts import tidy

_LATTICE_SCALES = (1.0, 0.25)
_TUNED_SCALES = (1.0, 0.5)
_TRIED_SCALES = np.geomspace(1e-2, 1e2, 41)  # In units of the usual gap between two scores.
_CONTEXT_WORDS = 2  # On each side of a word, when a language model judges it.
_FARTHER_WORDS = (-5, -4, -3, 3, 4, 5)
_FLOOR = 1e-4  # Added to a probability before its logarithm is taken.
_COUNT_ARRAYS = ("reference_text", "reference_offsets", "reference_counts")


class Observed(NamedTuple):
    sausages: Sausages
    facts: np.ndarray  # [utterances, any]
    word_facts: np.ndarray | None = None  # [the first pass's words, any]


@dataclass(frozen=True)
class ListViews:
    """Hypotheses weighted by the tuned total, by the decoder's part of it, and all alike."""

    rescorer: Rescorer
    scales: Sequence[float]

    @classmethod
    def fit(cls, rescorer: Rescorer, scored: NBestLists, errors: np.ndarray) -> "ListViews":
        is_best = gaps(-errors, scored.offsets) == 0
        totals = _totals(rescorer, scored)
        return cls(rescorer, [_best_scale(total, is_best, scored.offsets) for total in totals])

    def __call__(self, lists: NBestLists, callback: Callback | None) -> Observed:
        totals = _totals(self.rescorer, self.rescorer.add_scores(lists, callback=callback))
        total, decoder = (scale * it for scale, it in zip(self.scales, totals, strict=True))
        first = lists.offsets[:-1]
        lengths = np.array([lists.texts[row].count(" ") + 2 for row in first.tolist()])
        facts = [
            *(decoder[first], decoder[first] / lengths, total[first] / lengths),
            # When the last hypothesis is close to the first, many more lie just beyond the list.
            decoder[first] - np.minimum.reduceat(decoder, first),
            softmax(total, lists.offsets)[first],
        ]
        sausages = from_lists(lists, [total, decoder, np.zeros(len(total))])
        return Observed(sausages, np.column_stack(facts))


@dataclass(frozen=True)
class LatticeViews:
    """Paths weighted by the tuned total, sharply and flatly, and then by the lattice's own scores.

    Without a rescorer there are only the lattice's own.
    """

    rescorer: Rescorer | None
    scales: Mapping[str, float]  # Those that all the training lattices had, which others are given.

    def rescaled(self, lattices: Sequence[Lattice]) -> list[Lattice]:
        return [each._rescaled(*map(self.scales.get, (ACOUSTIC, LANGUAGE))) for each in lattices]

    def __call__(self, lattices: Sequence[Lattice], _: Callback | None) -> Observed:
        lattices = self.rescaled(lattices)
        search, facts = self.rescorer and self.rescorer._search(lattices), []

        def views(lattice: Lattice) -> np.ndarray:
            tuned = search.posteriors(lattice, _TUNED_SCALES) if search else []
            own = [lattice.posteriors(scale=scale) for scale in _LATTICE_SCALES]
            return np.column_stack([*tuned, *own])

        for lattice in lattices:
            best, words = lattice._first_links(), lattice._links.words
            length = 1 + np.count_nonzero(words[best])
            total = max(lattice._scores[best].sum(), IMPOSSIBLE)
            facts.append([total / length, len(words) / length])
        word_facts = np.concatenate(list(map(_word_facts, lattices))) if search else None
        return Observed(from_lattices(lattices, map(views, lattices)), np.array(facts), word_facts)


@dataclass(frozen=True)
class WordCounts:
    """How often the training references hold each word. One they lack is often misspelt."""

    words: Lexicon  # With case folded.
    counts: np.ndarray

    @classmethod
    def fit(cls, references: Mapping[str, str]) -> "WordCounts":
        counts = _count(" ".join(references.values()))
        return cls(Lexicon(counts), np.array(list(counts.values()), np.int64))

    def of_entries(self, sausages: Sausages, own: Mapping[str, str] | None) -> np.ndarray:
        """The count of each entry's word.

        In training, `own` gives the references. An utterance's own is left out of its counts, or
        every right word would look familiar.
        """
        spelling = [word.casefold() for word in sausages._vocabulary]
        known = np.append(self.counts, 0)[[self.words.find(word) for word in spelling]]
        counts = known[sausages._words]
        if own is not None:
            for utterance, part in sausages._parts():
                said = _count(own[utterance])
                entries = slice(*sausages._offsets[[part.start, part.stop]])
                words = sausages._words[entries].tolist()
                counts[entries] -= np.array([said[spelling[word]] for word in words], np.int64)
        return counts

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_COUNT_ARRAYS, (*self.words.to_arrays(), self.counts), strict=True))

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> "WordCounts":
        text, offsets, counts = (arrays[name] for name in _COUNT_ARRAYS)
        words = Lexicon.from_arrays(text, offsets)
        if counts.shape != (len(words),) or not np.all(counts > 0):
            raise ValueError("the words and their counts do not fit together")
        return cls(words, counts)


def _count(text: str) -> Counter[str]:
    return Counter(split_tokens(text.casefold()))


def gather(
    observed: Observed, counts: np.ndarray, scorers: Sequence[Scorer], callback: Callback | None
) -> Evidence:
    """What the CRF sees of the sausages. `counts` has a frequency for each entry."""
    sausages, facts, word_facts = observed
    table = state_entries(sausages)
    rivals = table[:, RIVAL:][table[:, RIVAL:] >= 0]
    homes, first = sausages._bin_of[rivals], sausages._first_pass
    line = _FirstPass(sausages)
    words, rival_words = sausages._spell(first), sausages._spell(rivals)
    log_p = np.log(sausages._posteriors + _FLOOR)
    own = list(_bin_numbers(sausages, line))
    theirs = [*log_p[rivals].T, *(log_p[rivals] - log_p[first[homes]]).T, sausages._ranks[rivals]]
    theirs.append(np.array([len(word) for word in rival_words]))
    theirs.append(np.array([*map(normalized_similarity, (words[x] for x in homes), rival_words)]))
    own += list(_utterance_numbers(sausages, line, facts))
    for column in () if word_facts is None else word_facts.T:
        (by_bin := np.full(len(first), np.nan))[line.places] = column
        own += [by_bin, line.beside(by_bin, -1), line.beside(by_bin, 1)]
    familiar = np.log1p(counts)
    own += [familiar[first], counts[first] == 0]
    own += [line.beside(familiar[first], step) for step in (-1, 1)]
    theirs += [familiar[rivals], counts[rivals] == 0]
    places = np.append(np.arange(len(first)), homes)
    for scorer in scorers:
        for column in _judge(scorer, line, places, words + rival_words, callback):
            mine, rival = column[: len(first)], column[len(first) :]
            own += [mine, line.beside(mine, -1), line.beside(mine, 1)]
            theirs += [rival, rival - mine[homes]]
    left, right = line.word_beside(-1), line.word_beside(1)
    return Evidence(
        sausages._starts,
        table,
        np.array(own, np.float32).T,
        [
            [f"w {word}" for word in words],
            [f"l {word}" for word in left],
            [f"r {word}" for word in right],
            [f"lw {a} {b}" for a, b in zip(left, words, strict=True)],
            [f"wr {a} {b}" for a, b in zip(words, right, strict=True)],
            [f"end {word[-3:]}" for word in words],
        ],
        np.array(theirs, np.float32).T,
        [
            [f"w {word}" for word in rival_words],
            [f"for {words[home]} {word}" for home, word in zip(homes, rival_words, strict=True)],
        ],
    )


class _FirstPass:
    """The first pass's words, as the context of every bin."""

    def __init__(self, sausages: Sausages) -> None:
        self.starts = sausages._starts
        self.has_word = sausages._first_pass != sausages._offsets[:-1]
        self.places = np.flatnonzero(self.has_word)
        self.words = sausages._spell(sausages._first_pass[self.places])
        # For each bin, ranges of `words`: its utterance's, and its own (one word or none).
        bounds = np.searchsorted(self.places, self.starts)
        self.low, self.high = spread(bounds[:-1], self.starts), spread(bounds[1:], self.starts)
        self.after = np.cumsum(self.has_word)
        self.before = self.after - self.has_word

    def beside(self, values: np.ndarray, step: int) -> np.ndarray:
        """Each bin's `step`-th word's value, or 0 past the utterance's edge."""
        return np.append(values[self.places], 0)[self._index(step)]

    def word_beside(self, step: int) -> list[str]:
        words = [*self.words, ""]
        return [words[at] for at in self._index(step).tolist()]

    def contexts(self) -> list[tuple[str, str]]:
        """The words just before and just after each bin."""
        low = np.maximum(self.before - _CONTEXT_WORDS, self.low).tolist()
        high = np.minimum(self.after + _CONTEXT_WORDS, self.high).tolist()
        ranges = zip(low, self.before.tolist(), self.after.tolist(), high, strict=True)
        return [(" ".join(self.words[a:b]), " ".join(self.words[c:d])) for a, b, c, d in ranges]

    def _index(self, step: int) -> np.ndarray:
        at = self.before + step if step < 0 else self.after + step - 1
        return np.where((self.low <= at) & (at < self.high), at, -1)


def _bin_numbers(sausages: Sausages, line: _FirstPass) -> Iterator[np.ndarray]:
    p, first, empties = sausages._posteriors, sausages._first_pass, sausages._offsets[:-1]
    starts, sizes = sausages._starts, np.diff(sausages._starts)
    others = p.copy()
    others[first] = 0
    entropy = -np.add.reduceat(p * np.log(p + 1e-300), empties)
    doubt = np.log1p(np.maximum(1 - p[first], 0) / _FLOOR)  # 0 where every path agrees.
    for view in range(p.shape[1]):
        yield from (p[first, view], doubt[:, view], entropy[:, view], p[empties, view])
        yield p[first, view] - np.maximum.reduceat(others[:, view], empties)  # The margin.
        for step in (-2, -1, 1, 2):
            yield line.beside(entropy[:, view], step)
        yield spread(_utterance_sums(entropy[:, view], starts) / np.maximum(sizes, 1), starts)
    yield from (line.beside(doubt[:, 0], -1), line.beside(doubt[:, 0], 1))
    yield np.sum([line.beside(entropy[:, 0], step) for step in _FARTHER_WORDS], 0)
    whole = spread(_utterance_sums(entropy[:, 0], starts), starts)
    yield from (whole, entropy[:, 0] / (whole + 10 * _FLOOR))
    yield from (sausages._ranks[first], np.diff(sausages._offsets))
    missed = np.where(line.has_word, 0, 1 - p[first, 0])  # The chance of a word in a gap.
    yield np.where(np.arange(len(first)) > spread(starts[:-1], starts), np.roll(missed, 1), 0)
    yield np.where(np.arange(len(first)) < spread(starts[1:], starts) - 1, np.roll(missed, -1), 0)
    yield from np.log1p([line.before - line.low, line.high - line.after, line.high - line.low])
    lengths = np.array([len(word) for word in sausages._vocabulary])[sausages._words[first]]
    yield from (lengths, line.beside(lengths, -1), line.beside(lengths, 1))
    durations = 0 * lengths if sausages._spans is None else np.diff(sausages._spans[first])[:, 0]
    yield from (durations, durations / np.maximum(lengths, 1))


def _utterance_sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], np.cumsum(values)])[starts])


def _utterance_numbers(
    sausages: Sausages, line: _FirstPass, facts: np.ndarray
) -> Iterator[np.ndarray]:
    """The facts, and a second copy for bins where every path agrees.

    There the posterior says nothing, and what matters is how much the decoder's output left out.
    """
    columns = spread(facts, sausages._starts).T
    is_unanimous = sausages._posteriors[sausages._first_pass].min(1) > 1 - _FLOOR
    yield from (*columns, is_unanimous)
    for column in (*columns, np.log1p(line.high - line.low)):
        yield np.where(is_unanimous, column, np.nan)


def _judge(
    scorer: Scorer, line: _FirstPass, homes: np.ndarray, words: list[str], callback: Callback | None
) -> Iterator[np.ndarray]:
    """What a language model makes of each word in its bin, from the scores of short phrases.

    Whole phrases are all that a random field can score, so every kind of model is asked this way.
    """
    contexts = line.contexts()
    sides = [contexts[home] for home in homes.tolist()]

    def scores(phrases: list[str]) -> np.ndarray:
        distinct = list(dict.fromkeys(phrases))
        found = scorer.scores(map(tidy, distinct), callback).tolist()
        return np.array(list(map(dict(zip(distinct, found, strict=True)).get, phrases)))

    alone = scores(words) - scores([""])
    inside = scores([f"{a} {word} {b}" for (a, b), word in zip(sides, words, strict=True)])
    inside -= scores([f"{a} {b}" for a, b in contexts])[homes]
    yield from (alone, inside, inside - alone)
    if (unknown := scorer.unknown(words)) is not None:
        yield unknown


def _word_facts(lattice: Lattice) -> np.ndarray:
    """How well each word of the first pass fits the sound, and how many links lie beside it."""
    links, times, path = lattice._links, lattice._times, lattice._first_links()
    path = path[links.words[path] > 0]
    if times is None:
        times = np.zeros(lattice._node_count)
    starts, ends = times[links.starts], times[links.ends]
    acoustic, language = links.column(ACOUSTIC)[path], links.column(LANGUAGE)[path]
    seconds = np.maximum(ends - starts, 0.01)[path]
    fit, middles = acoustic / seconds, (starts + ends)[path] / 2
    beside = np.searchsorted(np.sort(starts), middles) - np.searchsorted(np.sort(ends), middles)
    usual = acoustic.sum() / max(seconds.sum(), 0.01)
    return np.column_stack([fit, fit - usual, language, np.log1p(np.maximum(beside, 0))])


def _totals(rescorer: Rescorer, scored: NBestLists) -> list[np.ndarray]:
    """Each hypothesis's weighted sum, and the decoder's part of it."""
    weights, terms = rescorer._terms(scored)
    ours = {WORD_COUNT, CHARACTER_COUNT, *(name for x in rescorer._scorers for name in x.names)}
    decoder = [weight * terms[name] for name, weight in weights.items() if name not in ours]
    return [rescorer._totals(scored), np.sum(decoder, 0)]


def _best_scale(scores: np.ndarray, is_best: np.ndarray, offsets: np.ndarray) -> float:
    """The scale at which the hypotheses with the fewest errors are likeliest."""
    below = gaps(scores, offsets)
    scales = _TRIED_SCALES / (np.median(below[below > 0]) if below.any() else 1.0)
    chances = (
        np.add.reduceat(softmax(s * scores, offsets) * is_best, offsets[:-1]) for s in scales
    )
    return float(scales[np.argmax([np.log(chance + 1e-6).sum() for chance in chances])])
