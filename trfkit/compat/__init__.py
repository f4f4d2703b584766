"""Stand-ins for other packages, so that their users' programs run after a change of import.

`kenlm`, `pycrfsuite` and `sklearn_crfsuite` have the interfaces of those packages. `transformers`
and `flashlight` put a language model inside those packages' decoders.
"""

import importlib as _importlib
import importlib.util as _util
import sys as _sys
import typing as _typing

__all__ = ["install", "kenlm", "pycrfsuite", "sklearn_crfsuite"]

_STOOD_IN_FOR = ("kenlm", "pycrfsuite", "sklearn_crfsuite")


def install() -> None:
    """Make later imports of `pycrfsuite`, `sklearn_crfsuite` and `kenlm` give the adapters.

    A module that has already imported the real package keeps it, so call this first.
    """
    if not any(isinstance(finder, _AdapterImporter) for finder in _sys.meta_path):
        _sys.meta_path.insert(0, _AdapterImporter())
        for name in [name for name in _sys.modules if name.partition(".")[0] in _STOOD_IN_FOR]:
            del _sys.modules[name]


class _AdapterImporter:
    """Imports an adapter, or a module inside one, by the name of the package that it stands for."""

    def find_spec(self: _typing.Any, name: str, *_: object, **__: object) -> _typing.Any:
        if name.partition(".")[0] in _STOOD_IN_FOR and _util.find_spec(f"{__name__}.{name}"):
            return _util.spec_from_loader(name, self)
        return None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: _typing.Any) -> None:
        # An import gives whatever stands in `sys.modules` afterwards.
        _sys.modules[module.__name__] = _importlib.import_module(f"{__name__}.{module.__name__}")


def __getattr__(name: str) -> _typing.Any:
    if name in (*__all__, "flashlight", "transformers"):  # Those two import their packages.
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
