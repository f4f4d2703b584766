"""Searching lattices under new weights and language models. See src_c/lattice/expand.c."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._native.lattice import Models
from trfkit.asr._hotwords import HOTWORDS, HotWords
from trfkit.asr._lattice import ACOUSTIC, LANGUAGE, MAX_LINKS, Lattice, Links
from trfkit.asr._lists import CHARACTER_COUNT, WORD_COUNT
from trfkit.asr._scorers import Scorer, unknown_column

# That go on from one node, so that a lattice grows by a bounded factor whatever the models.
MAX_STATES = 64


class Search:
    """A beam search of lattices under a rescorer's `weights`. The beam is in nats."""

    def __init__(
        self,
        scorers: Sequence[Scorer],
        hotwords: HotWords | None,
        weights: Callable[[Lattice], dict[str, float]],
        beam: float,
    ) -> None:
        self.scorers, self.hotwords, self.weights, self.beam = scorers, hotwords, weights, beam
        self.steppers = {each.name: found for each in scorers if (found := each.stepper())}

    def best_paths(self, lattice: Lattice, count: int) -> list[np.ndarray]:
        expanded, originals = self.expanded(lattice)
        return [originals[path] for path in expanded._best_paths(expanded._scores, count)]

    def posteriors(self, lattice: Lattice, scales: Sequence[float]) -> list[np.ndarray]:
        """At each scale, the posteriors of the lattice's links, summed over their copies."""
        expanded, originals = self.expanded(lattice)
        count = len(lattice._links.words)
        return [np.bincount(originals, expanded.posteriors(scale=x), count) for x in scales]

    def expanded(self, lattice: Lattice) -> tuple[Lattice, np.ndarray]:
        """The lattice with its nodes split by the models' states, and each new link's original."""
        links, weights = lattice._links, self._in_nats(lattice)
        own, parts = self._word_terms(links.vocabulary, weights)
        scores = links.weighted(weights) + own[links.words]
        # A link that the decoder's LM rules out stays so, as it does in a list.
        scores[lattice._scores == -np.inf] = -np.inf
        if lattice.start == lattice.end:
            raise InputError(f"the lattice of {lattice.utterance} ends where it starts")
        states = MAX_STATES if self.beam < np.inf else 4 * MAX_LINKS
        hot, words = self.hotwords, links.vocabulary
        models = Models(
            parts, hot.stepper(lattice.utterance, words, weights[HOTWORDS]) if hot else None
        )
        arcs = lattice._graph.expand(links.words, scores, models, self.beam, states, 4 * MAX_LINKS)
        if arcs is None:
            raise InputError(f"the lattice of {lattice.utterance} grows too large; lower `beam=`")
        times = None
        if (old := lattice._times) is not None:
            times = np.zeros(max(arcs["start"].max(), arcs["end"].max()) + 1)
            for side, nodes in ("start", links.starts), ("end", links.ends):
                times[arcs[side]] = old[nodes[arcs["link"]]]
        scale, originals = weights.get(ACOUSTIC, 0.0), arcs["link"]
        acoustic = links.column(ACOUSTIC)[originals]
        columns = {ACOUSTIC: acoustic, LANGUAGE: arcs["score"] - scale * acoustic}
        ends, scales = (arcs["start"].copy(), arcs["end"].copy()), {ACOUSTIC: scale, LANGUAGE: 1.0}
        new = Links(*ends, links.words[originals], links.vocabulary, columns, scales)
        return Lattice._of(lattice.utterance, new, 0, 1, times), originals

    def rescored(self, lattice: Lattice) -> Lattice:
        """The expanded lattice, less the links that pruning left with no way on."""
        expanded = self.expanded(lattice)[0]
        links, times = expanded._links, expanded._times
        kept = expanded._graph.through(expanded._scores, True)[0] > -np.inf
        columns = {name: column[kept] for name, column in links.columns.items()}
        ends = links.starts[kept], links.ends[kept]
        new = Links(*ends, links.words[kept], links.vocabulary, columns, links.scales)
        return Lattice._of(lattice.utterance, new, 0, 1, None if times is None else times.tolist())

    def _in_nats(self, lattice: Lattice) -> dict[str, float]:
        """The weights, scaled so that the language models' sum to 1, or else as its own are."""
        weights = self.weights(lattice)
        for scorer in self.scorers:
            if scorer.name not in self.steppers:  # The decoder's LM stands in for it.
                weights[LANGUAGE] = weights.get(LANGUAGE, 0) + weights.pop(scorer.name, 0)
        unit = sum(weights.get(name, 0) for name in (LANGUAGE, *self.steppers))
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
            unknown, weight = unknown_column(scorer.name), weights.get(scorer.name, 0)
            if scorer.name not in self.steppers:
                counts = scorer.unknown(words)
                own = own if counts is None else own + weights[unknown] * counts
                continue
            stepper, has_states, per_word = self.steppers[scorer.name]
            corpus = (encoded := scorer.encode_words(words)).corpus
            own = own + weight * (per_word * corpus.lengths + encoded.spelling)
            own = own + weights[unknown] * corpus.count(scorer.model._vocabulary.unknown)
            if weight:
                parts.append((stepper, has_states, weight, corpus.words, corpus.offsets))
        own = np.array(own, float)
        own[0] = 0
        return own, parts
