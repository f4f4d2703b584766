"""From q to a random field: learn the counterweights of src_c/trf/flatten_simd.c."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf.stages import Metrics, Run, blocks

Examples = tuple[np.ndarray, np.ndarray]  # Windows, and the two log normalisers of each.

FIRST_VARIANCE, NOISE, LEAST_VARIANCE = 0.05, 0.05, 1e-4
VECTOR_RATE = 0.1
# One swarm for each. Those above 1 seek out the sentences that have too much weight.
SHARPNESS = (1.0, 1.0, 1.0, 1.0)
_PARTICLES, _HORIZON = 128, 40
_ROUNDS_A_STEP = 10
WINDOWS_A_WORD = 3


class Flattening:
    """One pass over the text, to meet every context, and then rounds on the field's own particles.

    Particles crowd to wherever the field still has too much weight, which is how loops are found
    and removed.
    """

    name = "flattening"

    def __init__(self, run: Run, text: Corpus | None) -> None:
        self._run, self._text, field = run / self.name, text, run.field
        windows = WINDOWS_A_WORD * max(text.tokens if text else 0, len(field) // 12)
        if field.layout.vectors is not None:
            windows *= 3
        windows_a_step = _ROUNDS_A_STEP * len(SHARPNESS) * _PARTICLES * _HORIZON
        self.steps = 1 + math.ceil(windows / windows_a_step)
        self.state = {"variances": np.full(field.first_word, FIRST_VARIANCE, np.float32)}

    def run(self, done: int) -> Iterator[tuple[int, Metrics]]:
        for step in range(done + 1, self.steps + 1):
            if step == 1 and self._text is not None:
                batches = self._of_text(self._text)
            else:
                batches = swarm_examples(self._run / step, SHARPNESS, _ROUNDS_A_STEP)
            cooling = min(1, 2 * (self.steps + 1 - step) / self.steps)
            residual = flatten(self._run, batches, self.state["variances"], cooling)
            yield step, {"residual": residual}

    def _of_text(self, text: Corpus) -> Iterator[Examples]:
        # The normalisers are q's, which flattening leaves alone, so other threads can run ahead.
        return _parallel.stream(
            lambda block: examples(self._run, self._run.field.layout.windows(block)),
            blocks(text),
            self._run.threads,
        )


def examples(run: Run, windows: np.ndarray) -> Examples:
    return windows, run.field.native.log_norms(windows)[0]


def swarm_examples(run: Run, sharpnesses: Iterable[float], rounds: int) -> Iterator[Examples]:
    """Every step that some swarms take. Each round is grown when the last has been learnt."""
    horizon = min(_HORIZON, 2 * run.lengths.longest)

    def grow(job: tuple[float, int]) -> Examples:
        sharpness, seed = job
        *_, windows, log_norms = run.field.native.grow(
            _PARTICLES, horizon, seed, sharpness=sharpness, record=True
        )
        return (windows, log_norms) if sharpness == 1 else examples(run, windows)

    sharpnesses = list(sharpnesses)
    for number in range(rounds):
        jobs = zip(sharpnesses, (run.dice / number).seeds(len(sharpnesses)), strict=True)
        yield from list(_parallel.stream(grow, jobs, run.threads))


def flatten(run: Run, batches: Iterable[Examples], variances: np.ndarray, cooling: float) -> float:
    """Learn from the examples, and give the root mean square of the residuals that were met."""
    squares, count = 0.0, 0
    for windows, log_norms in batches:
        squares += run.field.native.flatten(
            windows,
            log_norms,
            variances=variances,
            noise=NOISE,
            least_variance=LEAST_VARIANCE * cooling,
            vector_rate=VECTOR_RATE * cooling,
        ).sum()
        count += len(windows)
    return math.sqrt(squares / count)
