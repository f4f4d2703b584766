"""The local start: fit q(word | history) by its likelihood. See src_c/trf/training/local.h."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.features.tables import CONTEXTS, GROUPS
from trfkit._trf.features.templates import Shape
from trfkit._trf.features.tree import Tree
from trfkit._trf.run import Run, blocks
from trfkit._trf.training.journal import Metrics


class LocalFit:
    """Passes of AdaGrad at falling rates. One that does not help the held-out text is the last."""

    name = "local start"

    def __init__(
        self,
        run: Run,
        text: ShardedText,
        valid: Corpus | None,
        fresh: bool = True,
        is_brief: bool = False,
    ) -> None:
        self._run, self._text, self._valid = run.child(self.name), text, valid
        field, potentials = run.field, run.field.word_potentials
        self._usual = settings.RATES_BESIDE_POTENTIALS if potentials else settings.LOCAL_RATES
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
        self._squares = {
            f"{prefix}squares": np.full(size, settings.FIRST_SQUARE, np.float32)
            for prefix, size in sizes.items()
        }
        self.state = self._squares | {"perplexities": np.full(2, np.inf)}  # Of the last two passes.

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        perplexities = self.state["perplexities"]
        for step in range(done + 1, self.steps + 1):
            rate = self._rates[step - 1][0]
            if perplexities[1] > perplexities[0] and rate <= self._usual[-2]:
                return
            metrics = {"train_perplexity": self._pass(self._run.child(step), step - 1)}
            if self._valid is not None:
                metrics["valid_perplexity"] = _perplexity(self._run, self._valid)
                perplexities[:] = perplexities[1], metrics["valid_perplexity"]
            yield step, metrics

    def _pass(self, run: Run, earlier: int) -> float:
        field, text, (rate, last_rate) = run.field, self._text, self._rates[earlier]
        assert field.proposal is not None
        # A group's weight is its proposal plus a counterweight, which stays.
        group_weights = field.weights[field.tree.first_group : field.tree.first_word]
        group_weights -= field.proposal
        squares, *potential_squares = self._squares.values()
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
        group_weights += field.proposal
        return math.exp(loss / text.tokens)


def _perplexity(run: Run, text: Corpus) -> float:
    """That of q, which needs no normaliser."""
    parts = parallel.stream(run.field.log_q, blocks(text, 1 << 13), run.threads)
    return math.exp(-sum(part.sum() for part in parts) / text.tokens)


def penalty(shape: Shape) -> float:
    """The L2 penalty on a shape's weights."""
    has_classes, is_single = "c" in shape.kinds, len(shape.kinds) == 1
    if "-" not in shape.placements[0]:
        kind = "bigram" if has_classes and is_single else "n-gram"
    else:
        kind = "short skip" if shape.reach <= 3 and (has_classes or is_single) else "long skip"
    return (settings.CLASS_PENALTIES if has_classes else settings.WORD_PENALTIES)[kind]


def _decays(tree: Tree) -> np.ndarray:
    decays = np.empty(tree.first_word, np.float32)
    for number, shape in enumerate(tree.layout.templates.shapes):
        for level in (CONTEXTS, GROUPS):
            span = tree.span(number, level)
            decays[span] = penalty(shape) / np.maximum(tree.counts[span], 1)
    return decays
