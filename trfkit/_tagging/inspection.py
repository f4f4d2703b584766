"""A model's weights under their names, and the part that each played in a prediction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._core.public import public
from trfkit._native.chain import padded
from trfkit._tagging.chain.decoding import Decoder
from trfkit._tagging.chain.model import Chain, presence
from trfkit._tagging.chain.trellis import FIRST, LAST
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.labels import Label


@public
class Weight(NamedTuple):
    """One `weight` of a tagger, with the `attribute`, `previous` label and `label` that it joins.

    A plain transition has no `attribute`, and a weight for one label has no `previous`. `label` may
    be a part of labels, such as "Case=Nom", whose weight counts for them all. Where a model has two
    states for each label of a span, the second's attributes end in "(span goes on)".
    """

    attribute: str | None
    previous: Label | None
    label: Label
    weight: float


@public
@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a token got `label` and not `rival`, with its neighbours' labels held as predicted.

    `reasons` are (name, amount) pairs, the largest first. They add up to `margin`, the logarithm of
    how much less likely the sequence would be with the rival in that place.
    """

    label: Label
    probability: float
    rival: Label
    rival_probability: float
    margin: float
    reasons: list[tuple[str, float]]


def named_weights(chain: Chain, count: int | None, label: Label | None) -> list[Weight]:
    """The weights that are not zero, the largest in size first."""
    weights, labels = chain.weights, [*(chain.labels[k] for k in chain.states.labels), *chain.parts]
    before, after = divmod(weights.targets, padded(len(labels)))
    wanted = weights.values != 0
    if chain.splits_spans:  # Decoding rules some transitions out.
        steps = slice(weights.offsets[weights.first_edge], None)
        wanted[steps] &= chain.states.consistent()[before[steps], after[steps]]
    if label is not None:
        number, count_labels = (
            _number(label, [*chain.labels, *chain.parts], "label"),
            len(chain.labels),
        )
        states = np.flatnonzero(chain.states.labels == number)
        parts = np.nonzero(weights.members[states])[1] if len(states) else number - count_labels
        wanted &= np.isin(after, np.append(states, weights.labels + parts))
    places = np.flatnonzero(wanted)
    places = places[np.argsort(-np.abs(weights.values[places]), kind="stable")][:count]
    columns = weights.owners()[places], before[places], after[places], weights.values[places]
    marks = [" (span goes on)" * x for x in chain.states.goes_on.tolist()] + [""] * len(chain.parts)
    return [
        Weight(
            chain.features.name(owner) + marks[j]
            if owner < weights.attributes
            else marks[j][1:] or None,
            labels[i] if owner >= weights.first_edge else None,
            labels[j],
            value,
        )
        for owner, i, j, value in zip(*(column.tolist() for column in columns), strict=True)
    ]


def explain(chain: Chain, batch: FeatureBatch, position: int, rival: Label | None) -> Explanation:
    """Why the token at `position` of a batch of one sequence got its label, not `rival`."""
    decoder, labels, length = Decoder(chain), chain.labels, int(batch.read.starts[-1])
    if len(labels) < 2 or not length:
        raise ParameterError("an explanation needs a token, and two labels to choose between")
    t = checks.integer("position", position, -length, length - 1) % length
    path, [marginals] = decoder.viterbi(batch), decoder.marginals(batch)
    paths = np.stack([path, path])
    if rival is None:
        paths[1, t] = np.where(np.arange(len(labels)) == path[t], -1, marginals[t]).argmax()
    else:
        paths[1, t] = _number(rival, labels, "rival")
    [(_, trellis)] = chain.trellises(batch.rows, batch.read.starts)
    states = np.stack([chain.states.of_labels(each, batch.read.starts) for each in paths])
    margin = float(np.subtract(*trellis.path_scores(states, 0)))
    reasons = _reasons(chain, batch, states, t)
    if chain.local and np.isfinite(margin):
        reasons["(the next step's normaliser)"] = margin - sum(reasons.values())
    return Explanation(
        label=labels[path[t]],
        probability=float(marginals[t, path[t]]),
        rival=labels[paths[1, t]],
        rival_probability=float(marginals[t, paths[1, t]]),
        margin=margin,
        reasons=sorted(filter(lambda x: x[1], reasons.items()), key=lambda x: -abs(x[1])),
    )


def _reasons(chain: Chain, batch: FeatureBatch, paths: np.ndarray, t: int) -> dict[str, float]:
    """What each term of the score gives the first path of states over the second.

    They differ at t, and at t - 1 if the label at t decides whether a span goes on from there.
    """
    weights, length = chain.weights, paths.shape[1]
    labels = [chain.labels[number] for number in chain.states.labels[paths[0]]]
    rows = presence(batch.rows) if chain.binary else batch.rows
    reasons: dict[str, float] = {}

    def add(name: str, scores: np.ndarray) -> None:
        reasons[name] = reasons.get(name, 0.0) + float(scores[0]) - float(scores[1])

    add("(bias)", weights.bias[paths].sum(1))
    if t == 0:
        add("(first token)", weights.graph[FIRST][paths[:, t]])
    if t == length - 1:
        add("(last token)", weights.graph[LAST][paths[:, t]])
    for token in range(max(t - 1, 0), min(t + 2, length)):
        pairs = paths[:, token - 1], paths[:, token]
        if token > 0:
            side = f"after {labels[t - 1]}" if token <= t else f"before {labels[token]}"
            add(f"({side})", weights.transitions()[pairs])
        own = rows.between(token, token + 1)
        for attribute, value in zip(own.attributes.tolist(), own.explicit_values(), strict=True):
            name, row = chain.features.name(attribute), value * weights.row(attribute)
            name += " (of the token before)" * (token < t)
            if row.ndim == 1:
                add(name, row[paths[:, token]])
            elif token > 0:
                add(name, row[pairs])
    return reasons


def _number(label: Label, labels: list[Label], argument: str) -> int:
    names = list(map(str, labels))  # A command line spells numbers out.
    if str(label) not in names:
        raise ParameterError(f"{argument} is {label!r:.40}, which is not among the model's labels")
    return names.index(str(label))
