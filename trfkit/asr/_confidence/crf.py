"""A linear-chain CRF over a sausage, on the tagger's kernels.

    score(bin, state) = bin features · W[kind of state] + rival features · v

The states of a bin differ, so those that it lacks score -inf.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

import numpy as np

from trfkit._core.errors import ModelFileError
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.trellis import Trellis
from trfkit.asr._confidence.sausages import EMPTY, Sausages
from trfkit.asr._error_rates import Units, align, has_markers
from trfkit.asr._lists import spread

# States go by role, so that a transition can mean "the first pass stays right". The first pass's
# word or gap is kept, its word is dropped, the right word is absent, or a rival takes its place.
KEEP_WORD, KEEP_GAP, DROP, NONE, RIVAL = range(5)
KINDS = RIVAL + 1
STATES = 16  # One row of the chain kernels. Rivals past the twelfth count as "none of these".

_KIND_OF = np.minimum(np.arange(STATES), RIVAL)
_QUANTILES = (0.02, 0.2, 0.5, 0.8, 0.98)
_MIN_COUNT = 2
_WORD_VALUE = 0.4  # Below 1, so that the one penalty bears harder on words than on numbers.
_ARRAYS = ("knots", "means", "text", "offsets")


def state_entries(sausages: Sausages) -> np.ndarray:
    """[bins, STATES]: the entry that each state stands for, or -1. NONE stands for no entry."""
    first, empty = sausages._first_pass, sausages._offsets[:-1]
    table = np.full((len(first), STATES), -1)
    table[:, KEEP_WORD] = np.where(first != empty, first, -1)
    table[:, KEEP_GAP] = np.where(first == empty, empty, -1)
    table[:, DROP] = np.where(first != empty, empty, -1)
    rivals = np.setdiff1d(np.flatnonzero(sausages._words != EMPTY), first, assume_unique=True)
    rivals = rivals[np.lexsort((sausages._ranks[rivals], sausages._bin_of[rivals]))]
    bins = sausages._bin_of[rivals]
    bounds = np.searchsorted(bins, np.arange(len(first) + 1))
    states = RIVAL + np.arange(len(rivals)) - spread(bounds[:-1], bounds)
    table[bins[states < STATES], states[states < STATES]] = rivals[states < STATES]
    return table


def right_states(
    sausages: Sausages, table: np.ndarray, references: Mapping[str, str], units: Units
) -> np.ndarray:
    """Each bin's right state.

    The first pass's words are judged just as in evaluation. Between its right words, what was said
    is then matched with the rivals.
    """
    units = replace(units, keep_markers=has_markers(sausages._vocabulary))
    spelling = list(map(units.key, sausages._vocabulary))
    first = [spelling[word] for word in sausages._words[sausages._first_pass].tolist()]
    states = np.where(table[:, KEEP_WORD] >= 0, DROP, KEEP_GAP)

    def label_gap(bins: range, said: list[str]) -> None:
        offered = {}
        for at in bins:
            entries = table[at, RIVAL:]
            rivals = [spelling[word] for word in sausages._words[entries[entries >= 0]]]
            if hits := [(word, RIVAL + n) for n, word in enumerate(rivals) if word in said]:
                offered[at] = hits[0]
            elif first[at]:
                offered[at] = (" ", NONE)  # No word equals a space.
        places = iter(offered)
        for right, word in align(said, [word for word, _ in offered.values()]):
            if word is not None:
                at = next(places)
                if right is not None:
                    states[at] = offered[at][1] if right == word else NONE

    for utterance, part in sausages._parts():
        places = [at for at in range(part.start, part.stop) if first[at]]
        words = [first[at] for at in places]
        reference = units.pair(references[utterance], " ".join(words))[0]
        done, begin = 0, part.start
        for is_right, run in groupby(align(reference, words), lambda pair: pair[0] == pair[1]):
            pairs = list(run)
            count = sum(word is not None for _, word in pairs)
            if is_right:
                states[places[done : done + count]] = KEEP_WORD
                begin = places[done + count - 1] + 1
            else:
                end = places[done + count] if done + count < len(places) else part.stop
                label_gap(range(begin, end), [said for said, _ in pairs if said is not None])
            done += count
    return states


@dataclass(frozen=True)
class Evidence:
    """Numbers and words that describe some sausages."""

    starts: np.ndarray  # [utterances + 1], into the bins
    table: np.ndarray  # [bins, states], as `state_entries` gives it
    bin_numbers: np.ndarray  # [bins, any]
    bin_words: list[list[str]]  # [any][bins]
    rival_numbers: np.ndarray  # [rivals, any], in the order of the table
    rival_words: list[list[str]]


@dataclass(frozen=True)
class FeatureMatrix:
    """A matrix of features. Most are dense, which BLAS multiplies six times as fast as sparse."""

    dense: np.ndarray  # float32 [rows, any]
    sparse: Any  # float32 CSR [rows, words]

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The matrix product with [width, any] weights."""
        dense, sparse = np.split(weights.astype(np.float32), [self.dense.shape[1]])
        return self.dense @ dense + self.sparse @ sparse

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.dense.T @ values, self.sparse.T @ values])


@dataclass(frozen=True)
class RampEncoder:
    """A number becomes ramps between its quantiles, so that its effect may be any broken line.

    Past the training data's range the line is flat: a score never seen cannot run away. NaN
    marks a row that the number does not apply to.
    """

    knots: np.ndarray  # [numbers, ramps + 1], rising along each row
    means: np.ndarray  # [numbers · ramps]
    words: Lexicon

    @classmethod
    def fit(cls, numbers: np.ndarray, words: list[list[str]]) -> "RampEncoder":
        knots = np.array([_knots(column) for column in numbers.T], np.float32)
        counts = Counter(chain.from_iterable(words))
        lexicon = Lexicon(word for word, count in counts.items() if count >= _MIN_COUNT)
        return cls(knots, _ramps(numbers, knots).sum(0) / max(len(numbers), 1), lexicon)

    @property
    def width(self) -> int:
        return len(self.means) + 1 + len(self.words)

    def encode(self, numbers: np.ndarray, words: list[list[str]]) -> FeatureMatrix:
        from scipy.sparse import csr_array

        if numbers.shape[1] != len(self.knots):
            raise ModelFileError("the model's features are damaged; copy or train it again")
        dense = np.ones((len(numbers), len(self.means) + 1), np.float32)  # The last is a bias.
        np.subtract(_ramps(numbers, self.knots), self.means, out=dense[:, :-1])
        found = np.array([list(map(self.words.find, column)) for column in words], np.int32).T
        known = found >= 0
        offsets = np.concatenate([[0], np.cumsum(known.sum(1))])
        values = np.full(offsets[-1], _WORD_VALUE, np.float32)
        shape = len(numbers), len(self.words)
        return FeatureMatrix(dense, csr_array((values, found[known], offsets), shape))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        parts = (self.knots, self.means, *self.words.to_arrays())
        return {f"{prefix}_{name}": part for name, part in zip(_ARRAYS, parts, strict=True)}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], prefix: str) -> "RampEncoder":
        knots, means, text, offsets = (arrays[f"{prefix}_{name}"] for name in _ARRAYS)
        if knots.dtype.kind != "f" or knots.ndim != 2 or means.shape != (knots[:, 1:].size,):
            raise ValueError("the knots and their means do not fit together")
        return cls(knots, means, Lexicon.from_arrays(text, offsets))


def _knots(column: np.ndarray) -> np.ndarray:
    """Quantiles, with the commonest value counted once: most bins have a posterior of just 1."""
    if not len(column := column[~np.isnan(column)]):
        return np.zeros(len(_QUANTILES))
    values, counts = np.unique(column.round(4), return_counts=True)
    counts[counts.argmax()] = 1
    knots = np.quantile(np.repeat(values, counts), _QUANTILES)
    knots[0], knots[-1] = min(knots[0], np.median(column)), max(knots[-1], np.median(column))
    return knots


def _ramps(numbers: np.ndarray, knots: np.ndarray) -> np.ndarray:
    widths = np.diff(knots)
    ramps = numbers[:, :, None] - knots[:, :-1]
    ramps *= np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-6)
    np.fmax(ramps, 0, out=ramps)  # NaN becomes 0.
    return np.minimum(ramps, 1, out=ramps).reshape(len(numbers), widths.size)


def weight_count(bin_width: int, rival_width: int) -> int:
    return bin_width * KINDS + rival_width + STATES * STATES


@dataclass(frozen=True)
class SausageChains:
    starts: np.ndarray  # [utterances + 1]
    present: np.ndarray  # bool [bins, STATES]
    bins: FeatureMatrix
    rivals: FeatureMatrix

    @classmethod
    def of(cls, evidence: Evidence, bins: RampEncoder, rivals: RampEncoder) -> "SausageChains":
        present = evidence.table >= 0
        present[:, NONE] = True
        own = bins.encode(evidence.bin_numbers, evidence.bin_words)
        theirs = rivals.encode(evidence.rival_numbers, evidence.rival_words)
        return cls(evidence.starts, present, own, theirs)

    def scores(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[bins, STATES] for the states, and [STATES, STATES] for the transitions."""
        by_kind, by_rival, transitions = np.split(weights, [self.bins.width * KINDS, -(STATES**2)])
        scores = self.bins.times(by_kind.reshape(-1, KINDS))[:, _KIND_OF]
        scores[:, RIVAL:][self.present[:, RIVAL:]] += self.rivals.times(by_rival)
        return np.where(self.present, scores, np.float32(-np.inf)), transitions.reshape(STATES, -1)

    def marginals(self, weights: np.ndarray) -> np.ndarray:
        scores, transitions = self.scores(weights)
        return Trellis.of(scores, self.starts, transitions).posteriors(count_pairs=False).marginals


class SausageLikelihood:
    """The negative log probability of the right states, for `minimize`."""

    def __init__(self, chains: SausageChains, states: np.ndarray) -> None:
        self.chains = chains
        self.right = np.arange(len(states)), states
        follows = np.setdiff1d(self.right[0], chains.starts, assume_unique=False)
        self.pairs = np.zeros((STATES, STATES))
        np.add.at(self.pairs, (states[follows - 1], states[follows]), 1)

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        chains = self.chains
        scores, transitions = chains.scores(weights)
        log_z, excess, pairs = Trellis.of(scores, chains.starts, transitions).posteriors()
        excess[self.right] -= 1  # Expected counts less observed ones.
        by_kind = excess @ np.eye(KINDS, dtype=np.float32)[_KIND_OF]
        by_rival = excess[:, RIVAL:][chains.present[:, RIVAL:]]
        parts = chains.bins.transposed_times(by_kind), chains.rivals.transposed_times(by_rival)
        np.concatenate([*map(np.ravel, parts), (pairs - self.pairs).ravel()], out=gradient)
        observed = scores[self.right].sum(dtype=np.float64) + (self.pairs * transitions).sum()
        return float(log_z.sum() - observed)
