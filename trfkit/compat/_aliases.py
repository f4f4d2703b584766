"""Importing an adapter, or a module inside one, by the name of the package that it stands for."""

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGES = ("kenlm", "pycrfsuite", "sklearn_crfsuite")


class Aliases(MetaPathFinder, Loader):
    """Nothing is imported until it is asked for, since an adapter may need scikit-learn."""

    @staticmethod
    def covers(name: str) -> bool:
        return name.partition(".")[0] in _PACKAGES

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if self.covers(name) and importlib.util.find_spec(f"{__package__}.{name}"):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever stands in `sys.modules` afterwards.
        sys.modules[module.__name__] = importlib.import_module(f"{__package__}.{module.__name__}")
