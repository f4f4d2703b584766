"""What a trellis says besides its best path: rival paths, and how sure the model is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._core.public import public
from trfkit._metrics.spans import Scheme, Spans
from trfkit._tagging.chain.model import NO_PATH, Chain, best_paths
from trfkit._tagging.chain.trellis import Trellis, log_graph
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.labels import Label, LabelCoder


@public
class Span(NamedTuple):
    """A span of one `type`, over the tokens from `start` up to but not including `end`.

    Its `probability` is that of exactly this extent and type.
    """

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


class BestPath(NamedTuple):
    """The best labels of a run of sequences, end to end, and how sure the model is of them."""

    trellis: Trellis
    log_z: np.ndarray
    path: np.ndarray
    token_probabilities: np.ndarray
    spans: Spans
    span_probabilities: np.ndarray


@dataclass(frozen=True)
class Decoder:
    """A model, conditioned on a graph of transitions and on the labels that `pins` has coded."""

    chain: Chain
    graph: np.ndarray | None = None
    pins: LabelCoder | None = None

    def viterbi(self, batch: FeatureBatch) -> np.ndarray:
        if self.graph is None and self.pins is None:
            return self.chain.viterbi(batch.rows, batch.read.starts)
        return self.chain.states.labels[best_paths(self._trellises(batch))]

    def labels(self, batch: FeatureBatch) -> list[list[Label]]:
        names = self._names(self.viterbi(batch))
        return [names[a:b] for a, b in pairwise(batch.read.starts.tolist())]

    def marginals(self, batch: FeatureBatch) -> list[np.ndarray]:
        result = []
        for trellis in self._trellises(batch):
            marginals = self.chain.states.summed(_posteriors(trellis)[1])
            result += [marginals[a:b] for a, b in pairwise(trellis.starts.tolist())]
        return result

    def nbest(self, batch: FeatureBatch, count: int) -> list[list[tuple[list[Label], float]]]:
        labels = self._names(self.chain.states.labels)
        return [
            [([labels[number] for number in path], chance) for path, chance in ranked]
            for trellis in self._trellises(batch)
            for ranked in trellis.likeliest(count, _posteriors(trellis)[0])
        ]

    def best(self, batch: FeatureBatch) -> Iterator[BestPath]:
        """Decode a batch. If the labels mark no spans, each token counts as a span."""
        states, calibration = self.chain.states, self.chain.calibration
        scheme, own = states.scheme, states.labels
        by_state = scheme._replace(roles=scheme.roles[own], types=scheme.types[own])
        for trellis in self._trellises(batch):
            log_alpha = np.empty_like(trellis.scores) if scheme.describes_spans else None
            (log_z, marginals), path = _posteriors(trellis, log_alpha), own[trellis.viterbi()]
            tokens = np.arange(len(path))
            spans = Spans(tokens, tokens + 1, path)
            chances = sureness = states.summed(marginals)[tokens, path]
            if log_alpha is not None:
                spans, log_alpha = (
                    scheme.spans(path, trellis.starts),
                    log_alpha[:, : trellis.labels],
                )
                chances = _span_probabilities(trellis, marginals, log_alpha, spans, by_state)
                if calibration and self.pins is None:  # What is pinned stays certain.
                    chances = calibration.apply(chances)
            yield BestPath(trellis, log_z, path, sureness, spans, chances)

    def predictions(self, batch: FeatureBatch) -> list[Prediction]:
        scheme, result = self.chain.span_scheme(), []
        for trellis, log_z, path, own, spans, chances in self.best(batch):
            names, found = (
                self._names(path),
                [*zip(*(x.tolist() for x in (*spans, chances)), strict=True)],
            )
            states = self.chain.states.of_labels(path, trellis.starts)
            cuts = np.searchsorted(spans.starts, trellis.starts) * scheme.describes_spans
            for k, (a, b) in enumerate(pairwise(trellis.starts.tolist())):
                log_p = min(float(trellis.path_scores(states[None, a:b], a)[0] - log_z[k]), 0.0)
                prediction = Prediction(
                    labels=names[a:b],
                    probability=math.exp(log_p),
                    log_probability=log_p,
                    token_probabilities=own[a:b].tolist(),
                    spans=[
                        Span(start - a, end - a, scheme.type_names[kind], chance)
                        for start, end, kind, chance in found[cuts[k] : cuts[k + 1]]
                    ],
                )
                result.append(prediction)
        return result

    def spans(self, batch: FeatureBatch) -> tuple[np.ndarray, ...]:
        """The batch's best spans: their first tokens, ends, types' names and probabilities."""
        scheme, done = self.chain.span_scheme(), 0
        names = np.array(scheme.type_names if scheme.describes_spans else self.chain.labels, object)
        found = [(*np.zeros((3, 0), int), np.zeros(0))]
        for _, _, path, _, spans, chances in self.best(batch):
            found.append((done + spans.starts, done + spans.ends, spans.types, chances))
            done += len(path)
        firsts, ends, types, chances = map(np.concatenate, zip(*found, strict=True))
        return firsts, ends, names[types], chances

    def answers(self, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray | None]:
        """The best labels, and the probabilities of their spans if they mark any."""
        if not self.chain.span_scheme().describes_spans or not batch.read.starts[-1]:
            return self.viterbi(batch), None
        runs = [(run.path, run.span_probabilities) for run in self.best(batch)]
        paths, chances = map(np.concatenate, zip(*runs, strict=True))
        return paths, chances

    def log_z(self, batch: FeatureBatch) -> np.ndarray:
        return np.concatenate([np.empty(0), *(each.log_z() for each in self._trellises(batch))])

    def _trellises(self, batch: FeatureBatch) -> Iterator[Trellis]:
        states = self.chain.states
        for tokens, trellis in self.chain.trellises(batch.rows, batch.read.starts):
            if self.graph is not None:
                trellis = trellis.constrained(log_graph(states.graph(self.graph)))
            if self.pins is not None and batch.read.gold is not None:
                allowed = self.pins.allowed(batch.read.gold[tokens])
                trellis = trellis.restricted(allowed[:, states.labels])
            yield trellis

    def _names(self, path: np.ndarray) -> list[Any]:
        return np.array(self.chain.labels, object)[path].tolist()


def _posteriors(
    trellis: Trellis, log_alpha: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    log_z, marginals, _ = trellis.posteriors(count_pairs=False, filtered=log_alpha)
    if not np.isfinite(log_z).all():
        raise InputError(NO_PATH)
    return log_z, marginals.clip(0, 1).astype(np.float64)


def _span_probabilities(
    trellis: Trellis, marginals: np.ndarray, log_alpha: np.ndarray, spans: Spans, scheme: Scheme
) -> np.ndarray:
    """The mass of all the labellings that hold each span.

    Given x, the labels are a Markov chain backwards too: p(y_{t-1} = i | y_t = j) is proportional
    to α_{t-1}(i)·exp T(i,j). The mass that ends at a span's last token is carried back through it,
    over the pairs that join. Only the few labels of its type can, so no step costs labels².
    """
    sizes = np.bincount(scheme.types[scheme.types >= 0])
    by_type = np.argsort(scheme.types != np.arange(len(sizes))[:, None], kind="stable")
    own = by_type[spans.types, : sizes.max()]  # The type's labels, then others as padding.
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
