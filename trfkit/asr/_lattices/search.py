"""Searching lattices under new weights and language models. See src_c/lattice/expand.c."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._native.lattice import Models
from trfkit.asr._lattices.lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links
from trfkit.asr._lists import CHARACTER_COUNT, IMPOSSIBLE, WORD_COUNT, NBestLists, words_of
from trfkit.asr._scorers import Scorer, unknown_column

Paths = Sequence[Sequence[np.ndarray]]  # For each lattice, some paths as their links.


@dataclass(frozen=True)
class Search:
    """Weights are as a rescorer names them. The beam is in nats of the language models."""

    scorers: Sequence[Scorer]
    weights: Mapping[str, float]
    beam: float

    def best_paths(self, lattice: Lattice, count: int) -> list[np.ndarray]:
        expanded, originals = self.expanded(lattice)
        return [originals[path] for path in expanded._best_paths(expanded._scores, count)]

    def posteriors(self, lattice: Lattice, scales: Sequence[float]) -> list[np.ndarray]:
        """Of the lattice's own links, each summed over its copies."""
        expanded, originals = self.expanded(lattice)
        count = len(lattice._held.words)
        return [np.bincount(originals, expanded.posteriors(scale=x), count) for x in scales]

    def expanded(self, lattice: Lattice) -> tuple[Lattice, np.ndarray]:
        """With each node split by the models' states, and the link of which each is a copy."""
        links, weights = lattice._links, self._in_nats(lattice)
        own, parts = self._word_terms(links.vocabulary, weights)
        scores = links.weighted(weights) + own[links.words]
        # A link that the decoder's LM rules out stays so, as it does in a list.
        scores[lattice._scores == -np.inf] = -np.inf
        if lattice.start == lattice.end:
            raise InputError(f"the lattice of {lattice.utterance} ends where it starts")
        arcs = lattice._graph.expand(links.words, scores, Models(parts), self.beam, 4 * MAX_LINKS)
        if arcs is None:
            raise InputError(f"the lattice of {lattice.utterance} grows too large; lower --beam")
        times = None
        if (old := lattice._times) is not None:
            times = np.zeros(max(arcs["start"].max(), arcs["end"].max()) + 1)
            for side, nodes in ("start", links.starts), ("end", links.ends):
                times[arcs[side]] = old[nodes[arcs["link"]]]
        scale, originals = weights.get(ACOUSTIC, 0.0), arcs["link"]
        acoustic = np.maximum(links.columns.get(ACOUSTIC, 0 * links.words)[originals], IMPOSSIBLE)
        columns = {ACOUSTIC: acoustic, LANGUAGE: arcs["score"] - scale * acoustic}
        ends = arcs["start"].copy(), arcs["end"].copy()
        new = Links(
            *ends,
            links.words[originals],
            links.vocabulary,
            columns,
            {ACOUSTIC: scale, LANGUAGE: 1.0},
        )
        return Lattice._of(lattice.utterance, new, 0, 1, times), originals

    def rescored(self, lattice: Lattice) -> Lattice:
        """The expanded lattice, less the links that pruning left with no way on."""
        expanded = self.expanded(lattice)[0]
        links, times = expanded._held, expanded._times
        kept = expanded._graph.through(expanded._scores, True)[0] > -np.inf
        columns = {name: column[kept] for name, column in links.columns.items()}
        links = Links(
            links.starts[kept],
            links.ends[kept],
            links.words[kept],
            links.vocabulary,
            columns,
            links.scales,
        )
        return Lattice._of(
            lattice.utterance, links, 0, 1, None if times is None else times.tolist()
        )

    @cached_property
    def _steppers(self) -> dict[str, tuple[Any, bool, float]]:
        found = {scorer.name: scorer.stepper() for scorer in self.scorers}
        return {name: stepper for name, stepper in found.items() if stepper}

    def _in_nats(self, lattice: Lattice) -> dict[str, float]:
        """Scaled so that the language models' sum to 1, or else as the lattice's own are."""
        weights = dict(self.weights)
        for scorer in self.scorers:
            if scorer.name not in self._steppers:  # The decoder's LM stands in for it.
                weights[LANGUAGE] = weights.get(LANGUAGE, 0) + weights.pop(scorer.name, 0)
        unit = sum(weights.get(name, 0) for name in (LANGUAGE, *self._steppers))
        if unit <= 0:
            unit = abs(weights.get(ACOUSTIC, 0)) / (lattice._links.scales.get(ACOUSTIC) or 1) or 1
        return {name: weight / unit for name, weight in weights.items()}

    def _word_terms(
        self, words: list[str], weights: Mapping[str, float]
    ) -> tuple[np.ndarray, list[Any]]:
        """What each word scores wherever it stands, and the parts of `Models`."""
        sizes = np.array([len(word) + 1 for word in words])  # With a space.
        own, parts = weights.get(WORD_COUNT, 0) + weights.get(CHARACTER_COUNT, 0) * sizes, []
        for scorer in self.scorers:
            rewritten = scorer.rewrite(words)
            if scorer.name not in self._steppers:
                if (weight := weights.get(unknown_column(scorer.name))) and (
                    unknown := scorer.unknown(words)
                ) is not None:
                    own = own + weight * unknown
                continue
            stepper, has_states, per_word = self._steppers[scorer.name]
            corpus, weight = scorer.model._vocabulary.encode(rewritten), weights.get(scorer.name, 0)
            unknown = np.append(0, np.cumsum(corpus.words == scorer.model._vocabulary.unknown))
            own = own + weights.get(unknown_column(scorer.name), 0) * np.diff(
                unknown[corpus.offsets]
            )
            own = own + weight * per_word * corpus.lengths
            if weight:
                parts.append((stepper, has_states, weight, corpus.words, corpus.offsets))
        own = np.array(own, float)
        own[0] = 0
        return own, parts


def own_weights(lattices: Sequence[Lattice]) -> dict[str, float]:
    """Those of the lattices' scores, for every column that any of them has."""
    weights = {name: 0.0 for lattice in lattices for name in lattice._held.columns}
    first = lattices[0]._links
    known = {name: scale for name, scale in first.scales.items() if name in weights}
    return weights | known | {WORD_COUNT: first.penalty}


def lists_of(lattices: Sequence[Lattice], paths: Paths) -> NBestLists:
    """Each lattice's first pass and then its paths, with the sums of their links' columns."""
    weights, texts, times = own_weights(lattices), {}, []
    columns: dict[str, list[np.ndarray]] = {name: [] for name in weights if name != WORD_COUNT}
    for lattice, given in zip(lattices, paths, strict=True):
        links, seconds = lattice._links, lattice._times
        own = list({path.tobytes(): path for path in [lattice._first_links(), *given]}.values())
        texts[lattice.utterance], joined = lattice._spell(own), np.concatenate(own)
        owners = np.repeat(np.arange(len(own)), list(map(len, own)))
        for name, sums in columns.items():
            values = links.columns.get(name, 0 * links.words)[joined]
            sums.append(np.maximum(np.bincount(owners, values, len(own)), IMPOSSIBLE))
        if seconds is not None:
            spans = np.column_stack([seconds[links.starts], seconds[links.ends]])
            times += [spans[path[links.words[path] > 0]] for path in own]
    lists = NBestLists(texts, {name: np.concatenate(sums) for name, sums in columns.items()})
    lists._origin, lists._own_weights = "paths of the lattices", weights
    lists._times = times if len(times) == len(lists.texts) else None
    return lists


def closest_paths(
    lattices: Sequence[Lattice], references: Mapping[str, str], normalise: Any
) -> Paths:
    """For each, the path with the fewest word errors."""
    said = (words_of(normalise(references[each.utterance])) for each in lattices)
    return [
        [each._closest(words, each._scores, normalise)]
        for each, words in zip(lattices, said, strict=True)
    ]
