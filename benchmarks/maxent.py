"""Maximum entropy beside scikit-learn, NLTK and fastText, and its trainers' common optimum.

python -m benchmarks.maxent optimum|scikit-learn|nltk|fasttext
"""

import json
import logging
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.maxent_data import ppattach, questions, short_sentences, trec_qc, write_task
from trfkit import MaxEnt

REPEATS = 3
PREDICTIONS = 30_000
# The first are known to suit the corpus. The others were the best of eight on the dev files.
FASTTEXT_FLAGS = {
    questions: {"wordNgrams": 2, "epoch": 25, "lr": 0.5, "dim": 16},
    short_sentences: {"minn": 2, "maxn": 5, "epoch": 25, "lr": 0.5, "dim": 16},
}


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


def fasttext() -> None:
    """Both train on one file of fastText's and answer one list, on one thread, in turns."""
    from fasttext import train_supervised

    corpora = harness.corpus("")
    for task, flags in FASTTEXT_FLAGS.items():
        harness.heading(f"{task.__name__}: no option, beside fastText with {flags}")
        labels, texts = map(list, zip(*task(corpora, "test"), strict=True))
        many = texts * (PREDICTIONS // len(texts))
        with tempfile.TemporaryDirectory() as name:
            data, saved = Path(name, "train.txt"), [Path(name, "theirs"), Path(name, "ours")]
            lines = (f"__label__{label} {text}\n" for label, text in task(corpora, "train"))
            data.write_text("".join(lines), "utf-8")
            models, training = _in_turns(
                partial(train_supervised, str(data), thread=1, verbose=0, **flags),
                partial(MaxEnt(threads=1).fit, data),
            )
            models[0].save_model(str(saved[0]))
            models[1].save(saved[1])
            sizes = [path.stat().st_size / 1e6 for path in saved]
        _, prediction = _in_turns(*(partial(model.predict, many) for model in models))
        theirs = [best.removeprefix("__label__") for [best] in models[0].predict(texts)[0]]
        peer = 100 * np.mean(np.array(theirs) == labels)
        harness.figure("fastText: accuracy", peer)
        harness.figure(
            "trfkit: accuracy", 100 * models[1].score(texts, labels), at_least=peer - 0.5
        )
        harness.figure("fastText: processor seconds to train", training[0])
        harness.figure("times faster to train", training[0] / training[1], at_least=1)
        harness.figure("fastText: texts a second", len(many) / prediction[0])
        harness.figure("times faster to predict", prediction[0] / prediction[1], at_least=1.5)
        harness.figure("fastText: file's MB", sizes[0])
        harness.figure("trfkit: file's MB", sizes[1], at_most=sizes[0])


def _in_turns(*jobs):
    """Each job's last result, and its least processor time."""
    results, seconds = [None] * len(jobs), [math.inf] * len(jobs)
    for at, job in [*enumerate(jobs)] * REPEATS:
        start = time.process_time()
        results[at] = job()
        seconds[at] = min(seconds[at], time.process_time() - start)
    return results, seconds


if __name__ == "__main__":
    parts = {"optimum": optimum, "scikit-learn": scikit_learn, "nltk": nltk, "fasttext": fasttext}
    if len(sys.argv) < 2 or sys.argv[1] not in [*parts, "fit"]:
        sys.exit(__doc__)
    (parts | {"fit": fit})[sys.argv[1]](*sys.argv[2:])
