"""Between a `CRF` and the weights of a CRFsuite model."""

import os

import numpy as np

from trfkit._errors import ModelFileError
from trfkit._io import crfsuite
from trfkit._io.text import Source
from trfkit._tagging.crf import CRF
from trfkit._tagging.features import NamedFeatures
from trfkit._tagging.labels import MAX_LABELS


def read_model(path: Source) -> CRF:
    """The CRFsuite model in that file, with its weights rounded to single precision."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        return from_crfsuite(crfsuite.parse(file.read(), name), name)


def from_crfsuite(stored: crfsuite.Weights, name: str) -> CRF:
    labels = len(stored.labels)
    if labels > MAX_LABELS:
        raise ModelFileError(
            f"{name} has {labels:,} labels, and trfkit takes {MAX_LABELS:,} at most; "
            "train it again with fewer"
        )
    transitions = np.zeros((labels, labels))
    transitions[stored.transitions.sources, stored.transitions.labels] = stored.transitions.weights
    return CRF._from_weights(stored.labels, stored.attributes, stored.states, transitions)


def to_crfsuite(model: CRF) -> crfsuite.Weights:
    """A CRF over named features, less its zeros and its attributes that have no other weight."""
    features, weights = model._chain.features, model._chain.weights
    assert isinstance(features, NamedFeatures)
    places = np.flatnonzero(weights.values[: weights.offsets[weights.attributes]])
    owners = weights.owners()[places]
    is_first = np.diff(owners, prepend=-1) > 0
    if is_first.sum() < weights.attributes:
        features = features.select(owners[is_first])
    transitions = model.transitions_
    pairs = np.nonzero(transitions)
    return crfsuite.Weights(
        list(map(str, model.classes_)),
        features.lexicon,
        crfsuite.Features(is_first.cumsum() - 1, weights.targets[places], weights.values[places]),
        crfsuite.Features(pairs[0], pairs[1], transitions[pairs]),
    )
