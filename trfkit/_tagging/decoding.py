"""Where the first release's pickles look for these classes."""

from trfkit._tagging.chain.decoding import Prediction, Span

__all__ = ["Prediction", "Span"]
