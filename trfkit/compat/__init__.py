"""Stand-ins for other packages, so that their users' programs run after a change of import.

from trfkit.compat import pycrfsuite, sklearn_crfsuite
"""

import importlib as _importlib
import typing as _typing

__all__ = ["pycrfsuite", "sklearn_crfsuite"]


def __getattr__(name: str) -> _typing.Any:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
