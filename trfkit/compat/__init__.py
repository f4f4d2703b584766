"""Stand-ins for other packages, so that their users' programs run after a change of import.

from trfkit.compat import kenlm, pycrfsuite, sklearn_crfsuite
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

__all__ = ["install", "kenlm", "pycrfsuite", "sklearn_crfsuite"]


def install() -> None:
    """Make later imports of `pycrfsuite`, `sklearn_crfsuite` and `kenlm` give the adapters.

    A module that has already imported the real package keeps it, so call this first.
    """
    from trfkit.compat._aliases import Aliases

    if not any(isinstance(finder, Aliases) for finder in _sys.meta_path):
        _sys.meta_path.insert(0, Aliases())
        for name in filter(Aliases.covers, list(_sys.modules)):
            del _sys.modules[name]


def __getattr__(name: str) -> _typing.Any:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
