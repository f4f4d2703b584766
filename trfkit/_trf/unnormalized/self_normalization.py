"""Self-normalisation: from a softmax to a field that scores with no sum over rival words.

Each context learns a bias that cancels the log of that sum. See
src_c/trf/training/self_normalize_simd.c.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field, Run, blocks
from trfkit._trf.reshaping import token_count
from trfkit._trf.selection import longest_ngram
from trfkit._trf.tree import CONTEXTS, GROUPS, WORDS, FeatureTree, symbol
from trfkit._trf.unnormalized.sampling import grow

Examples = tuple[np.ndarray, np.ndarray]  # Windows, and the two log normalisers of each.
_CONTEXTS_AT_ONCE, _WINDOWS_AT_ONCE = 1 << 13, 1 << 16
_RECITAL_VARIANCE = 0.5  # Ten times the noise, so a context seen once takes 90% of its residual.


def self_normalize(run: Run, text: Corpus | None, callback: Callback | None) -> None:
    """Learn the field's context biases: on `text`, to meet every context, and then on particles.

    Particles crowd to wherever the field still has too much weight, which is how loops are found
    and removed. The regression leaves out the n-grams that are solved at its end, since it matters
    only where none of them holds.
    """
    field, least = run.field, _deciding_size(run.field)
    solved = [number for size, number in field.layout.templates.ngrams if size >= least]
    partial = replace(run.child("self-normalisation"), field=field.without(solved))
    variances = np.full(field.tree.first_word, settings.FIRST_VARIANCE, np.float32)
    if text is not None:
        for potential in field.word_potentials:
            potential.before_self_normalizing(text, partial.seeds.generator())
        met = map(field.layout.windows, blocks(text))
        recited = () if solved else _recited(field.tree, partial.child("recital").seeds.generator())
        # The targets are the softmax's, which stays as it is, so other threads can run ahead.
        batches = parallel.stream(
            lambda some: examples(partial, some), chain(recited, met), run.threads
        )
        regress(partial, batches, variances, 1)
    windows = settings.WINDOWS_PER_WORD * min(token_count(field.tree), settings.LARGE_TEXT)
    windows *= settings.WINDOWS_FOR_POTENTIALS if field.word_potentials else 1
    sets = settings.ROUNDS_PER_STEP * len(settings.REGRESSION_TEMPERS)
    steps = math.ceil(windows / (sets * settings.REGRESSION_PARTICLES * settings.HORIZON))
    for step in range(steps):
        batches = particle_examples(partial.child(step), settings.REGRESSION_TEMPERS)
        residual = regress(partial, batches, variances, min(1, 2 * (steps - step) / steps))
        report(callback, "self-normalising", step + 1, steps, residual=residual)
    if text is not None and not solved:
        _cancel_recited(run)
    finish(run)


def _cancel_recited(run: Run) -> None:
    """Let the rare contexts of the longest n-grams cancel what is left in the training text.

    Particles have pulled the biases that it shares with other text back to that text's sums. A
    common context stays as they left it, since they do meet its histories.
    """
    tree, number = run.field.tree, longest_ngram(run.field.layout)
    if number is None:
        return
    variances = np.zeros(tree.first_word, np.float32)
    for span in tree.span(number, CONTEXTS), tree.span(number, GROUPS):
        variances[span] = _RECITAL_VARIANCE / np.maximum(tree.counts[span], 1) ** 2
    recited = _recited(tree, run.seeds.child("last recital").generator())
    regress(
        run, parallel.stream(lambda some: examples(run, some), recited, run.threads), variances, 0
    )


def _recited(tree: FeatureTree, rng: "np.random.Generator") -> Iterator[np.ndarray]:
    """Windows of the training text, put together again from its longest n-grams.

    Features that reach past those learn the text by heart together. Its windows then have far
    larger sums than their n-grams have elsewhere, and draws from q do not meet them. Each n-gram is
    led up to by one that ends in its context; where it matters, there is only one.
    """
    if (number := longest_ngram(tree.layout)) is None:
        return
    table, index, end = tree.table(number), native.KeyIndex(), tree.layout.end
    owners, order = table.owners(WORDS), rng.permutation(len(table.words))
    ngrams = np.column_stack([table.contexts[owners], symbol(table.words)])
    index.add(table.keys(0, CONTEXTS))
    tails = index.add(native.keys(0, ngrams[:, 1:].copy(), symbol(order), CONTEXTS, None))
    leaders = np.full(len(index), -1)
    leaders[tails] = order
    # The n-gram -1 stands before a sentence, and leads to itself.
    before, firsts = np.append(leaders[owners], -1), np.append(ngrams[:, 0], np.int32(end))
    order = order[: settings.SAMPLE_TOKENS]
    for chosen in np.split(order, range(_WINDOWS_AT_ONCE, len(order), _WINDOWS_AT_ONCE)):
        columns = [ngrams[chosen]]
        for _ in range(tree.layout.templates.reach - table.contexts.shape[1]):
            columns.insert(0, firsts[chosen := before[chosen]])
        yield np.column_stack(columns)


def examples(run: Run, windows: np.ndarray) -> Examples:
    return windows, run.field.native.log_norms(windows)[0]


def particle_examples(
    run: Run, tempers: Sequence[settings.Temper], suspects: np.ndarray | None = None
) -> Iterator[Examples]:
    """Every step that some particle sets take. Each round is grown when the last has been learnt.

    Tempered sets open with random words, or `suspects`, and so reach where q seldom leads.
    """
    horizon = min(settings.HORIZON, 2 * run.lengths.longest)
    words = np.arange(run.field.layout.end, dtype=np.int32) if suspects is None else suspects

    def steps(job: tuple[settings.Temper, int]) -> Examples:
        (power, tempering), seed = job
        count = settings.REGRESSION_PARTICLES
        first = np.random.default_rng(seed).choice(words, (count, 1)) if tempering > 1 else None
        found = grow(run.field, count, horizon, seed, job[0], first_words=first, record=True)
        return (found.windows, found.log_norms) if power == 1 else examples(run, found.windows)

    for number in range(settings.ROUNDS_PER_STEP):
        jobs = zip(tempers, run.seeds.child(number).take(len(tempers)), strict=True)
        grown = parallel.stream(steps, jobs, run.threads)
        windows, log_norms = map(np.concatenate, zip(*grown, strict=True))
        # Neighbours in a set are near copies, and a run of them would drag the potentials along.
        order = run.seeds.child(number).generator().permutation(len(windows))
        yield windows[order], log_norms[order]


def regress(run: Run, batches: Iterable[Examples], variances: np.ndarray, cooling: float) -> float:
    """Learn from the examples, and give the root mean square of the residuals that were met."""
    squares, count = 0.0, 0
    for windows, log_norms in batches:
        squares += run.field.native.regress(
            windows,
            log_norms,
            variances=variances,
            noise=settings.NOISE,
            least_variance=settings.MIN_VARIANCE * cooling,
            potential_rate=settings.BIAS_RATE * cooling,
        ).sum()
        count += len(windows)
    return math.sqrt(squares / max(count, 1))


def finish(run: Run) -> None:
    """Set the context biases that need no regression, after the others have moved."""
    _cancel_repeats(run.field)
    if not run.field.word_potentials:
        _solve_ngrams(run)


def _deciding_size(field: Field) -> float:
    """How many words in a row decide all the terms but those of longer n-grams."""
    templates = field.layout.templates
    ngrams = {number for _, number in templates.ngrams}
    used = (n for n in field.tree.table_numbers if n not in ngrams and len(field.tree.contexts(n)))
    others = (templates.shapes[number] for number in used)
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
