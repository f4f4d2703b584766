"""The hidden Markov model, written as a chain's scores so that it shares all of their inference."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._tagging.chain.decoding import Decoder
from trfkit._tagging.chain.model import Chain, ChainWeights, Outcome, presence
from trfkit._tagging.chain.trellis import LAST, allowed_graph, log_graph
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.features.templates import TemplateLike
from trfkit._tagging.inputs.batch import ColumnSpec
from trfkit._tagging.inputs.labels import MAX_LABELS, LabelCoder
from trfkit._tagging.inputs.tagged_file import open_input
from trfkit._tagging.tagger import SequenceTagger
from trfkit._tagging.training.dataset import Dataset, DatasetReader, previous_labels, token_weights

_WORD = ["U:%x[0,0]"]

_log = logging.getLogger("trfkit")


@dataclass(eq=False, repr=False, kw_only=True)
class HMM(SequenceTagger):
    """A hidden Markov model, in which each label depends on the last and emits its token.

    It is trained by counting if every label is known, and otherwise by EM (Baum-Welch). It holds
    its training data in memory, and predicts and evaluates with the methods of `CRF`.

    Args:
        emissions: "word" draws one symbol at each token. "bernoulli" makes each attribute present
            or absent, independently. By default, words are symbols and features are Bernoulli.
        template: Makes the symbol or the attributes from the columns. By default, the first column.
        states: The number of labels to find when training has none; they are named 0, 1, ...
        smoothing: The count added to every event. For words, labels share it as they share the
            words seen once, which is also how an unknown word is judged.
        allowed_transitions: As for `CRF`.
        tolerance: EM stops when an iteration gains less than this fraction of the objective.
    """

    _kind = "hmm"

    emissions: str | None = None
    template: TemplateLike | None = None
    states: int | None = None
    smoothing: float = 0.01
    allowed_transitions: Any = None
    max_iterations: int = 200
    tolerance: float = 1e-5
    seed: int = 0
    threads: int | None = None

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
        if isinstance(features.spec, ColumnSpec) and features.spec.schema.task:
            raise ParameterError("lemmas need a CRF or a MEMM; give another `label=`")
        binary = self._is_bernoulli(features)
        data = DatasetReader(source, features, LabelCoder(), (), sample_weight, callback).dataset()
        data.survey(source, features)
        self._name_states(data)
        data.check_graph(graph := allowed_graph(self.allowed_transitions, data.coder.labels))
        is_edge = features.is_edge()
        if is_edge.any():
            raise ParameterError("an HMM's transitions cannot see the input; use only U templates")
        if binary:
            data = data.viewed(lambda shard: shard._replace(**presence(shard.rows)._asdict()))
        elif (np.diff(data.first.offsets) != 1).any() or data.first.values is not None:
            raise InputError("word emissions need one symbol a token; give `emissions='bernoulli'`")

        counter = _BaumWelch(data, len(is_edge), graph, smoothing, binary)
        weights, self._outcome = counter.train(
            features, random, self.max_iterations, self.tolerance, callback
        )
        labels, scheme = data.coder.labels, data.span_scheme().name or None
        self._chain = Chain(features.select(), weights, labels, binary=binary, scheme=scheme)
        return self

    def log_likelihood(self, X: Any) -> np.ndarray:
        """ln p(x) for each sequence. All unknown words are one symbol."""
        return np.array(self._each_sequence(Decoder.log_z, X))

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


class EventCounts(NamedTuple):
    emissions: np.ndarray  # [attributes, labels]
    labels: np.ndarray  # [labels]
    steps: np.ndarray  # [labels + 1, labels]: transitions, then first labels


class _BaumWelch:
    """EM's two steps: counts from the labels or their posterior, and probabilities from counts."""

    def __init__(
        self, data: Dataset, attributes: int, graph: np.ndarray, smoothing: float, binary: bool
    ) -> None:
        from scipy import sparse

        self._data, self._graph, self._smoothing, self._binary = data, graph, smoothing, binary
        self._token_weights = token_weights(data.first).astype(np.float64)
        rows, tokens = data.first.rows, data.census.tokens
        ones = np.ones(len(rows.attributes))
        self._seen = sparse.csr_array((ones, rows.attributes, rows.offsets), (tokens, attributes))
        self._known = self._count_known()
        self._word_prior = self._share_of_rare_words() * smoothing

    def train(
        self,
        features: FeatureSet,
        random: np.random.Generator,
        max_iterations: int,
        tolerance: float,
        callback: Callback | None,
    ) -> tuple[ChainWeights, Outcome]:
        """By counting if every label is known, and otherwise by EM."""
        counts, labels = self.first_counts(random), self._data.coder.labels
        history: list[dict[str, float]] = []
        for iteration in range(1, max_iterations + 1):
            weights, penalty = self.maximize(counts)
            if self._data.is_complete:
                loss = self.loss(counts, weights)
            else:
                counts, loss = self.expect(Chain(features, weights, labels))
            size, objective = len(weights.values), loss + penalty
            history.append({"iteration": iteration, "objective": objective, "loss": loss})
            if self._data.is_complete:
                return weights, Outcome(size, objective, 0, "counted", history)
            report(callback, "em", iteration, None, objective=objective)
            if iteration > 1 and history[-2]["objective"] - loss - penalty < tolerance * loss:
                return weights, Outcome(size, objective, iteration, "converged", history)
        _log.warning("EM reached its limit of %d iterations; raise `max_iterations=`", iteration)
        return weights, Outcome(size, objective, iteration, "max_iterations", history)

    def first_counts(self, random: np.random.Generator) -> EventCounts:
        """EM's first counts: known labels count whole, and others are shared among candidates."""
        emissions, labels, steps = self._known
        emissions, gold = emissions.copy(), self._data.first.gold
        codes = np.unique(gold[gold < 0])
        for code, candidates in zip(codes, self._data.coder.allowed(codes), strict=True):
            if candidates.all() and labels.any():
                continue  # The labelled tokens are a better start than an even share.
            weights = self._token_weights * (gold == code)
            shares = candidates / candidates.sum()
            # Equal states would stay equal for ever, so chance sets them apart.
            jitter = random.uniform(0.5, 1, emissions.shape) if candidates.all() else 1
            emissions += (weights @ self._seen)[:, None] * shares * jitter
            labels = labels + weights.sum() * shares
        return EventCounts(emissions, labels, steps)

    def expect(self, chain: Chain) -> tuple[EventCounts, float]:
        """Expected counts, and -ln p(x, what is known of y)."""
        data, loss = self._data.first, 0.0
        emissions, labels, steps = map(np.zeros_like, self._known)
        first = 0
        for tokens, trellis in chain.trellises(data.rows, data.starts):
            weights = data.weights[first : (first := first + len(trellis.starts) - 1)]
            trellis = trellis.restricted(self._data.coder.allowed(data.gold[tokens]))
            log_z, marginals, pairs = trellis.posteriors(weights=weights)
            marginals = marginals.astype(np.float64).clip(min=0)
            emissions += self._seen[tokens].T @ marginals
            labels += marginals.sum(0)
            steps[:-1] += pairs.clip(min=0)
            steps[-1] += marginals[trellis.starts[:-1][np.diff(trellis.starts) > 0]].sum(0)
            loss -= float(weights @ log_z)
        return EventCounts(emissions, labels, steps), loss

    def maximize(self, counts: EventCounts) -> tuple[ChainWeights, float]:
        """The likeliest probabilities once the smoothing is added, and that prior's penalty."""
        allowed = self._graph[:LAST]
        steps = (counts.steps + self._smoothing) * allowed
        with np.errstate(divide="ignore"):
            steps = np.log(steps / steps.sum(1, keepdims=True).clip(min=1e-300))
        table, bias, penalty = (self._bernoulli if self._binary else self._words)(counts)
        attributes, labels = np.nonzero(table)
        ends = np.bincount(attributes, minlength=len(table) + 1).cumsum()
        weights = ChainWeights(
            np.append(0, ends).astype(np.int32),
            labels.astype(np.int32),
            table[attributes, labels].astype(np.float32),
            bias.astype(np.float32),
            np.vstack([steps, log_graph(self._graph[LAST])], dtype=np.float32),
            dense=len(table) if 2 * len(labels) > table.size else 0,
            first_edge=len(table),
            members=np.zeros((len(bias), 0), bool),
        )
        return weights, penalty - self._smoothing * float(steps[allowed].sum())

    def loss(self, counts: EventCounts, weights: ChainWeights) -> float:
        """-ln p(x, y), from complete counts."""
        allowed = self._graph[:LAST]
        emitted = counts.emissions[weights.owners(), weights.targets] @ weights.values
        stepped = counts.steps[allowed] @ weights.graph[:LAST][allowed]
        return -float(emitted + counts.labels @ weights.bias + stepped)

    def _words(self, counts: EventCounts) -> tuple[np.ndarray, np.ndarray, float]:
        """ln p(w | y) = bias + weight. The bias is that of a word never seen with y, or at all."""
        prior, symbols = self._word_prior, len(counts.emissions) + 1
        bias = np.log(prior / (counts.emissions.sum(0) + prior * symbols))
        table = np.log1p(counts.emissions / prior)
        return table, bias, -float(prior @ (table.sum(0) + symbols * bias))

    def _bernoulli(self, counts: EventCounts) -> tuple[np.ndarray, np.ndarray, float]:
        """The bias is ln p of every attribute being absent, and a weight is one's log odds."""
        absences = (counts.labels - counts.emissions).clip(min=0)
        total = np.log(counts.labels + 2 * self._smoothing)
        present = np.log(counts.emissions + self._smoothing) - total
        absent = np.log(absences + self._smoothing) - total
        return present - absent, absent.sum(0), -self._smoothing * float((present + absent).sum())

    def _count_known(self) -> EventCounts:
        from scipy import sparse

        data, count = self._data.first, len(self._data.coder.labels)
        tokens = np.flatnonzero(data.gold >= 0)
        gold, weights = data.gold[tokens], self._token_weights[tokens]
        chosen = sparse.csr_array((weights, (tokens, gold)), (len(data.gold), count))
        before = previous_labels(data, at_start=count)
        joined = before[tokens] >= 0
        steps = np.zeros((count + 1, count))
        np.add.at(steps, (before[tokens][joined], gold[joined]), weights[joined])
        totals = np.bincount(gold, weights, count).astype(np.float64)
        return EventCounts((self._seen.T @ chosen).toarray(), totals, steps)

    def _share_of_rare_words(self) -> np.ndarray:
        """Each label's share of the words that occur once, scaled to a mean of 1."""
        is_rare = (self._token_weights > 0) @ self._seen == 1
        shares = np.count_nonzero(self._known.emissions[is_rare], axis=0) + 1
        return shares / shares.mean()
