"""What a lattice says besides its best path: rival paths, and how sure the model is."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trfkit._errors import InputError
from trfkit._metrics.spans import Scheme, Spans
from trfkit._tagging.batches import Batch
from trfkit._tagging.chain import NO_PATH, Chain, best_paths
from trfkit._tagging.graph import FIRST, LAST, log_graph
from trfkit._tagging.labels import Label, LabelCoder
from trfkit._tagging.lattice import Lattice, pad

MAX_NBEST = 10_000


class Span(NamedTuple):
    """The tokens from `start` up to `end`, and the probability of just that extent and type."""

    start: int
    end: int
    type: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A sequence's best labels, with the probability of the whole, of each and of each span."""

    labels: list[Label]
    probability: float
    log_probability: float
    token_probabilities: list[float]
    spans: list[Span]


@dataclass(frozen=True)
class Decoder:
    """A model, conditioned on a graph of transitions and on the labels that `pins` has coded."""

    chain: Chain
    graph: np.ndarray | None = None
    pins: LabelCoder | None = None

    def viterbi(self, batch: Batch) -> np.ndarray:
        return best_paths(self._lattices(batch))

    def labels(self, batch: Batch) -> list[list[Label]]:
        names = self._names(self.viterbi(batch))
        return [names[a:b] for a, b in _bounds(batch.starts)]

    def marginals(self, batch: Batch) -> list[np.ndarray]:
        result = []
        for lattice in self._lattices(batch):
            marginals = _posteriors(lattice)[1]
            result += [marginals[a:b] for a, b in _bounds(lattice.starts)]
        return result

    def nbest(self, batch: Batch, count: int) -> list[list[tuple[list[Label], float]]]:
        result = []
        for lattice in self._lattices(batch):
            log_z = _posteriors(lattice)[0]
            for paths, first, own in zip(lattice.nbest(count), lattice.starts, log_z, strict=False):
                chances = np.exp(np.minimum(lattice.path_scores(paths, first) - own, 0))
                result.append(list(zip(self._names(paths), chances.tolist(), strict=True)))
        return result

    def predictions(self, batch: Batch) -> list[Prediction]:
        scheme, result = Scheme.of(self.chain.labels), []
        for lattice in self._lattices(batch):
            (log_z, marginals), path = _posteriors(lattice), lattice.viterbi()
            names, own = self._names(path), marginals[np.arange(len(path)), path].tolist()
            spans = _sure_spans(lattice, marginals, path, scheme)
            for number, (a, b) in enumerate(_bounds(lattice.starts)):
                log_p = min(float(lattice.path_scores(path[None, a:b], a)[0] - log_z[number]), 0.0)
                prediction = Prediction(
                    labels=names[a:b],
                    probability=math.exp(log_p),
                    log_probability=log_p,
                    token_probabilities=own[a:b],
                    spans=spans[number],
                )
                result.append(prediction)
        return result

    def log_z(self, batch: Batch) -> np.ndarray:
        return np.concatenate([np.empty(0), *(each.log_z() for each in self._lattices(batch))])

    def _lattices(self, batch: Batch) -> Iterator[Lattice]:
        for tokens, lattice in self.chain.lattices(batch.rows, batch.starts):
            if self.graph is not None:
                scores = log_graph(self.graph)
                lattice = replace(lattice, transitions=lattice.transitions + pad(scores[:FIRST]))
                lattice.add_at_ends(first=scores[FIRST], last=scores[LAST])
            if self.pins is not None and batch.gold is not None:
                lattice = lattice.restricted(self.pins.allowed(batch.gold[tokens]))
            yield lattice

    def _names(self, path: np.ndarray) -> list[Any]:
        return np.array(self.chain.labels, object)[path].tolist()


def _bounds(starts: np.ndarray) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(starts.tolist())


def _posteriors(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    log_z, marginals, _ = lattice.posteriors(count_pairs=False)
    if not np.isfinite(log_z).all():
        raise InputError(NO_PATH)
    return log_z, marginals.astype(np.float64).clip(0, 1)


def _sure_spans(
    lattice: Lattice, marginals: np.ndarray, path: np.ndarray, scheme: Scheme
) -> list[list[Span]]:
    """Each sequence's spans on the path."""
    result: list[list[Span]] = [[] for _ in lattice.starts[1:]]
    if scheme.describes_spans:
        spans = scheme.spans(path, lattice.starts)
        chances = _span_probabilities(lattice, marginals, spans, scheme)
        owners = np.searchsorted(lattice.starts, spans.starts, "right") - 1
        origins = lattice.starts[owners]
        columns = owners, spans.starts - origins, spans.ends - origins, spans.types, chances
        for owner, start, end, kind, chance in zip(*(x.tolist() for x in columns), strict=True):
            result[owner].append(Span(start, end, scheme.type_names[kind], chance))
    return result


def _span_probabilities(
    lattice: Lattice, marginals: np.ndarray, spans: Spans, scheme: Scheme
) -> np.ndarray:
    """The mass of all the labellings that hold each span.

    Given x, the labels are a Markov chain backwards too: p(y_{t-1} = i | y_t = j) is proportional
    to α_{t-1}(i)·exp T(i,j). The marginal of the token after a span is carried back through it,
    over pairs that break at its two edges and join inside it.
    """
    every = np.arange(lattice.labels)
    joins = scheme.continues(every[:, None], every)
    alpha = np.exp(lattice.filtered(), dtype=np.float64)
    is_edge = np.zeros(len(marginals) + 1, bool)
    is_edge[lattice.starts] = True

    def step_back(mass: np.ndarray, tokens: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        into = lattice.into(tokens).astype(np.float64)
        factors = np.exp(into - into.max((-2, -1), keepdims=True))
        arriving = np.einsum("...i,...ij->...j", alpha[tokens - 1], factors)
        shares = np.divide(mass, arriving, out=np.zeros_like(mass), where=arriving > 0)
        return alpha[tokens - 1] * np.einsum("...j,...ij->...i", shares, factors * pairs)

    mass, followed = marginals[spans.ends - 1], ~is_edge[spans.ends]
    mass[followed] = step_back(marginals[spans.ends[followed]], spans.ends[followed], ~joins)
    mass *= scheme.types == spans.types[:, None]
    lengths = spans.ends - spans.starts
    for back in range(1, lengths.max(initial=0)):
        longer = lengths > back
        mass[longer] = step_back(mass[longer], spans.ends[longer] - back, joins)
    preceded = ~is_edge[spans.starts]
    mass[preceded] = step_back(mass[preceded], spans.starts[preceded], ~joins)
    return mass.sum(1).clip(0, 1)
