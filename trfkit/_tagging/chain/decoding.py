"""What a trellis says besides its best path: rival paths, and how sure the model is."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.public import public
from trfkit._metrics.spans import Scheme, Spans
from trfkit._tagging.chain.model import NO_PATH, Chain, best_paths
from trfkit._tagging.chain.trellis import FIRST, LAST, Trellis, log_graph, pad
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.labels import Label, LabelCoder

MAX_NBEST = 10_000


@public
class Span(NamedTuple):
    """The tokens from `start` up to `end`, and the probability of just that extent and type."""

    start: int
    end: int
    type: str
    probability: float


@public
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

    def viterbi(self, batch: FeatureBatch) -> np.ndarray:
        if self.graph is None and self.pins is None:
            return self.chain.viterbi(batch.rows, batch.read.starts)
        return best_paths(self._trellises(batch))

    def labels(self, batch: FeatureBatch) -> list[list[Label]]:
        names = self._names(self.viterbi(batch))
        return [names[a:b] for a, b in _bounds(batch.read.starts)]

    def marginals(self, batch: FeatureBatch) -> list[np.ndarray]:
        result = []
        for trellis in self._trellises(batch):
            marginals = _posteriors(trellis)[1]
            result += [marginals[a:b] for a, b in _bounds(trellis.starts)]
        return result

    def nbest(self, batch: FeatureBatch, count: int) -> list[list[tuple[list[Label], float]]]:
        result = []
        for trellis in self._trellises(batch):
            log_z = _posteriors(trellis)[0]
            for paths, first, own in zip(trellis.nbest(count), trellis.starts, log_z, strict=False):
                chances = np.exp(np.minimum(trellis.path_scores(paths, first) - own, 0))
                result.append(list(zip(self._names(paths), chances.tolist(), strict=True)))
        return result

    def predictions(self, batch: FeatureBatch) -> list[Prediction]:
        scheme, result = Scheme.of(self.chain.labels), []
        for trellis in self._trellises(batch):
            log_alpha = np.empty_like(trellis.scores) if scheme.describes_spans else None
            (log_z, marginals), path = _posteriors(trellis, log_alpha), trellis.viterbi()
            names, own = self._names(path), marginals[np.arange(len(path)), path].tolist()
            spans = _sure_spans(trellis, marginals, log_alpha, path, scheme)
            for number, (a, b) in enumerate(_bounds(trellis.starts)):
                log_p = min(float(trellis.path_scores(path[None, a:b], a)[0] - log_z[number]), 0.0)
                prediction = Prediction(
                    labels=names[a:b],
                    probability=math.exp(log_p),
                    log_probability=log_p,
                    token_probabilities=own[a:b],
                    spans=spans[number],
                )
                result.append(prediction)
        return result

    def spans(self, batch: FeatureBatch) -> tuple[np.ndarray, ...]:
        """The batch's best spans: their first tokens, ends, types and probabilities.

        If the labels mark no spans, each token is one, with its label as its type.
        """
        scheme, done = Scheme.of(self.chain.labels), 0
        names = np.array(scheme.type_names if scheme.describes_spans else self.chain.labels, object)
        found = [(*np.zeros((3, 0), int), np.zeros(0))]
        for trellis in self._trellises(batch):
            log_alpha = np.empty_like(trellis.scores) if scheme.describes_spans else None
            marginals, path = _posteriors(trellis, log_alpha)[1], trellis.viterbi(consume=True)
            if log_alpha is None:
                tokens = np.arange(len(path))
                spans, chances = Spans(tokens, tokens + 1, path), marginals[tokens, path]
            else:
                spans, log_alpha = (
                    scheme.spans(path, trellis.starts),
                    log_alpha[:, : trellis.labels],
                )
                chances = _span_probabilities(trellis, marginals, log_alpha, spans, scheme)
            found.append((done + spans.starts, done + spans.ends, spans.types, chances))
            done += len(path)
        firsts, ends, types, chances = map(np.concatenate, zip(*found, strict=True))
        return firsts, ends, names[types], chances

    def log_z(self, batch: FeatureBatch) -> np.ndarray:
        return np.concatenate([np.empty(0), *(each.log_z() for each in self._trellises(batch))])

    def _trellises(self, batch: FeatureBatch) -> Iterator[Trellis]:
        for tokens, trellis in self.chain.trellises(batch.rows, batch.read.starts):
            if self.graph is not None:
                scores = log_graph(self.graph)
                trellis = replace(trellis, transitions=trellis.transitions + pad(scores[:FIRST]))
                trellis.add_at_ends(first=scores[FIRST], last=scores[LAST])
            if self.pins is not None and batch.read.gold is not None:
                trellis = trellis.restricted(self.pins.allowed(batch.read.gold[tokens]))
            yield trellis

    def _names(self, path: np.ndarray) -> list[Any]:
        return np.array(self.chain.labels, object)[path].tolist()


def _bounds(starts: np.ndarray) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(starts.tolist())


def _posteriors(
    trellis: Trellis, log_alpha: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    log_z, marginals, _ = trellis.posteriors(count_pairs=False, filtered=log_alpha)
    if not np.isfinite(log_z).all():
        raise InputError(NO_PATH)
    return log_z, marginals.clip(0, 1).astype(np.float64)


def _sure_spans(
    trellis: Trellis,
    marginals: np.ndarray,
    log_alpha: np.ndarray | None,
    path: np.ndarray,
    scheme: Scheme,
) -> list[list[Span]]:
    """Each sequence's spans on the path."""
    result: list[list[Span]] = [[] for _ in trellis.starts[1:]]
    if log_alpha is not None and len(path):
        spans = scheme.spans(path, trellis.starts)
        chances = _span_probabilities(
            trellis, marginals, log_alpha[:, : trellis.labels], spans, scheme
        )
        owners = np.searchsorted(trellis.starts, spans.starts, "right") - 1
        origins = trellis.starts[owners]
        columns = owners, spans.starts - origins, spans.ends - origins, spans.types, chances
        for owner, start, end, kind, chance in zip(*(x.tolist() for x in columns), strict=True):
            result[owner].append(Span(start, end, scheme.type_names[kind], chance))
    return result


def _span_probabilities(
    trellis: Trellis, marginals: np.ndarray, log_alpha: np.ndarray, spans: Spans, scheme: Scheme
) -> np.ndarray:
    """The mass of all the labellings that hold each span.

    Given x, the labels are a Markov chain backwards too: p(y_{t-1} = i | y_t = j) is proportional
    to α_{t-1}(i)·exp T(i,j). The mass that ends at a span's last token is carried back through it,
    over the pairs that join. Only the few labels of its type can, so no step costs labels².
    """
    sizes = np.bincount(scheme.types[scheme.types >= 0])
    own = np.argsort(scheme.types != np.arange(len(sizes))[:, None], kind="stable")[
        :, : sizes.max()
    ]
    own = own[spans.types]  # [spans, a few]: the type's labels, then others as padding
    is_own = scheme.types[own] == spans.types[:, None]
    joins = scheme.continues(own[:, None], own[:, :, None]) & is_own[:, None]
    is_edge = np.zeros(len(marginals) + 1, bool)
    is_edge[trellis.starts] = True

    def joined(mass: np.ndarray, chosen: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Of the mass at the chosen spans' tokens, what comes from joining each label before."""
        tokens, labels = tokens[chosen], own[chosen]
        terms = trellis.into(tokens, labels) + log_alpha[tokens - 1, None]
        terms = np.exp(terms - terms.max(2, keepdims=True).clip(min=-1e38))
        shares = mass[chosen] / terms.sum(2, np.float64).clip(min=1)
        steps = np.take_along_axis(terms, labels[:, None], 2) * joins[chosen]
        return np.einsum("sj,sji->si", shares, steps)

    mass, followed = marginals[spans.ends[:, None] - 1, own] * is_own, ~is_edge[spans.ends]
    after = marginals[spans.ends[:, None] % len(marginals), own]
    mass[followed] -= joined(after, followed, spans.ends)
    lengths = spans.ends - spans.starts
    for back in range(1, lengths.max(initial=0)):
        mass[lengths > back] = joined(mass, lengths > back, spans.ends - back)
    preceded = ~is_edge[spans.starts]
    mass[preceded] -= joined(mass, preceded, spans.starts)
    return mass.sum(1).clip(0, 1)
