"""The `kenlm` module's interface, for any trfkit language model or ARPA file.

As there, and unlike the rest of trfkit, logarithms are to base 10. See docs/from-kenlm.md.
"""

import os as _os
import typing as _typing
from dataclasses import dataclass as _dataclass

from trfkit import _load
from trfkit._core import errors
from trfkit._native import kenlm as _native
from trfkit._native.kenlm import FullScoreReturn
from trfkit._native.sentences import State

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]


class LoadMethod:
    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    ALL, EXPENSIVE, NONE = range(3)


@_dataclass
class Config:
    """Taken for the sake of programs that pass one. It has no effect."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class Model(_native.Model):
    """A language model, with the methods of `kenlm.Model`."""

    __slots__ = ("path",)

    def __init__(self, path: str | bytes | _os.PathLike[str], config: Config | None = None) -> None:
        self.path = _os.path.abspath(_os.fsencode(path))
        name = _os.fsdecode(path)
        try:
            model = _load.load(name, expect="language model")
            super().__init__(model._word_scorer(short_states=True))
        except (OSError, errors.InputError) as error:
            raise OSError(f"Cannot read model '{name}' ({error})") from error

    def __repr__(self) -> str:
        return f"<Model from {_os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        return Model, (self.path,)


class LanguageModel(Model):
    """The older name of `Model`."""
