"""Random fields for language: tag corpora, score sentences and rescore n-best lists.

The public interface is the names in ``__all__`` here and in ``trfkit.asr``, ``trfkit.fields`` and
``trfkit.compat``. Whatever begins with an underscore may change in any release.
"""

import importlib as _importlib
import typing as _typing

from trfkit._errors import (
    ClusterError,
    InputError,
    ModelFileError,
    NotFittedError,
    ParameterError,
    TrfkitError,
)

if _typing.TYPE_CHECKING:
    from trfkit._cluster import use_cluster
    from trfkit._lm.cluster import cluster_words
    from trfkit._lm.interpolated import InterpolatedLanguageModel
    from trfkit._lm.ngram.model import NgramLanguageModel
    from trfkit._lm.trf.model import TRFLanguageModel
    from trfkit._load import load
    from trfkit._maxent.model import MaxEnt
    from trfkit._progress import Progress
    from trfkit._tagging.crf import CRF
    from trfkit._tagging.files import TaggedFile
    from trfkit._tagging.hmm import HMM
    from trfkit._tagging.memm import MEMM

__version__ = "0.1.0"

__all__ = [
    "CRF",
    "HMM",
    "MEMM",
    "ClusterError",
    "InputError",
    "InterpolatedLanguageModel",
    "MaxEnt",
    "ModelFileError",
    "NgramLanguageModel",
    "NotFittedError",
    "ParameterError",
    "Progress",
    "TRFLanguageModel",
    "TaggedFile",
    "TrfkitError",
    "cluster_words",
    "load",
    "use_cluster",
]

# Imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "CRF": "trfkit._tagging.crf",
    "HMM": "trfkit._tagging.hmm",
    "InterpolatedLanguageModel": "trfkit._lm.interpolated",
    "MEMM": "trfkit._tagging.memm",
    "MaxEnt": "trfkit._maxent.model",
    "NgramLanguageModel": "trfkit._lm.ngram.model",
    "TRFLanguageModel": "trfkit._lm.trf.model",
    "Progress": "trfkit._progress",
    "TaggedFile": "trfkit._tagging.files",
    "cluster_words": "trfkit._lm.cluster",
    "load": "trfkit._load",
    "use_cluster": "trfkit._cluster",
}


def __getattr__(name: str) -> _typing.Any:
    if name in ("asr", "compat", "fields"):
        return _importlib.import_module(f"trfkit.{name}")
    if name in _HOMES:
        return getattr(_importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'trfkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
