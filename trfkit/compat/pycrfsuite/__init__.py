"""The interface of python-crfsuite 0.9, over `trfkit.CRF`. Models are CRFsuite's own files.

These differences from CRFsuite hold for `sklearn_crfsuite` too:

- Weights and values are in single precision. Marginals agree to about 1e-5, and one below about
  1e-38 is 0. They stay finite for very large values, and `marginal` is right after `tag`.
- `lbfgs` has the same optimum but its own steps, and also stops once it is provably within `delta`
  of the optimum. The other algorithms shuffle differently, with a fixed seed.
- `linesearch`, `max_linesearch` and the `calibration` parameters are accepted, without effect.
- Labels that only the holdout has are scored as errors, and left out of the model.
- Any mapping is read as a dict, a NUL in a name is kept, and a plain string as a token draws a
  warning. The log has no progress bars.
- Unequal lengths, no data, NaN or infinite values, bad parameters, names that are not UTF-8 and a
  missing folder are errors. A bad feature value raises ValueError, not TypeError.

A truncated or inconsistent model file raises `ModelFileError`. The format has no checksum, so a
changed weight goes unnoticed, and it holds 4 GB at most.
"""

from trfkit._core import public as _public
from trfkit._core.errors import TrfkitError as CRFSuiteError
from trfkit.compat.pycrfsuite._tagger import ItemSequence, Tagger
from trfkit.compat.pycrfsuite._tagger import LabelTypeError as LabelTypeError
from trfkit.compat.pycrfsuite._tagger import ParsedDump as ParsedDump
from trfkit.compat.pycrfsuite._tagger import TaggerError as TaggerError
from trfkit.compat.pycrfsuite._trainer import BaseTrainer, Trainer
from trfkit.compat.pycrfsuite._trainer import LabelScore as LabelScore
from trfkit.compat.pycrfsuite._trainer import TrainLog as TrainLog

__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]

CRFSUITE_VERSION = "0.12.2"
"""The release of CRFsuite whose behaviour and files these classes match."""

_public.publish(__name__, globals().values())
