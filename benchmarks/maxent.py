"""Maximum entropy beside scikit-learn and NLTK, and the comparison of trainers.

python -m benchmarks.maxent optimum|scikit-learn|nltk
python -m benchmarks.maxent compare [FOLDER FOR THE PICTURES]
"""

import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.maxent_data import ppattach, trec_qc, write_task
from trfkit import MaxEnt

HELD_OUT = {"ppattach": "dev", "trec_qc": "test", "conll2000": "test"}
REPEATS = 3
MAX_SECONDS = 30
PLAINLY = "--threads", 1, "--quiet", "--json"
ROW = (
    "| `{algorithm}`{mark} | {divergence:.4f} | {objective:.2f} | {iterations:,} | {evaluations:,} "
    "| {seconds:.2f} | {accuracy:.2%} |"
)


def optimum() -> None:
    harness.heading("ppattach, l2 = 1: each smooth trainer with no other option")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, dev = (write_task(harness.corpus("ppattach"), s, folder) for s in ("train", "dev"))
        for algorithm in ["gis", "iis", "steepest", "cg-fr", "cg-prp", "lbfgs"]:
            model = MaxEnt(algorithm=algorithm).fit(train)
            harness.figure(f"{algorithm}: objective", model.objective_, at_most=6398.86 * 1.0001)
            harness.figure(f"{algorithm}: dev accuracy", 100 * model.score(dev))


def scikit_learn() -> None:
    """Each fits the same sparse matrix in a process of its own, in turns; the best times count."""
    harness.heading("trec_qc, 50 labels, unigrams and bigrams, l2 = 1: L-BFGS")
    command = sys.executable, "-m", "benchmarks.maxent", "fit"
    theirs, ours = [], []
    for _ in range(REPEATS):
        theirs.append(harness.measure(*command, "scikit-learn"))
        ours.append(harness.measure(*command, "trfkit"))
    peer, own = (min(runs, key=lambda run: run.json["seconds"]) for runs in (theirs, ours))
    target = peer.json["objective"]
    reached = next(seconds for seconds, objective in own.json["curve"] if objective <= target)
    harness.figure("scikit-learn: objective", target)
    harness.figure("trfkit: objective", own.json["objective"], at_most=target)
    harness.figure("scikit-learn: seconds in fit", peer.json["seconds"])
    harness.figure("trfkit: seconds in fit until that objective", reached)
    harness.figure("trfkit: seconds in fit until its own stop", own.json["seconds"])
    harness.figure("times faster to that objective", peer.json["seconds"] / reached, at_least=5)
    harness.figure("times faster, whole fit", peer.json["seconds"] / own.json["seconds"])
    harness.figure("times less processor time, whole fit", peer.json["cpu"] / own.json["cpu"])
    harness.figure("scikit-learn: peak MiB", peer.peak_mib)
    harness.figure("trfkit: peak MiB", own.peak_mib, at_most=peer.peak_mib)


def fit(library: str) -> None:
    """One side of `scikit_learn`. Both import the same packages, and one formula judges both."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    examples = list(trec_qc(harness.corpus("trec_qc") / "train.txt.xz"))
    X = CountVectorizer(analyzer=lambda row: row[1:], dtype=np.float64).fit_transform(examples)
    y = [row[0] for row in examples]
    curve = []

    def record(report):
        curve.append((time.perf_counter() - start, report.metrics["objective"]))

    start, cpu_start = time.perf_counter(), time.process_time()
    if library == "trfkit":
        model = MaxEnt(l2=1).fit(X, y, callback=record)
    else:
        model = LogisticRegression(C=0.5, fit_intercept=False).fit(X, y)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    gold = model.predict_log_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    objective = -gold.sum() + np.square(model.coef_).sum()
    print(json.dumps({"seconds": seconds, "cpu": cpu, "objective": objective, "curve": curve}))


def nltk() -> None:
    """Two runs of different lengths give the time of an iteration without the set-up."""
    from nltk import MaxentClassifier

    harness.heading("ppattach: one GIS iteration, without a prior, on one thread")
    examples = list(ppattach(harness.corpus("ppattach") / "train.txt.xz"))
    X, y = [dict.fromkeys(row[1:], True) for row in examples], [row[0] for row in examples]
    labelled = list(zip(X, y, strict=True))

    logging.getLogger("trfkit").setLevel(logging.ERROR)  # Each run ends at its limit.

    def theirs(iterations):
        MaxentClassifier.train(labelled, "gis", trace=0, max_iter=iterations + 1)

    def ours(iterations):
        # NLTK, too, gives weights to seen pairs only.
        MaxEnt(algorithm="gis", l2=0, pairs="seen", max_iterations=iterations, threads=1).fit(X, y)

    def seconds(train, iterations):
        times = []
        for _ in range(REPEATS):
            start = time.process_time()
            train(iterations)
            times.append(time.process_time() - start)
        return min(times)

    peer = (seconds(theirs, 5) - seconds(theirs, 1)) / 4
    own = (seconds(ours, 201) - seconds(ours, 1)) / 200
    harness.figure("NLTK: processor milliseconds", 1000 * peer)
    harness.figure("trfkit: processor milliseconds", 1000 * own)
    harness.figure("times faster", peer / own, at_least=300)


def compare(pictures: str = ".") -> None:
    """The tables of docs/benchmarks.md, and their pictures."""
    for task, held_out in HELD_OUT.items():
        harness.heading(f"{task}, l2 = 1, one thread")
        options = ["--max-seconds", MAX_SECONDS, "--plot", Path(pictures, f"maxent-{task}.png")]
        if task == "conll2000":
            options += ["--pairs", "seen"]
        with tempfile.TemporaryDirectory() as name:
            files = [write_task(harness.corpus(task), s, Path(name)) for s in ("train", held_out)]
            run = harness.trfkit("maxent", "compare", *files, *options, *PLAINLY)
        print(
            "| Trainer | Divergence | Objective | Iterations | Evaluations | Seconds | Accuracy |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|")
        for row in run.json["trainers"]:
            mark = " (cut off)" if row["stop_reason"].startswith("max_") else ""
            print(ROW.format(**row, mark=mark), flush=True)


if __name__ == "__main__":
    parts = {"optimum": optimum, "scikit-learn": scikit_learn, "nltk": nltk, "compare": compare}
    if len(sys.argv) < 2 or sys.argv[1] not in [*parts, "fit"]:
        sys.exit(__doc__)
    (parts | {"fit": fit})[sys.argv[1]](*sys.argv[2:])
