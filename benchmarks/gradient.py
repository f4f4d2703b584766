"""How far the reference task's gradient is from what one core can do.

python -m benchmarks.gradient

Operations and bytes are counted from the data: those that the method needs, with no padding. The
machine's limits are NumPy's best, for a matrix product and for reading an array as large as what
the gradient touches. Set OPENBLAS_NUM_THREADS=1.
"""

import time
from collections.abc import Callable

import numpy as np

from benchmarks import harness
from trfkit import CRF, TaggedFile
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tagged_file import open_input
from trfkit._tagging.training.dataset import DatasetReader
from trfkit._tagging.training.likelihood import ChainLikelihood

EXP_OPERATIONS = 20
SIDE = 768


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(20):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def reading_speed(size: int) -> float:
    array = np.ones(size // 4, np.int32)
    repeats = max(1, 2**26 // size)
    return size * repeats / least_seconds(lambda: [array.max() for _ in range(repeats)])


def main() -> None:
    harness.heading("The reference task's gradient, for each token, on one thread")
    file = TaggedFile(harness.corpus("conll2000/train.txt.xz"))
    chain = CRF(template="conll2000", l2=1, max_iterations=20, threads=1).fit(file)._chain
    weights, labels = chain.weights, len(chain.labels)
    data = DatasetReader(
        open_input(file), chain.features, LabelCoder(chain.labels), grow=False
    ).dataset()
    likelihood = ChainLikelihood.of(chain, data, np.zeros(labels), 1).get(0)
    point, tokens = weights.values.astype(np.float64), data.census.tokens
    seconds = least_seconds(lambda: likelihood.evaluate(point, np.empty_like(point))) / tokens

    sizes, entries = np.diff(weights.offsets), data.first.attributes
    used, links = sizes[entries].sum() / tokens, sizes[-1]
    # A weight is added to a score and a residual to its gradient. A link has three multiply-adds.
    operations = 2 * used + 6 * links + labels * (EXP_OPERATIONS + 10)
    # A weight is read, and its gradient read and written, wherever it is used.
    cached = 12 * used
    # Once in all: the entries and labels, then each weight's place, value and gradient.
    streamed = (4 * len(entries) + 8 * tokens + (4 + 8 + 8) * len(point)) / tokens
    square = np.ones((SIDE, SIDE), np.float32)
    limits = {
        "operations": (operations, 2 * SIDE**3 / least_seconds(lambda: square @ square)),
        "bytes of weights": (cached, reading_speed(8 * len(point))),
        "bytes read once": (streamed, reading_speed(int(streamed * tokens))),
    }
    harness.figure("nanoseconds", 1e9 * seconds)
    for name, (count, speed) in limits.items():
        harness.figure(name, count)
        harness.figure(f"{name}: the machine's, in a nanosecond", speed / 1e9)
        harness.figure(f"{name}: times the limit", seconds / (count / speed))
    total = sum(count / speed for count, speed in limits.values())
    harness.figure("times the three limits' sum", seconds / total)


if __name__ == "__main__":
    main()
