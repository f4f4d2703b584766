"""Random fields for language: tag corpora, score sentences and rescore n-best lists.

The public interface is the names in ``__all__`` here and in ``trfkit.asr``, ``trfkit.fields``,
``trfkit.compat`` and ``trfkit.torch``. Whatever begins with an underscore may change at any time.
"""

import importlib as _importlib
import typing as _typing

from trfkit import _migrations
from trfkit._core import public as _public
from trfkit._core.errors import (
    ClusterError,
    InputError,
    ModelFileError,
    NotFittedError,
    ParameterError,
    TrfkitError,
)
from trfkit._core.progress import Progress

if _typing.TYPE_CHECKING:
    from trfkit._data.cluster import use_cluster
    from trfkit._io.folders import check_outputs
    from trfkit._lm.cluster import cluster_words
    from trfkit._load import describe, load
    from trfkit._maxent.model import MaxEnt
    from trfkit._mixture.model import InterpolatedLanguageModel, adapt
    from trfkit._ngram.model import NgramLanguageModel
    from trfkit._plots import check_picture
    from trfkit._selection import select_text
    from trfkit._tagging.chain.emissions import LinearChain
    from trfkit._tagging.crf import CRF, MEMM
    from trfkit._tagging.hmm import HMM
    from trfkit._tagging.inputs.tagged_file import TaggedFile
    from trfkit._trf.model import TRFLanguageModel

__version__ = "0.3.0"

__all__ = [
    "CRF",
    "HMM",
    "MEMM",
    "ClusterError",
    "InputError",
    "InterpolatedLanguageModel",
    "LinearChain",
    "MaxEnt",
    "ModelFileError",
    "NgramLanguageModel",
    "NotFittedError",
    "ParameterError",
    "Progress",
    "TRFLanguageModel",
    "TaggedFile",
    "TrfkitError",
    "adapt",
    "check_outputs",
    "check_picture",
    "cluster_words",
    "describe",
    "load",
    "select_text",
    "use_cluster",
]

_public.publish(__name__, globals().values())
_migrations.serve_old_pickles()


def __getattr__(name: str) -> _typing.Any:
    if name in ("asr", "compat", "fields", "torch"):
        return _importlib.import_module(f"trfkit.{name}")
    if name in _public.HOMES:
        return _public.public(getattr(_importlib.import_module(_public.HOMES[name]), name))
    raise AttributeError(f"module 'trfkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
