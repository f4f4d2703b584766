"""Joint SA's Markov chains, on threads or on a cluster. See src_c/trf/sampling/chains.h."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trfkit import _cluster, _parallel
from trfkit._lm.trf import settings
from trfkit._lm.trf.field import Field
from trfkit._lm.trf.sampling.conditionals import conditional_index
from trfkit._native import trf as native


class Request(NamedTuple):
    chain: np.ndarray  # The sentence to start from, between end symbols.
    log_prior: np.ndarray  # Of each length.
    samples: int
    seed: int


class Walk(NamedTuple):
    chain: np.ndarray  # Where it stopped.
    lengths: np.ndarray  # Of the samples.
    features: np.ndarray  # Every occurrence of one in them,
    owners: np.ndarray  # and the sample that it is in.
    tally: np.ndarray  # Each move's acceptances and tries.


@dataclass(frozen=True, eq=False)
class _Walker(_cluster.Portable):
    field: Field
    movable: np.ndarray
    moves: tuple[float, ...]

    @cached_property
    def conditionals(self) -> native.Conditionals | None:
        if not any(self.moves[:-1]):
            return None
        return conditional_index(self.field.tree, self.movable | (self.field.weights != 0))

    def walk(self, request: Request) -> Walk:
        field, chain = self.field, request.chain.copy()
        samples, tally = field.native.walk(
            self.conditionals, chain, request.log_prior, self.moves, *request[2:]
        )
        corpus = field.layout.corpus(np.append(np.int32(field.layout.end), samples))
        return Walk(chain, corpus.lengths, *field.features(corpus), tally)

    def walk_with(self, job: tuple[np.ndarray, Request]) -> Walk:
        """A task brings every weight that can move, so any copy of the field can do it."""
        self.field.weights[self.movable], request = job
        return self.walk(request)


class Chains:
    """Samples a field whose `movable` weights change between walks."""

    def __init__(
        self, field: Field, movable: np.ndarray, moves: tuple[float, ...], threads: int
    ) -> None:
        if field.proposal is not None and len(field.tree) > settings.MOST_INDEXED_FEATURES:
            moves = (0, 0, 0, moves[-1])  # The index would outweigh the field; regrowth needs none.
        self._walker, self._threads = _Walker(field, movable, moves), threads
        cluster = _cluster.current()
        self._copies = None if cluster is None else cluster.share(self._walker)
        if cluster is None:
            self._walker.conditionals  # noqa: B018 (Made once, before the threads all want it.)

    def walk(self, requests: Sequence[Request]) -> list[Walk]:
        walker = self._walker
        if self._copies is None:
            return list(_parallel.stream(walker.walk, requests, self._threads))
        weights = walker.field.weights[walker.movable]
        return list(self._copies.map(_Walker.walk_with, ((weights, each) for each in requests)))
