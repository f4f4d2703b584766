"""The hidden Markov model, written as a chain's scores so that it shares all of their inference."""

from dataclasses import replace
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._tagging.chain.decoding import Decoder
from trfkit._tagging.chain.graph import allowed_graph
from trfkit._tagging.chain.model import Chain, presence
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.features.template_file import TemplateLike
from trfkit._tagging.inputs.labels import MAX_LABELS, LabelCoder
from trfkit._tagging.inputs.tagged_file import open_input
from trfkit._tagging.tagger import Tagger
from trfkit._tagging.training.counting import Counter
from trfkit._tagging.training.dataset import Dataset
from trfkit._tagging.training.survey import survey_columns, survey_labels

_WORD = ["U:%x[0,0]"]


class HMM(Tagger):
    """A hidden Markov model: p(x, y) = Π_t p(y_t | y_{t-1})·p(x_t | y_t).

    It is trained by counting if every label is known, and otherwise by EM (Baum-Welch).

    emissions: "word" draws one symbol at each token. "bernoulli" makes each attribute present or
        absent, independently. By default, words are symbols and features are Bernoulli.
    template: makes the symbol or the attributes from the columns. By default, the first column.
    states: the number of labels to find when training has none; they are named 0, 1, ...
    smoothing: the count added to every event. For words, labels share it as they share the words
        seen once, which is also how an unknown word is judged.
    allowed_transitions: as for `CRF`.
    tolerance: EM stops when an iteration gains less than this fraction of the objective.
    """

    _kind = "hmm"

    def __init__(
        self,
        *,
        emissions: str | None = None,
        template: TemplateLike | None = None,
        states: int | None = None,
        smoothing: float = 0.01,
        allowed_transitions: Any = None,
        max_iterations: int = 200,
        tolerance: float = 1e-5,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.emissions = emissions
        self.template = template
        self.states = states
        self.smoothing = smoothing
        self.allowed_transitions = allowed_transitions
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.seed = seed
        self.threads = threads

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, callback: Callback | None = None
    ) -> "HMM":
        """Train. A label may be None or a set of candidates, and `y` may be left out."""
        smoothing = checks.number("smoothing", self.smoothing, 1e-12, 1e12)
        checks.integer("max_iterations", self.max_iterations, 1)
        checks.number("tolerance", self.tolerance)
        random = np.random.default_rng(checks.seed(self.seed))
        source = open_input(X, y)
        features = FeatureSet.new(source, vars(self), _WORD)
        binary = self._is_bernoulli(features)
        survey_columns(source, features)
        data = Dataset.read(
            source,
            features,
            LabelCoder(),
            grow=True,
            sample_weight=sample_weight,
            callback=callback,
        )
        survey_labels(source, features, data)
        self._name_states(data)
        data.check_graph(graph := allowed_graph(self.allowed_transitions, data.coder.labels))
        is_edge = features.is_edge()
        if is_edge.any():
            raise ParameterError("an HMM's transitions cannot see the input; use only U templates")
        if binary:
            data = replace(data, rows=presence(data.rows))
        elif (np.diff(data.rows.offsets) != 1).any() or data.rows.values is not None:
            raise InputError('word emissions need one symbol a token; use emissions="bernoulli"')

        counter = Counter(data, len(is_edge), graph, smoothing, binary)
        weights, self._outcome = counter.train(
            features, random, self.max_iterations, self.tolerance, callback
        )
        self._chain = Chain(features.select(), weights, data.coder.labels, binary=binary)
        return self

    def log_likelihood(self, X: Any) -> np.ndarray:
        """ln p(x) for each sequence. All unknown words are one symbol."""
        return np.array(self._each_sequence(Decoder.log_z, X, None, None))

    def _is_bernoulli(self, features: FeatureSet) -> bool:
        if self.emissions is not None:
            return checks.choice("emissions", self.emissions, ("word", "bernoulli")) != "word"
        return features.templates is None or len(features.templates) > 1

    def _name_states(self, data: Dataset) -> None:
        if data.coder.labels:
            if self.states not in (None, len(data.coder.labels)):
                raise ParameterError("states is for data without labels; leave it out")
        elif self.states is None:
            raise ParameterError(f"{data.name} has no labels; give them, or the number of states")
        else:
            for state in range(checks.integer("states", self.states, 1, MAX_LABELS)):
                data.coder.code(state, "a state")
