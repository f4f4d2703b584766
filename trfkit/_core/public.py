"""Where the public names are defined, and the public paths by which pickles know them.

A pickle records a class's `__module__`. Were that its private home, the class could never move.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

Named = TypeVar("Named")

# `trfkit` imports these on first use, so that a command pays only for what it runs.
HOMES = {
    "CRF": "trfkit._tagging.crf",
    "HMM": "trfkit._tagging.hmm",
    "InterpolatedLanguageModel": "trfkit._mixture.model",
    "LinearChain": "trfkit._tagging.chain.emissions",
    "MEMM": "trfkit._tagging.crf",
    "MaxEnt": "trfkit._maxent.model",
    "NgramLanguageModel": "trfkit._ngram.model",
    "TRFLanguageModel": "trfkit._trf.model",
    "TaggedFile": "trfkit._tagging.inputs.tagged_file",
    "adapt": "trfkit._mixture.model",
    "check_outputs": "trfkit._io.folders",
    "check_picture": "trfkit._plots",
    "cluster_words": "trfkit._lm.cluster",
    "describe": "trfkit._load",
    "load": "trfkit._load",
    "select_text": "trfkit._selection",
    "use_cluster": "trfkit._data.cluster",
    # Only pickles call these by name, so they are not in `__all__`.
    "Evaluation": "trfkit._metrics.evaluation",
    "Explanation": "trfkit._tagging.inspection",
    "KenLMModel": "trfkit._ngram.kenlm",
    "Prediction": "trfkit._tagging.chain.decoding",
    "Scores": "trfkit._metrics.evaluation",
    "Span": "trfkit._tagging.chain.decoding",
    "Suspect": "trfkit._tagging.scoring",
    "Weight": "trfkit._tagging.inspection",
    "unpickle_model": "trfkit._estimator",
}


def public(value: Named) -> Named:
    """Decorates a name in `HOMES`, so that pickles call it `trfkit.NAME`."""
    value.__module__ = "trfkit"
    return value


def publish(package: str, values: Iterable[Any]) -> None:
    """Makes pickles name `package` for those of its values that its private modules define."""
    for value in values:
        if callable(value) and value.__module__.startswith(f"{package}._"):
            value.__module__ = package
