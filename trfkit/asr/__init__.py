"""Speech recognisers' output: rescoring, error rates and word confidence."""

from trfkit._core import public as _public
from trfkit.asr._confidence.model import (
    ConfidenceModel,
    ConfidenceQuality,
    plot_calibration,
    plot_det,
)
from trfkit.asr._confidence.sausages import Sausages, build_sausages
from trfkit.asr._error_rates import Comparison, ErrorRate, oracle
from trfkit.asr._formats import read_decoded, read_nbest
from trfkit.asr._formats.decoders import read_scores
from trfkit.asr._formats.lattices import read_lattices
from trfkit.asr._formats.slf import write_lattices
from trfkit.asr._formats.table import write_nbest
from trfkit.asr._formats.transcripts import read_transcripts, write_transcripts, write_words
from trfkit.asr._hotwords import read_hotwords
from trfkit.asr._huggingface import NeuralLanguageModel
from trfkit.asr._lattice import Lattice
from trfkit.asr._lists import NBestLists
from trfkit.asr._rescorer import Rescorer
from trfkit.asr._sclite import Alternatives as Alternatives  # For pickles.
from trfkit.asr._scorers import Scorer as Scorer  # For pickles.
from trfkit.asr._scorers import open_model
from trfkit.asr._transcripts import Segment as Segment  # For pickles.
from trfkit.asr._transcripts import Transcript as Transcript  # For pickles.
from trfkit.asr._transcripts import Word
from trfkit.asr._weights import plot_error_curves

__all__ = [
    "Comparison",
    "ConfidenceModel",
    "ConfidenceQuality",
    "ErrorRate",
    "Lattice",
    "NBestLists",
    "NeuralLanguageModel",
    "Rescorer",
    "Sausages",
    "Word",
    "build_sausages",
    "open_model",
    "oracle",
    "plot_calibration",
    "plot_det",
    "plot_error_curves",
    "read_decoded",
    "read_hotwords",
    "read_lattices",
    "read_nbest",
    "read_scores",
    "read_transcripts",
    "write_lattices",
    "write_nbest",
    "write_transcripts",
    "write_words",
]

_public.publish(__name__, globals().values())
