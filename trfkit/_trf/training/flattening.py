"""From q to a random field: learn the counterweights of src_c/trf/training/flatten_simd.c."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.features.repeats import longest_ngram
from trfkit._trf.features.tables import CONTEXTS
from trfkit._trf.field import Field
from trfkit._trf.run import Run, blocks
from trfkit._trf.sampling import particles
from trfkit._trf.training.journal import Metrics

Examples = tuple[np.ndarray, np.ndarray]  # Windows, and the two log normalisers of each.
_CONTEXTS_AT_ONCE = 1 << 13


class Flattening:
    """One pass over the text, to meet every context, and then rounds on the field's own particles.

    Particles crowd to wherever the field still has too much weight, which is how loops are found
    and removed. The regression leaves out the n-grams that are solved at its end, since it matters
    only where none of them holds.
    """

    name = "flattening"

    def __init__(self, run: Run, text: ShardedText | None, is_brief: bool = False) -> None:
        self._whole, self._text, field = run, text, run.field
        least = _deciding_size(field)
        solved = [number for size, number in field.layout.templates.ngrams if size >= least]
        self._run = replace(run.child(self.name), field=field.without(solved))
        words = max(text.tokens if text else 0, len(field.tree) // settings.FEATURES_PER_WORD)
        if is_brief:  # Particles meet little that is new in the further words.
            words = max(settings.LARGE_TEXT, words // settings.BRIEF_FLATTENING)
        windows = settings.WINDOWS_PER_WORD * words
        if field.word_potentials:
            windows *= settings.WINDOWS_FOR_POTENTIALS
        swarms = settings.ROUNDS_PER_STEP * len(settings.FLATTENING_TEMPERS)
        windows_a_step = swarms * settings.FLATTENING_PARTICLES * settings.HORIZON
        self.steps = 1 + math.ceil(windows / windows_a_step)
        self.state = {
            "variances": np.full(field.tree.first_word, settings.FIRST_VARIANCE, np.float32)
        }

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        for step in range(done + 1, self.steps + 1):
            if step == 1 and self._text is not None:
                for potential in self._run.field.word_potentials:
                    potential.before_flattening(self._text, self._run.seeds.generator())
                batches = self._of_text(self._text)
            else:
                batches = swarm_examples(self._run.child(step), settings.FLATTENING_TEMPERS)
            cooling = min(1, 2 * (self.steps + 1 - step) / self.steps)
            residual = flatten(self._run, batches, self.state["variances"], cooling)
            if step == self.steps:
                finish(self._whole)
            yield step, {"residual": residual}

    def _of_text(self, text: ShardedText) -> Iterator[Examples]:
        # The normalisers are q's, which flattening leaves alone, so other threads can run ahead.
        return parallel.stream(
            lambda block: examples(self._run, self._run.field.layout.windows(block)),
            (block for shard in text for block in blocks(shard)),
            self._run.threads,
        )


def examples(run: Run, windows: np.ndarray) -> Examples:
    return windows, run.field.native.log_norms(windows)[0]


def swarm_examples(
    run: Run, tempers: Sequence[settings.Temper], suspects: np.ndarray | None = None
) -> Iterator[Examples]:
    """Every step that some swarms take. Each round is grown when the last has been learnt.

    Tempered swarms open with random words, or `suspects`, and so reach where q seldom leads.
    """
    horizon = min(settings.HORIZON, 2 * run.lengths.longest)
    words = np.arange(run.field.layout.end, dtype=np.int32) if suspects is None else suspects

    def grow(job: tuple[settings.Temper, int]) -> Examples:
        (power, tempering), seed = job
        count = settings.FLATTENING_PARTICLES
        first = np.random.default_rng(seed).choice(words, (count, 1)) if tempering > 1 else None
        swarm = particles.grow(
            run.field, count, horizon, seed, job[0], first_words=first, record=True
        )
        return (swarm.windows, swarm.log_norms) if power == 1 else examples(run, swarm.windows)

    for number in range(settings.ROUNDS_PER_STEP):
        jobs = zip(tempers, run.seeds.child(number).take(len(tempers)), strict=True)
        swarms = parallel.stream(grow, jobs, run.threads)
        windows, log_norms = map(np.concatenate, zip(*swarms, strict=True))
        # Neighbours in a swarm are near copies, and a run of them would drag the potentials along.
        order = run.seeds.child(number).generator().permutation(len(windows))
        yield windows[order], log_norms[order]


def flatten(run: Run, batches: Iterable[Examples], variances: np.ndarray, cooling: float) -> float:
    """Learn from the examples, and give the root mean square of the residuals that were met."""
    squares, count = 0.0, 0
    for windows, log_norms in batches:
        squares += run.field.native.flatten(
            windows,
            log_norms,
            variances=variances,
            noise=settings.NOISE,
            least_variance=settings.MIN_VARIANCE * cooling,
            potential_rate=settings.COUNTERWEIGHT_RATE * cooling,
        ).sum()
        count += len(windows)
    return math.sqrt(squares / count)


def finish(run: Run) -> None:
    """Set the counterweights that need no regression, after the others have moved."""
    _cancel_repeats(run.field)
    if not run.field.word_potentials:
        _solve_ngrams(run)


def _deciding_size(field: Field) -> float:
    """So many words in a row decide all the terms but those of longer n-grams."""
    templates = field.layout.templates
    ngrams = {number for _, number in templates.ngrams}
    others = (shape for number, shape in enumerate(templates.shapes) if number not in ngrams)
    return math.inf if field.word_potentials else max(shape.reach for shape in others)


def _solve_ngrams(run: Run) -> None:
    """Make s(w | h) exactly ln q(w | h) after each run of words that decides all the features.

    Those are the runs that reach as far as any other pattern, or to the sentence's start; w's class
    must have followed one. So memorised text, and any loop through it, gains no weight.
    """
    field, tree, least = run.field, run.field.tree, _deciding_size(run.field)

    def solve(job: tuple[int, int]) -> None:
        number, first = job
        histories = tree.contexts(number)[first : first + _CONTEXTS_AT_ONCE]
        decide = (histories.shape[1] >= least) | (histories[:, 0] == field.layout.end)
        contexts = tree.table_starts[number] + first + np.flatnonzero(decide)
        field.native.solve(contexts.astype(np.int32), histories[decide])

    for _, number in field.layout.templates.ngrams:
        firsts = range(0, len(tree.contexts(number)), _CONTEXTS_AT_ONCE)
        list(parallel.stream(solve, ((number, first) for first in firsts), run.threads))


def _cancel_repeats(field: Field) -> None:
    """Bring the loop of each repeated word down to its probability under q."""
    if (number := longest_ngram(field.layout)) is None:
        return
    span, contexts = field.tree.span(number, CONTEXTS), field.tree.contexts(number)
    rows = np.flatnonzero(
        (field.tree.counts[span] == 0) & (contexts == contexts[:, :1]).all(axis=1)
    )
    length = field.layout.templates.reach + 1
    loops = contexts[rows, :1].repeat(length, axis=1)
    stream = field.layout.stream(Corpus.from_rows(loops))
    settled = field.native.score(stream)[length - 1 :: length + 1]
    field.weights[span][rows] -= np.maximum(settled - field.native.log_norms(loops)[1], 0)
