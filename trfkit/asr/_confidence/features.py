"""What the CRF sees of each slice, and of each rival to the first pass's word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance.Levenshtein import normalized_similarity

from trfkit._core.progress import Callback
from trfkit.asr._confidence.sausages import Sausages
from trfkit.asr._confidence.states import RIVAL
from trfkit.asr._lists import spread, tidy
from trfkit.asr._scorers import Scorer

_CONTEXT_WORDS = 2  # On each side of a word, when a language model judges it.
_FARTHER_WORDS = (-5, -4, -3, 3, 4, 5)
_FLOOR = 1e-4  # Added to a probability before its logarithm is taken.


@dataclass(frozen=True)
class Evidence:
    """Numbers and words that describe some sausages."""

    starts: np.ndarray  # [utterances + 1], into the slices
    table: np.ndarray  # [slices, states], as `state_entries` gives it
    slice_numbers: np.ndarray  # [slices, any]
    slice_words: list[list[str]]  # [any][slices]
    rival_numbers: np.ndarray  # [rivals, any], in the order of the table
    rival_words: list[list[str]]


def gather(
    sausages: Sausages,
    table: np.ndarray,
    facts: np.ndarray,
    word_facts: np.ndarray | None,
    counts: np.ndarray,
    scorers: Sequence[Scorer],
    callback: Callback | None,
) -> Evidence:
    """The facts are those of `views.Observed`, and `counts` has a frequency for each entry."""
    rivals = table[:, RIVAL:][table[:, RIVAL:] >= 0]
    homes, first = sausages._slice_of[rivals], sausages._first_pass
    line = _FirstPass(sausages)
    words, rival_words = sausages._spell(first), sausages._spell(rivals)
    log_p = np.log(sausages._posteriors + _FLOOR)
    own = list(_slice_numbers(sausages, line))
    theirs = [*log_p[rivals].T, *(log_p[rivals] - log_p[first[homes]]).T, sausages._ranks[rivals]]
    theirs += list(_spelling_numbers([words[home] for home in homes], rival_words))
    own += list(_utterance_numbers(sausages, line, facts))
    for column in () if word_facts is None else word_facts.T:
        (by_slice := np.full(len(first), np.nan))[line.places] = column
        own += [by_slice, line.beside(by_slice, -1), line.beside(by_slice, 1)]
    familiar = np.log1p(counts)
    own += [familiar[first], counts[first] == 0]
    own += [line.beside(familiar[first], step) for step in (-1, 1)]
    theirs += [familiar[rivals], counts[rivals] == 0]
    for scorer in scorers:
        judged = _judge(
            scorer, line, np.append(np.arange(len(first)), homes), words + rival_words, callback
        )
        for column in judged:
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
    """The first pass's words, as the context of every slice."""

    def __init__(self, sausages: Sausages) -> None:
        self.starts = sausages._starts
        self.has_word = sausages._first_pass != sausages._offsets[:-1]
        self.places = np.flatnonzero(self.has_word)
        self.words = sausages._spell(sausages._first_pass[self.places])
        # For each slice, ranges of `words`: its utterance's, and its own (one word or none).
        bounds = np.searchsorted(self.places, self.starts)
        self.low, self.high = spread(bounds[:-1], self.starts), spread(bounds[1:], self.starts)
        self.after = np.cumsum(self.has_word)
        self.before = self.after - self.has_word

    def beside(self, values: np.ndarray, step: int) -> np.ndarray:
        """Each slice's `step`-th word's value, or 0 past the utterance's edge."""
        return np.append(values[self.places], 0)[self._index(step)]

    def word_beside(self, step: int) -> list[str]:
        words = [*self.words, ""]
        return [words[at] for at in self._index(step).tolist()]

    def contexts(self) -> list[tuple[str, str]]:
        """The words just before and just after each slice."""
        low = np.maximum(self.before - _CONTEXT_WORDS, self.low).tolist()
        high = np.minimum(self.after + _CONTEXT_WORDS, self.high).tolist()
        ranges = zip(low, self.before.tolist(), self.after.tolist(), high, strict=True)
        return [(" ".join(self.words[a:b]), " ".join(self.words[c:d])) for a, b, c, d in ranges]

    def _index(self, step: int) -> np.ndarray:
        at = self.before + step if step < 0 else self.after + step - 1
        return np.where((self.low <= at) & (at < self.high), at, -1)


def _slice_numbers(sausages: Sausages, line: _FirstPass) -> Iterator[np.ndarray]:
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
    gaps = np.where(line.has_word, 0, 1 - p[first, 0])  # The chance of a word in a gap.
    yield np.where(np.arange(len(first)) > spread(starts[:-1], starts), np.roll(gaps, 1), 0)
    yield np.where(np.arange(len(first)) < spread(starts[1:], starts) - 1, np.roll(gaps, -1), 0)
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
    """The facts, and a second copy for slices where every path agrees.

    There the posterior says nothing, and what matters is how much the decoder's output left out.
    """
    columns = spread(facts, sausages._starts).T
    is_unanimous = sausages._posteriors[sausages._first_pass].min(1) > 1 - _FLOOR
    yield from (*columns, is_unanimous)
    for column in (*columns, np.log1p(line.high - line.low)):
        yield np.where(is_unanimous, column, np.nan)


def _spelling_numbers(words: list[str], rivals: list[str]) -> Iterator[np.ndarray]:
    yield np.array([len(word) for word in rivals])
    yield np.array(list(map(normalized_similarity, words, rivals)))


def _judge(
    scorer: Scorer, line: _FirstPass, homes: np.ndarray, words: list[str], callback: Callback | None
) -> Iterator[np.ndarray]:
    """What a language model makes of each word in its slice, from the scores of short phrases.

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
