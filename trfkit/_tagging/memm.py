"""The maximum-entropy Markov model."""

from trfkit._tagging.loglinear import LogLinearTagger


class MEMM(LogLinearTagger):
    """A MEMM: p(y | x) = Π_t p(y_t | y_{t-1}, x), each step a maximum-entropy classifier.

    It has the parameters of `CRF`. As each step is normalised alone, a label with few successors
    pays little heed to the input that follows it: this is label bias. Training needs every label,
    and a trainer that works on the likelihood.
    """

    _kind = "memm"
    _local = True
