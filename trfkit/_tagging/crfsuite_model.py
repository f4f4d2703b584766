"""Between a `CRF` and the weights of a CRFsuite model."""

import os

import numpy as np

from trfkit._core.errors import ModelFileError
from trfkit._io import crfsuite
from trfkit._io.text import Source
from trfkit._tagging.chain.model import Chain, Outcome, arrange, make_keys, pair_targets
from trfkit._tagging.crf import CRF
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.features.named import NamedSource
from trfkit._tagging.inputs.batch import AttributeSpec
from trfkit._tagging.inputs.labels import MAX_LABELS


def read_model(path: Source) -> CRF:
    """The CRFsuite model in that file, with its weights rounded to single precision."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        return from_crfsuite(crfsuite.parse(file.read(), name), name)


def from_crfsuite(stored: crfsuite.StoredModel, name: str) -> CRF:
    labels = len(stored.labels)
    if labels > MAX_LABELS:
        raise ModelFileError(
            f"{name} has {labels:,} labels, and trfkit takes {MAX_LABELS:,} at most; "
            "train it again with fewer"
        )
    count, states, steps = len(stored.attributes), stored.states, stored.transitions
    is_used = steps.weights != 0
    pairs = pair_targets(steps.sources, steps.labels, labels)[is_used]
    keys = np.concatenate([make_keys(states.sources, states.labels), make_keys(count, pairs)])
    values = np.concatenate([states.weights, steps.weights[is_used]])
    graph = np.zeros((labels + 2, labels), np.float32)
    weights, order, places = arrange(keys, np.zeros(count, bool), np.zeros(count, int), graph)
    features, model = FeatureSet(NamedSource(stored.attributes).select(order)), CRF()
    model._chain = Chain(features, weights.with_values(values[places]), list(stored.labels))
    model._outcome = Outcome(len(keys))
    return model


def to_crfsuite(model: CRF) -> crfsuite.StoredModel:
    """A CRF over named features, less its zeros and its attributes that have no other weight."""
    features, weights = model._chain.features, model._chain.weights
    places = np.flatnonzero(weights.values[: weights.offsets[weights.attributes]])
    owners = weights.owners()[places]
    is_first = np.diff(owners, prepend=-1) > 0
    if is_first.sum() < weights.attributes:
        features = features.select(owners[is_first])
    assert isinstance(features.spec, AttributeSpec)
    transitions = model.transitions_
    pairs = np.nonzero(transitions)
    return crfsuite.StoredModel(
        list(map(str, model.classes_)),
        features.spec.lexicon,
        crfsuite.Features(is_first.cumsum() - 1, weights.targets[places], weights.values[places]),
        crfsuite.Features(pairs[0], pairs[1], transitions[pairs]),
    )
