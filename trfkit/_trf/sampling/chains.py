"""Joint SA's Markov chains, on threads or on a cluster. See src_c/trf/sampling/chains.h."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trfkit._data.cluster import Portable, Replicated
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.sampling.conditionals import conditional_index
from trfkit._trf.sampling.pieces import piece_model
from trfkit._trf.seeds import Seeds
from trfkit._trf.settings import Moves


class Walk(NamedTuple):
    samples: np.ndarray  # [rounds, chains, longest + 2], each a sentence between end symbols.
    tally: np.ndarray  # Each move's acceptances, and its tries.


class _Request(NamedTuple):
    sentences: np.ndarray
    first: int  # The number of the first of these chains.
    log_prior: np.ndarray
    rounds: int
    seeds: Seeds


@dataclass(frozen=True, eq=False)
class _Walker(Portable):
    field: Field
    movable: np.ndarray
    moves: Moves
    text: Corpus | None

    @cached_property
    def _tables(self) -> tuple[native.Conditionals | None, native.Pieces | None]:
        field, moves = self.field, self.moves
        listed = self.movable | (field.weights != 0)
        return (
            conditional_index(field.tree, listed) if moves.need_index else None,
            None if self.text is None else piece_model(field.layout, self.text),
        )

    def walk(self, request: _Request, threads: int) -> Walk:
        samples, tally = [request.sentences], np.zeros((2, len(self.moves)), np.int64)
        for seed in request.seeds.take(request.rounds):
            moved = samples[-1].copy()
            tally += self.field.native.move(
                *self._tables,
                moved,
                request.log_prior,
                self.moves,
                settings.SPLICE_PATHS,
                settings.SPLICE_SPAN,
                seed,
                request.first,
                threads,
            )
            if self.field.has_sentence_terms:
                self._refuse_some(samples[-1], moved, request.first, seed)
            samples.append(moved)
        return Walk(np.stack(samples[1:]), tally)

    def _refuse_some(self, old: np.ndarray, new: np.ndarray, first: int, seed: int) -> None:
        """The moves know nothing of sentence potentials. They are reversible, so they can be the
        proposal of a Metropolis-Hastings step in whose ratio only those potentials remain.
        """
        both = self.field.layout.sentences(np.concatenate([old, new]))
        before, after = self.field.sentence_terms(both).reshape(2, -1)
        refused = (
            before - after > np.random.default_rng(seed).exponential(size=first + len(old))[first:]
        )
        new[refused] = old[refused]

    def changing(self) -> list[tuple[np.ndarray, Any]]:
        """The arrays that training changes between walks, each with an index into it."""
        moving = (x for each in self.field.sentence_potentials for x in each.moving().values())
        return [(self.field.weights, self.movable), *((array, ...) for array in moving)]


class Chains:
    """Samples a field whose `movable` weights and sentence potentials change between walks.

    Splices draw on `text`. The samples do not depend on the number of threads or workers.
    """

    def __init__(
        self, field: Field, movable: np.ndarray, moves: Moves, text: Corpus, threads: int
    ) -> None:
        if field.proposal is not None and len(field.tree) > settings.MAX_INDEXED_FEATURES:
            moves = Moves(regrowth=1)
        self.moves = moves
        walker = _Walker(field, movable, moves, text if moves.splice else None)
        self._walker = Replicated(walker, _Walker.changing, threads)

    def walk(self, sentences: np.ndarray, log_prior: np.ndarray, rounds: int, seeds: Seeds) -> Walk:
        """From these sentences, toward p(l, x) ∝ exp(log_prior[l]) · the field's weight."""

        def walk(walker: _Walker, part: slice, threads: int) -> Walk:
            request = _Request(sentences[part], part.start, log_prior, rounds, seeds)
            return walker.walk(request, threads)

        samples, tallies = zip(*self._walker.divide(walk, len(sentences)), strict=True)
        return Walk(np.concatenate(samples, axis=1), np.sum(tallies, axis=0))
