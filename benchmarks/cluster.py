"""What an iteration costs on a Dask cluster, and where more workers stop helping.

With n workers an iteration takes about work / n + n · toll, since every worker's vectors pass
through one scheduler and one client. That is least at n = √(work / toll). The work is measured
locally on one thread, and the toll is what one worker adds to it.
"""

import logging
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import trfkit
from benchmarks import harness
from benchmarks.loopback import Loopback
from benchmarks.maxent_data import write_task
from benchmarks.trf_models import Workshop, main, ptb
from trfkit._lm.trf import settings
from trfkit._lm.trf.training import joint

ITERATIONS = 25
Work = Callable[[int, Callable[[], None]], object]  # Given threads, ticks after each iteration.


def iteration(work: Work, threads: int) -> tuple[float, float]:
    """The median seconds, and bytes over the loopback interface."""
    ticks = []
    counter = Path("/sys/class/net/lo/statistics/tx_bytes")
    work(threads, lambda: ticks.append((time.perf_counter(), int(counter.read_text()))))
    seconds, sent = (
        statistics.median(b - a for a, b in pairwise(column)) for column in zip(*ticks, strict=True)
    )
    return seconds, sent


def compare(work: Work) -> None:
    alone = iteration(work, 1)[0]
    harness.figure("  local, one thread: ms", 1000 * alone)
    harness.figure("  local, two threads: ms", 1000 * iteration(work, 2)[0])
    seconds = {}
    with Loopback() as loopback:
        for workers in (1, 2):
            loopback.scale(workers)
            with trfkit.use_cluster(loopback.address):
                seconds[workers], sent = iteration(work, 1)
            harness.figure(f"  {workers} workers: ms", 1000 * seconds[workers])
            harness.figure(f"  {workers} workers: MB sent", sent / 1e6)
    toll = max(seconds[1] - alone, 1e-4)
    harness.figure("  workers past which it slows, worked out", math.sqrt(alone / toll))


def training(model: trfkit.CRF | trfkit.MaxEnt, data: object) -> Work:
    def work(threads: int, tick: Callable[[], None]) -> None:
        model.set_params(threads=threads)
        model.fit(data, callback=lambda progress: progress.stage == "lbfgs" and tick())

    return work


def chunks(_: Workshop) -> None:
    options = {"sgd_passes": 0}
    model = trfkit.CRF(template="conll2000", max_iterations=ITERATIONS, algorithm_options=options)
    compare(training(model, trfkit.TaggedFile(harness.corpus("conll2000/train.txt.xz"))))


def maxent(workshop: Workshop) -> None:
    examples = write_task(harness.corpus("conll2000"), "train", workshop.folder)
    compare(training(trfkit.MaxEnt(pairs="seen", max_iterations=ITERATIONS), examples))


def chains(workshop: Workshop) -> None:
    """Joint SA after the local start."""
    model = trfkit.load(workshop.ptb("default").path)
    text = model._vocabulary.encode(ptb("valid"))

    def work(threads: int, tick: Callable[[], None]) -> None:
        run = model.set_params(threads=threads)._run(0)
        run = replace(run, field=replace(run.field, weights=run.field.weights.copy()))
        stage = joint.JointApproximation(run, text, None, settings.FOR_SENTENCE_POTENTIALS)
        for _ in range(ITERATIONS):
            stage.sample()
            tick()

    compare(work)


if __name__ == "__main__":
    logging.getLogger("trfkit").setLevel(logging.ERROR)  # Each training ends at its limit.
    main(
        "A cluster on one machine",
        {part.__name__: part for part in (chunks, maxent, chains)},
    )
