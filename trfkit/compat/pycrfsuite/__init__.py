"""The interface of python-crfsuite 0.9, over `trfkit.CRF`. Models are CRFsuite's own files."""

from trfkit._core import public as _public
from trfkit._core.errors import TrfkitError as CRFSuiteError
from trfkit.compat.pycrfsuite._items import ItemSequence
from trfkit.compat.pycrfsuite._items import LabelTypeError as LabelTypeError
from trfkit.compat.pycrfsuite._tagger import ParsedDump as ParsedDump
from trfkit.compat.pycrfsuite._tagger import Tagger
from trfkit.compat.pycrfsuite._tagger import TaggerError as TaggerError
from trfkit.compat.pycrfsuite._trainer import BaseTrainer, Trainer
from trfkit.compat.pycrfsuite._trainer import LabelScore as LabelScore
from trfkit.compat.pycrfsuite._trainer import TrainLog as TrainLog

__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]

CRFSUITE_VERSION = "0.12.2"
"""The release of CRFsuite whose behaviour and files these classes match."""

_public.publish(__name__, globals().values())
