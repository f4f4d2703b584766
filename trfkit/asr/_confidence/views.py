"""Several posteriors for the same sausages, since no one weighting of paths tells the whole."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trfkit._core.progress import Callback
from trfkit.asr._confidence.build import from_lattices, from_lists
from trfkit.asr._confidence.sausages import Sausages
from trfkit.asr._error_rates import hypothesis_errors
from trfkit.asr._lattices.lattice import ACOUSTIC, LANGUAGE, Lattice
from trfkit.asr._lists import CHARACTER_COUNT, IMPOSSIBLE, WORD_COUNT, NBestLists, softmax, spread
from trfkit.asr._rescorer import Rescorer
from trfkit.asr._scorers import unknown_column

_LATTICE_SCALES = (1.0, 0.25)
_TUNED_SCALES = (1.0, 0.5)
_TRIED_SCALES = np.geomspace(1e-2, 1e2, 41)  # In units of the usual gap between two scores.

logger = logging.getLogger(__name__)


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
    def fit(
        cls, rescorer: Rescorer, scored: NBestLists, references: Mapping[str, str]
    ) -> "ListViews":
        rescorer.fit(scored, references)
        errors = hypothesis_errors(scored, references, "word", rescorer.fold_case)
        is_best = errors == spread(np.minimum.reduceat(errors, scored.offsets[:-1]), scored.offsets)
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

    Models of 0.1.0 have no rescorer, and only the lattice's own.
    """

    rescorer: Rescorer | None
    scales: Mapping[str, float]  # Those of the first training lattice.

    def __call__(self, lattices: Sequence[Lattice], _: Callback | None) -> Observed:
        if self.scales and (own := dict(lattices[0]._held.scales)) != self.scales:
            logger.warning(
                f"these lattices have the scales {own}, and the model learnt from {self.scales}; "
                "give --acoustic-scale and --lm-scale as in training"
            )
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


def _word_facts(lattice: Lattice) -> np.ndarray:
    """How well each word of the first pass fits the sound, and how many links lie beside it."""
    links, times, path = lattice._links, lattice._times, lattice._first_links()
    path = path[links.words[path] > 0]
    if times is None:
        times = np.zeros(lattice._node_count)
    starts, ends = times[links.starts], times[links.ends]
    acoustic, language = (
        np.maximum(links.columns.get(name, 0 * starts)[path], IMPOSSIBLE)
        for name in (ACOUSTIC, LANGUAGE)
    )
    seconds = np.maximum(ends - starts, 0.01)[path]
    fit, middles = acoustic / seconds, (starts + ends)[path] / 2
    beside = np.searchsorted(np.sort(starts), middles) - np.searchsorted(np.sort(ends), middles)
    usual = acoustic.sum() / max(seconds.sum(), 0.01)
    return np.column_stack([fit, fit - usual, language, np.log1p(np.maximum(beside, 0))])


def _totals(rescorer: Rescorer, scored: NBestLists) -> list[np.ndarray]:
    weights, terms = rescorer._terms(scored)
    ours = {WORD_COUNT, CHARACTER_COUNT, *rescorer.models, *map(unknown_column, rescorer.models)}
    decoder = [weight * terms[name] for name, weight in weights.items() if name not in ours]
    return [rescorer._totals(scored), np.sum(decoder, 0)]


def _best_scale(scores: np.ndarray, is_best: np.ndarray, offsets: np.ndarray) -> float:
    """The scale at which the hypotheses with the fewest errors are likeliest."""
    gaps = spread(np.maximum.reduceat(scores, offsets[:-1]), offsets) - scores
    scales = _TRIED_SCALES / (np.median(gaps[gaps > 0]) if gaps.any() else 1.0)
    chances = (
        np.add.reduceat(softmax(s * scores, offsets) * is_best, offsets[:-1]) for s in scales
    )
    return float(scales[np.argmax([np.log(chance + 1e-6).sum() for chance in chances])])
