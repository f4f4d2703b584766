"""Fitting the reference model's softmax by its likelihood. See src_c/trf/training/local.h."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.field import Metrics, Run, blocks
from trfkit._trf.tree import CONTEXTS, GROUPS, FeatureTree


class SoftmaxFit:
    """Passes of AdaGrad at falling rates. A field that is not new gets only the last two."""

    def __init__(
        self,
        run: Run,
        text: ShardedText,
        valid: Corpus | None,
        fresh: bool = True,
        is_brief: bool = False,
        name: str = "reference model",
    ) -> None:
        self._run, self._text, self._valid, self.name = run.child("softmax"), text, valid, name
        field, potentials = run.field, run.field.word_potentials
        self._usual = settings.RATES_BESIDE_POTENTIALS if potentials else settings.SOFTMAX_RATES
        rates = list(self._usual if fresh else self._usual[-2:])
        if fresh and potentials:
            rates[:0] = [0.0] * settings.PASSES_ALONE
        self._rates = [(rate, rate) for rate in rates]  # At the start and the end of each pass.
        if fresh and is_brief and not potentials:
            is_very_large = text.tokens > settings.VERY_LARGE_TEXT
            bounds = settings.VERY_LARGE_RATES if is_very_large else settings.BRIEF_RATES
            self._rates = list(pairwise(bounds))
        self.steps = len(self._rates)
        self._decays = _decays(field.tree)
        sizes = {"": len(field.tree)} | {each.prefix: each.square_count for each in potentials}
        self.state = {
            f"{prefix}squares": np.full(size, settings.FIRST_SQUARE, np.float32)
            for prefix, size in sizes.items()
        }

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        for step in range(done + 1, self.steps + 1):
            metrics = {"train_perplexity": self._pass(self._run.child(step), step - 1)}
            if self._valid:
                metrics["valid_perplexity"] = _perplexity(self._run, self._valid)
            yield step, metrics

    def _pass(self, run: Run, earlier: int) -> float:
        field, text, (rate, last_rate) = run.field, self._text, self._rates[earlier]
        squares, *potential_squares = self.state.values()
        potential_rate = settings.POTENTIAL_RATE * (min(1, rate / self._usual[0]) or 1)
        descents = [(potential_rate, settings.DROPOUT, each) for each in potential_squares]

        # Batches grow as a kind of weight is fitted, and features start after the potentials.
        done = text.tokens * sum(bool(each) == bool(rate) for each, _ in self._rates[:earlier])
        shuffled, loss = text.shuffled(run.seeds.generator()), 0.0
        for piece in (each for shard in shuffled for each in blocks(shard, settings.PIECE_TOKENS)):
            stream, [seed] = field.layout.stream(piece), run.seeds.child(done).take(1)
            threads = run.threads if done >= settings.TOKENS_BEFORE_THREADS else 1
            now = rate + (last_rate - rate) * (done % text.tokens) / text.tokens
            loss += field.native.fit(
                stream, seed, done, now, self._decays, squares, descents, threads
            )
            done += piece.tokens
        for potential in field.word_potentials:
            potential.after_pass(text)
        return math.exp(loss / text.tokens)


def _perplexity(run: Run, text: Corpus) -> float:
    """Perplexity of the text under the softmax alone."""
    parts = parallel.stream(run.field.log_q, blocks(text, 1 << 13), run.threads)
    return math.exp(-sum(part.sum() for part in parts) / text.tokens)


def _decays(tree: FeatureTree) -> np.ndarray:
    """The penalty that each row takes at each step, so that over a pass it takes it once."""
    decays = np.empty(tree.first_word, np.float32)
    for number, shape in enumerate(tree.layout.templates.shapes):
        for level in (CONTEXTS, GROUPS):
            span = tree.span(number, level)
            decays[span] = shape.penalty / np.maximum(tree.counts[span], 1)
    return decays
