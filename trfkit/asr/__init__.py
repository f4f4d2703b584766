"""Speech recognisers' output: rescoring, error rates and word confidence."""

from trfkit.asr._error_rates import Comparison, ErrorRate, oracle
from trfkit.asr._formats import read_nbest
from trfkit.asr._formats.folders import read_scores
from trfkit.asr._formats.table import write_nbest
from trfkit.asr._formats.transcripts import read_transcripts, write_transcripts
from trfkit.asr._lists import NBestLists
from trfkit.asr._neural import NeuralLanguageModel
from trfkit.asr._plots import plot_error_curves
from trfkit.asr._rescorer import Rescorer

__all__ = [
    "Comparison",
    "ErrorRate",
    "NBestLists",
    "NeuralLanguageModel",
    "Rescorer",
    "oracle",
    "plot_error_curves",
    "read_nbest",
    "read_scores",
    "read_transcripts",
    "write_nbest",
    "write_transcripts",
]
