"""The local start: fit q(word | history) by conditional likelihood. See src_c/trf/local.h."""

import math
from collections.abc import Iterator

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.field import CONTEXTS, GROUPS, Field
from trfkit._lm.trf.stages import Metrics, Run, blocks
from trfkit._lm.trf.templates import Shape

_RATES = (0.5, 0.4, 0.3, 0.15, 0.05)
_RATES_BESIDE_VECTORS = (0.3, 0.3, 0.2, 0.1, 0.05)  # Higher ones flatten worse.
_VECTOR_PASSES = 4
_VECTOR_RATE, _DROPOUT = 0.1, 0.3
_VECTOR_PRIOR_COUNT = 3
_FIRST_SQUARE = 0.1
_PIECE_TOKENS = 1 << 19  # Between two of these, Ctrl-C is heard.


class LocalFit:
    """Passes of AdaGrad at falling rates. One that does not help the held-out text is the last.

    Vectors first have some passes alone, since the sparse features learn the text faster than
    they do and would leave them nothing to explain.
    """

    name = "local start"

    def __init__(self, run: Run, text: Corpus, valid: Corpus | None, fresh: bool = True) -> None:
        self._run, self._text, self._valid = run / self.name, text, valid
        field, layout = run.field, run.field.layout
        self._usual = _RATES if layout.vectors is None else _RATES_BESIDE_VECTORS
        self._rates = list(self._usual if fresh else self._usual[-2:])
        if fresh and layout.vectors is not None:
            self._rates[:0] = [0.0] * _VECTOR_PASSES
        self.steps = len(self._rates)
        self._decays = _decays(field)
        vector_rows = 2 * (layout.end + 1 + layout.classes) + layout.templates.vector_reach
        self.state = {
            "squares": np.full(len(field), _FIRST_SQUARE, np.float32),
            "vector_squares": np.full(vector_rows, _FIRST_SQUARE, np.float32),
            "perplexities": np.full(2, np.inf),  # After the last two passes.
        }

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        field, perplexities = self._run.field, self.state["perplexities"]
        for step in range(done + 1, self.steps + 1):
            rate = self._rates[step - 1]
            if perplexities[1] > perplexities[0] and rate <= self._usual[-2]:
                return
            metrics = {"train_perplexity": self._pass(self._run / step, rate)}
            if self._valid is not None:
                metrics["valid_perplexity"] = local_perplexity(
                    field, self._valid, self._run.threads
                )
                perplexities[:] = perplexities[1], metrics["valid_perplexity"]
            yield step, metrics

    def _pass(self, run: Run, rate: float) -> float:
        field = run.field
        assert field.proposal is not None
        before = field.proposal.copy()
        shuffled = self._text.take(run.dice.generator().permutation(len(self._text)))
        parts, loss = _parts(field, self._text, run.threads), 0.0
        for number, piece in enumerate(blocks(shuffled, _PIECE_TOKENS)):
            stream, [seed] = field.layout.stream(piece), (run.dice / number).seeds(1)

            def fit(
                part: tuple[bool, np.ndarray], stream: np.ndarray = stream, seed: int = seed
            ) -> float:
                return field.native.fit(
                    stream,
                    fit_classes=part[0],
                    fit_words=part[1],
                    rate=rate,
                    decays=self._decays,
                    squares=self.state["squares"],
                    vector_rate=_VECTOR_RATE * (min(1, rate / self._usual[0]) or 1),
                    dropout=_DROPOUT,
                    vector_squares=self.state["vector_squares"],
                    seed=seed,
                )

            loss += sum(_parallel.run(fit, parts))
        self._shrink_vectors()
        # A group's weight is its proposal plus a counterweight, which stays.
        field.weights[field.first_group : field.first_word] += field.proposal - before
        return math.exp(loss / self._text.tokens)

    def _shrink_vectors(self) -> None:
        """Toward the class's. Rare words that met once would otherwise call for each other."""
        layout = self._run.field.layout
        if layout.vectors is not None:
            counts = np.bincount(self._text.words, minlength=layout.end)[:, None]
            for vectors in (layout.vectors.inputs, layout.vectors.outputs):
                vectors[: layout.end] *= counts / (counts + _VECTOR_PRIOR_COUNT)


def local_perplexity(field: Field, text: Corpus, threads: int) -> float:
    """The perplexity of q, which needs no normaliser."""

    def log_q(block: Corpus) -> float:
        return float(field.native.log_norms(field.layout.windows(block))[1].sum(dtype=np.float64))

    return math.exp(-sum(_parallel.stream(log_q, blocks(text, 1 << 13), threads)) / text.tokens)


def _parts(field: Field, text: Corpus, threads: int) -> list[tuple[bool, np.ndarray]]:
    """Work for each thread: whether it fits the classes, and which classes' words.

    They share no weight, so the result does not depend on timing. Vectors are shared by all.
    """
    layout = field.layout
    if threads == 1 or layout.vectors is not None:
        return [(True, np.ones(layout.classes, bool))]
    owners = np.arange(layout.classes) % min(threads - 1, 2)
    return [(True, owners < 0), *((False, owners == owner) for owner in np.unique(owners))]


def _penalty(shape: Shape) -> float:
    """The L2 penalty on a shape's weights.

    Long skips say little, and where many agree they make q's normaliser hard to flatten.
    """
    contiguous = "-" not in shape.placements[0]
    if "c" not in shape.kinds:
        return 0.5 if contiguous else 2.0 if shape.reach <= 3 and len(shape.kinds) == 1 else 24.0
    if contiguous:
        return 2.0 if len(shape.kinds) == 1 else 6.0
    return 6.0 if shape.reach <= 3 else 72.0


def _decays(field: Field) -> np.ndarray:
    decays = np.empty(field.first_word, np.float32)
    for number, shape in enumerate(field.layout.templates.shapes):
        for level in (CONTEXTS, GROUPS):
            span = field.span(number, level)
            decays[span] = _penalty(shape) / np.maximum(field.counts[span], 1)
    return decays
