"""From q to a random field: learn the counterweights of src_c/trf/flatten_simd.c."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.repeats import cancel_repeats
from trfkit._lm.trf.stages import Metrics, Run, blocks

Examples = tuple[np.ndarray, np.ndarray]  # Windows, and the two log normalisers of each.

_FIRST_VARIANCE, _NOISE, _LEAST_VARIANCE = 0.05, 0.05, 1e-4
_VECTOR_RATE = 0.1
# A swarm for each: its sharpness and its greed. See src_c/trf/particles.h.
Temper = tuple[float, float]
_TEMPERS = ((1, 1), (1, 1), (1, 2), (1, 4))
_PARTICLES, _HORIZON = 128, 40
_ROUNDS_A_STEP = 10
_WINDOWS_A_WORD = 3
_FENCE_SLOPE, _FENCED_SHARE = 1.5, 0.995
_FENCE_SENTENCES, _FENCE_WINDOWS = 2000, 40_000


class Flattening:
    """One pass over the text, to meet every context, and then rounds on the field's own particles.

    Particles crowd to wherever the field still has too much weight, which is how loops are found
    and removed.
    """

    name = "flattening"

    def __init__(self, run: Run, text: Corpus | None) -> None:
        self._run, self._text, field = run / self.name, text, run.field
        windows = _WINDOWS_A_WORD * max(text.tokens if text else 0, len(field) // 12)
        if field.layout.vectors is not None:
            windows *= 3
        windows_a_step = _ROUNDS_A_STEP * len(_TEMPERS) * _PARTICLES * _HORIZON
        self.steps = 1 + math.ceil(windows / windows_a_step)
        self.state = {"variances": np.full(field.first_word, _FIRST_VARIANCE, np.float32)}

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        for step in range(done + 1, self.steps + 1):
            if step == 1 and self._text is not None:
                fence_in(self._run, self._text)
                batches = self._of_text(self._text)
            else:
                batches = swarm_examples(self._run / step, _TEMPERS, _ROUNDS_A_STEP)
            cooling = min(1, 2 * (self.steps + 1 - step) / self.steps)
            residual = flatten(self._run, batches, self.state["variances"], cooling)
            if step == self.steps:
                cancel_repeats(self._run.field)
            yield step, {"residual": residual}

    def _of_text(self, text: Corpus) -> Iterator[Examples]:
        # The normalisers are q's, which flattening leaves alone, so other threads can run ahead.
        return _parallel.stream(
            lambda block: examples(self._run, self._run.field.layout.windows(block)),
            blocks(text),
            self._run.threads,
        )


def fence_in(run: Run, text: Corpus) -> None:
    """Put the fence of src_c/trf/vectors.h around most of the text's values of H."""
    layout = run.field.layout
    if layout.vectors is None:
        return
    sample = text.take(run.dice.generator().permutation(len(text))[:_FENCE_SENTENCES])
    summaries = layout.summaries(layout.windows(sample)[:_FENCE_WINDOWS]).astype(np.float64)
    centre = summaries.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(summaries.T))
    # The floor keeps a tiny text, whose H spans few directions, from fencing off the rest.
    whitening = _FENCE_SLOPE * axes / np.sqrt(np.maximum(variances, 0.01))
    layout.vectors.fence[:] = np.vstack([whitening, -centre @ whitening])
    distances = np.linalg.norm((summaries - centre) @ whitening, axis=1)
    layout.vectors.radius[:] = np.quantile(distances, _FENCED_SHARE)


def examples(run: Run, windows: np.ndarray) -> Examples:
    return windows, run.field.native.log_norms(windows)[0]


def swarm_examples(
    run: Run, tempers: Sequence[Temper], rounds: int, suspects: np.ndarray | None = None
) -> Iterator[Examples]:
    """Every step that some swarms take. Each round is grown when the last has been learnt.

    Greedy swarms open with random words, or `suspects`, and so reach where q seldom leads.
    """
    horizon = min(_HORIZON, 2 * run.lengths.longest)
    words = np.arange(run.field.layout.end, dtype=np.int32) if suspects is None else suspects

    def grow(job: tuple[Temper, int]) -> Examples:
        (sharpness, greed), seed = job
        openers = np.random.default_rng(seed).choice(words, _PARTICLES) if greed > 1 else None
        *_, windows, log_norms = run.field.native.grow(
            _PARTICLES,
            horizon,
            seed,
            sharpness=sharpness,
            greed=greed,
            openers=openers,
            record=True,
        )
        return (windows, log_norms) if sharpness == 1 else examples(run, windows)

    for number in range(rounds):
        jobs = zip(tempers, (run.dice / number).seeds(len(tempers)), strict=True)
        swarms = _parallel.stream(grow, jobs, run.threads)
        windows, log_norms = map(np.concatenate, zip(*swarms, strict=True))
        # Neighbours in a swarm are near copies, and a run of them would drag the vectors along.
        order = (run.dice / number).generator().permutation(len(windows))
        yield windows[order], log_norms[order]


def flatten(run: Run, batches: Iterable[Examples], variances: np.ndarray, cooling: float) -> float:
    """Learn from the examples, and give the root mean square of the residuals that were met."""
    squares, count = 0.0, 0
    for windows, log_norms in batches:
        squares += run.field.native.flatten(
            windows,
            log_norms,
            variances=variances,
            noise=_NOISE,
            least_variance=_LEAST_VARIANCE * cooling,
            vector_rate=_VECTOR_RATE * cooling,
        ).sum()
        count += len(windows)
    return math.sqrt(squares / count)
