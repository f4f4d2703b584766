"""What an iteration costs on a Dask cluster, where more workers stop helping, and their room.

With n workers an iteration takes about work / n + n · toll, since every worker's vectors pass
through one scheduler and one client. That is least at n = √(work / toll). The work is measured
locally on one thread, and the toll is what one worker adds to it.
"""

import logging
import lzma
import math
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness
from benchmarks.loopback import Loopback, capped
from benchmarks.maxent_data import write_task
from benchmarks.trf_models import Workshop, main, ptb
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.unnormalized import joint

ITERATIONS = 25
WORKERS, WORKER_MIB, COPIES, FILES = 4, 512, 10, 16
# The command, with no limit on the data that it holds in memory.
_HELD_WHOLE = """
import math, trfkit._cli, trfkit._maxent.training as a, trfkit._tagging.training.dataset as b
a.WHOLE_BYTES = b.WHOLE_BYTES = math.inf
trfkit._cli.main()
"""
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
    """Joint SA from zero."""
    model = trfkit.load(workshop.ptb("zero-start", "--init", "zero", "--max-iterations", 0).path)
    text = model._vocabulary.encode(ptb("valid"))

    def work(threads: int, tick: Callable[[], None]) -> None:
        run = model.set_params(threads=threads)._run(0)
        run = replace(run, field=replace(run.field, weights=run.field.weights.copy()))
        stage = joint.JointApproximation(run, ShardedText.of(text), None, settings.FROM_ZERO)
        for _ in range(ITERATIONS):
            stage.sample()
            tick()

    compare(work)


def traffic(workshop: Workshop) -> None:
    """The bytes of an iteration: on shards of one file, and on the workers' own files."""
    options = {"max_iterations": ITERATIONS}
    crf = trfkit.CRF(template="conll2000", algorithm_options={"sgd_passes": 0}, **options)
    tasks = (
        ("CRF", crf, _chunks()),
        ("maxent", trfkit.MaxEnt(pairs="seen", **options), _examples(workshop)),
    )
    with Loopback() as loopback:
        loopback.scale(WORKERS)
        for name, model, items in tasks:
            folder = _spread(items, workshop.folder / f"{name}-{WORKERS}", WORKERS)
            (file := folder.with_suffix(".txt")).write_bytes(b"".join(items))
            for kind, data in ("one file", file), ("a folder", folder):
                with trfkit.use_cluster(loopback.address):
                    seconds, sent = iteration(training(model, data), 1)
                harness.figure(f"  {name}, {kind}: {1000 * seconds:.0f} ms; MB sent", sent / 1e6)


def room_for_crf(workshop: Workshop) -> None:
    folder = _spread(_chunks() * COPIES, workshop.folder / "chunks", FILES)
    test = trfkit.TaggedFile(harness.corpus("conll2000/test.txt.xz"))
    command = "tagger", "train", folder, "--template", "conll2000"
    model = _room(command, workshop.folder, lambda model: np.concatenate(model.predict(test)))
    _mirror(("tagger", "tag", model, folder), workshop.folder)


def room_for_maxent(workshop: Workshop) -> None:
    folder = _spread(_examples(workshop) * COPIES, workshop.folder / "examples", FILES)
    test = write_task(harness.corpus("conll2000"), "test", workshop.folder)
    command = "maxent", "train", folder, "--pairs", "seen"
    _room(command, workshop.folder, lambda model: model.predict(test))


def room_for_scoring(workshop: Workshop) -> None:
    model, text = workshop.folder / "kn.model", harness.corpus("novels/train-1m.txt.xz")
    harness.trfkit("lm", "train", text, "-o", model, "--model", "kn", "--quiet")
    lines = lzma.decompress(harness.corpus("novels/train-10m.txt.xz").read_bytes()).splitlines(True)
    _mirror(
        ("lm", "score", model, _spread(lines * 4, workshop.folder / "text", FILES)), workshop.folder
    )


def _room(command: tuple[object, ...], folder: Path, labels: Callable[..., np.ndarray]) -> Path:
    """Train on one machine and on capped workers, and give the first model."""
    command = *command, "--quiet", "--threads", 1, "-o"
    paths = [folder / f"{command[0]}.{name}" for name in ("local", "cluster", "killed")]
    whole = sys.executable, "-c", _HELD_WHOLE, *command, paths[0], "--max-iterations", 1
    harness.figure("  held whole: MiB", harness.measure(*whole).peak_mib, at_least=WORKER_MIB)
    refused = subprocess.run([*capped(WORKER_MIB), *map(str, whole)], capture_output=True)
    harness.figure("  held whole, fails under the cap", b"memory" in refused.stderr, at_least=1)
    run = harness.trfkit(*command, paths[0])
    harness.figure(f"  one machine: {run.cpu_seconds:.0f} CPU s; MiB", run.peak_mib)
    _on_capped_workers(command, paths[1:])
    local, remote = map(trfkit.load, paths[:2])
    gap, others = abs(remote.objective_ / local.objective_ - 1), labels(local) != labels(remote)
    harness.figure(
        f"  objectives {local.objective_:.3f} and {remote.objective_:.3f}: apart by", gap
    )
    harness.figure(f"  test labels that differ, of {len(others):,}", others.sum())
    is_same = paths[1].read_bytes() == paths[2].read_bytes()
    harness.figure("  the same file when a worker is killed", is_same, at_least=1)
    return paths[0]


def _mirror(command: tuple[object, ...], folder: Path) -> None:
    command = *command, "--quiet", "-o"
    paths = [folder / f"{command[1]}.{name}" for name in ("local", "cluster", "killed")]
    run = harness.trfkit(*command, paths[0], "--threads", 1)
    harness.figure(f"  {command[1]}, one machine: {run.cpu_seconds:.1f} CPU s; MiB", run.peak_mib)
    _on_capped_workers(command, paths[1:])
    local, *others = ({file.name: file.read_bytes() for file in x.iterdir()} for x in paths)
    harness.figure("  the same files, in both runs", others == [local, local], at_least=1)


def _on_capped_workers(command: tuple[object, ...], outputs: list[Path]) -> None:
    """Twice. The second time, a worker is killed once it has done two thirds of its work."""
    work = math.inf
    for output in outputs:
        with Loopback(WORKER_MIB) as loopback:
            loopback.scale(WORKERS)
            begun, done = _cpu_seconds(loopback.workers[0].pid), threading.Event()
            killer = threading.Thread(target=_kill_at, args=(loopback, begun + work * 2 / 3, done))
            killer.start()
            try:
                client = harness.trfkit(*command, output, "--scheduler", loopback.address)
            finally:
                done.set()
                killer.join()
            living = [worker.pid for worker in loopback.workers if worker.poll() is None]
            assert len(living) == WORKERS - (work < math.inf)
            work, seconds = _cpu_seconds(living[0]) - begun, sum(map(_cpu_seconds, living))
            name = f"  {len(living)} workers left"
            harness.figure(
                f"{name}, with {seconds:.0f} CPU s: most MiB", max(map(_peak_mib, living))
            )
            harness.figure(
                f"{name}: the client, {client.cpu_seconds:.0f} CPU s; MiB", client.peak_mib
            )
            harness.figure(f"{name}: the scheduler's MiB", _peak_mib(loopback.scheduler.pid))


def _kill_at(loopback: Loopback, cpu_seconds: float, done: threading.Event) -> None:
    while not done.wait(0.05):
        if _cpu_seconds(loopback.workers[0].pid) >= cpu_seconds:
            return loopback.kill_worker()


def _cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100


def _peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def _chunks() -> list[bytes]:
    text = lzma.decompress(harness.corpus("conll2000/train.txt.xz").read_bytes())
    return [sentence + b"\n\n" for sentence in text.strip().split(b"\n\n")]


def _examples(workshop: Workshop) -> list[bytes]:
    file = write_task(harness.corpus("conll2000"), "train", workshop.folder)
    return file.read_bytes().splitlines(True)


def _spread(items: list[bytes], folder: Path, files: int) -> Path:
    folder.mkdir(exist_ok=True)
    for k in range(files):
        own = items[len(items) * k // files : len(items) * (k + 1) // files]
        (folder / f"{k:02}.txt").write_bytes(b"".join(own))
    return folder


if __name__ == "__main__":
    logging.getLogger("trfkit").setLevel(logging.ERROR)  # Each training ends at its limit.
    parts = chunks, maxent, chains, traffic, room_for_crf, room_for_maxent, room_for_scoring
    main("A cluster on one machine", {part.__name__.replace("_", "-"): part for part in parts})
