"""The tagger's speed beside python-crfsuite, and its accuracy.

python -m benchmarks.tagging training|tagging|rust|accuracy|defaults|letters|hidden|trainers

`rust` needs crfs and underthesea_core, from PyPI. tagger_pace.py compares with an earlier release.
"""

import compileall
import logging
import lzma
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness
from trfkit import CRF, HMM, MEMM, TaggedFile

PEER = sys.executable, "-m", "benchmarks.crfsuite_chunker"
REFERENCE = "--template", "conll2000", "--l2", 1, "--quiet", "--json"
REPEATS = 3


def training(folder: Path) -> None:
    harness.heading("The reference task, whole commands; trfkit's is the median of three")
    train, model = unpacked("train", folder), folder / "model"
    own = median(
        harness.trfkit("tagger", "train", train, "-o", model, *REFERENCE) for _ in range(REPEATS)
    )
    peer = harness.measure(*PEER, "train", train, folder / "peer")
    for name, run in ("python-crfsuite", peer), ("trfkit", own):
        for key in "features", "iterations", "objective":
            harness.figure(f"{name}: {key}", run.json[key])
    gap = 100 * abs(own.json["objective"] / peer.json["objective"] - 1)
    harness.figure("difference in the objective, %", gap, at_most=0.05)
    harness.figure("trfkit: F1", score(model, unpacked("test", folder), "f1"), at_least=93.5)
    compare(peer, own, at_least=45)
    harness.figure("python-crfsuite: peak MiB", peer.peak_mib)
    harness.figure("trfkit: peak MiB", own.peak_mib, at_most=peer.peak_mib)


def tagging(folder: Path) -> None:
    """Two iterations give the peer's model all of its features, and so its full cost."""
    harness.heading("Tagging, file to file, on one thread; each is the median of five, in turns")
    train, model, output = unpacked("train", folder), folder / "model", folder / "output"
    harness.trfkit("tagger", "train", train, "-o", model, *REFERENCE)
    harness.measure(*PEER, "train", train, folder / "peer", 2)
    text = million_tokens(folder)
    (small := folder / "small").write_bytes(text)
    (large := folder / "large").write_bytes(text * 5)

    def tag(path):
        return harness.trfkit("tagger", "tag", model, path, "--threads", 1, output=output)

    peer_command = *PEER, "tag", small, folder / "peer"
    turns = [(harness.measure(*peer_command, output=output), tag(small)) for _ in range(5)]
    peer, own = map(median, zip(*turns, strict=True))
    harness.figure("tokens", output.read_bytes().count(b"\t"))
    compare(peer, own, at_least=15)
    harness.figure("trfkit: peak MiB", own.peak_mib)
    harness.figure("with five times the input", tag(large).peak_mib, at_most=1.1 * own.peak_mib)


def rust(folder: Path) -> None:
    """underthesea_core weighs every transition, and is stopped once it is as near the optimum."""
    harness.heading("The reference task beside the Rust taggers, whole commands")
    train, model, output = unpacked("train", folder), folder / "model", folder / "output"
    own = harness.trfkit("tagger", "train", train, "-o", model, *REFERENCE, "--transitions", "all")
    harness.figure("trfkit: objective", own.json["objective"])
    harness.figure("trfkit: seconds to train", own.seconds)
    harness.figure("trfkit: processor seconds to train", own.cpu_seconds)
    command, start = [*PEER, "train-underthesea", train], time.perf_counter()
    peer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    losses = (float(line.split()[1]) for line in peer.stdout if line.startswith("Loss:"))
    objective = next(loss for loss in losses if loss <= own.json["objective"])
    seconds = time.perf_counter() - start
    peer.terminate()
    usage = os.wait4(peer.pid, 0)[2]
    harness.figure("underthesea_core: objective", objective)
    harness.figure("underthesea_core: seconds to train", seconds, at_least=own.seconds)
    harness.figure("underthesea_core: processor seconds to train", usage.ru_utime + usage.ru_stime)

    harness.measure(*PEER, "train", train, folder / "peer", 2)
    (text := folder / "text").write_bytes(million_tokens(folder))
    own = harness.trfkit("tagger", "tag", model, text, "--threads", 1, output=output)
    harness.figure("trfkit: processor seconds to tag", own.cpu_seconds)
    for package in "underthesea_core", "crfs":
        run = harness.measure(*PEER, "tag", text, folder / "peer", package, output=output)
        name = f"{package}: processor seconds to tag"
        harness.figure(name, run.cpu_seconds, at_least=own.cpu_seconds)


def accuracy(folder: Path) -> None:
    harness.heading("Test scores, with no option but the preset")
    for pattern, preset, key, target in [
        ("ud_en_ewt/{}.conllu.xz", "default", "accuracy", 95.0),
        ("ud_en_ewt/{}.conllu.xz", "pos", "accuracy", None),
        ("conll2002/esp.{}.txt.xz", "default", "f1", 80.0),
        ("conll2002/esp.{}.txt.xz", "ner", "f1", None),
        ("conll2000/{}.txt.xz", "chunk", "f1", 93.9),
        ("ud_zh_gsd/{}.conllu.xz", "segment", "f1", 92.0),
    ]:
        train, test = (harness.corpus(pattern.format(part)) for part in ("train", "test"))
        name, model = f"{train.parent.name}, {preset}", folder / "model"
        run = harness.trfkit("tagger", "train", train, "-o", model, "--template", preset, "--quiet")
        harness.figure(f"{name}: {key}", score(model, test, key), at_least=target)
        harness.figure(f"{name}: seconds to train", run.seconds)


def defaults(folder: Path) -> None:
    harness.heading("Test scores of spans with no option, on one thread")
    for pattern, target in [
        ("conll2002/ned.{}.txt.xz", 81.5),
        ("conll2002/esp.{}.txt.xz", None),
        ("cora/{}.txt.xz", 91.5),
        ("ncbi_disease/{}.tsv.xz", 81.5),
    ]:
        train, test = (harness.corpus(pattern.format(part)) for part in ("train", "test"))
        name, model = pattern.partition("{")[0].strip("/."), folder / "model"
        run = harness.trfkit("tagger", "train", train, "-o", model, "--threads", 1, "--quiet")
        harness.figure(f"{name}: f1", score(model, test, "f1"), at_least=target)
        harness.figure(f"{name}: calibration error", score(model, test, "calibration_error"))
        harness.figure(f"{name}: processor seconds", run.cpu_seconds, at_most=target and 10)


def letters(_: Path) -> None:
    """Each model's one setting is chosen on a fifth of fold 1, held out."""
    harness.heading("ocr_letters: letter accuracy, trained on fold 1 and tested on the other nine")
    table = np.loadtxt(harness.corpus("ocr_letters/letters.tsv.xz"), "U6", usecols=range(134))
    words = np.split(table, np.flatnonzero(table[:, 4] == "1")[1:])
    train, test = ([w for w in words if (w[0, 5] == "1") == wanted] for wanted in (True, False))
    train = [train[k] for k in np.random.default_rng(0).permutation(len(train))]
    cut = len(train) * 4 // 5

    def data(part):
        """The pixels and a constant, and the letters."""
        X = [np.column_stack([word[:, 6:] == "1", np.ones(len(word))]) for word in part]
        return X, [word[:, 1] for word in part]

    for name, make in {
        "HMM": lambda x: HMM(smoothing=x),
        "MEMM": lambda x: MEMM(pairs="all", l2=x),
        "CRF": lambda x: CRF(pairs="all", l2=x),
        "max-margin": lambda x: CRF(pairs="all", l2=x, algorithm="max-margin"),
    }.items():
        tried = {x: make(x).fit(*data(train[:cut])) for x in (0.3, 1, 3, 10)}
        best = max(tried, key=lambda x: tried[x].score(*data(train[cut:])))
        result = 100 * make(best).fit(*data(train)).score(*data(test))
        setting = f"{'smoothing' if name == 'HMM' else 'l2'} = {best}"
        harness.figure(f"{name}, {setting}", result, at_least=80.5 if name == "CRF" else None)


def hidden(_: Path) -> None:
    harness.heading("conll2000, the chunk preset: F1 with half of the labels hidden at random")
    train, test = (TaggedFile(harness.corpus(f"conll2000/{x}.txt.xz")) for x in ("train", "test"))
    (X, y), rng = train.read(), np.random.default_rng(0)
    half = [[None if rng.random() < 0.5 else label for label in labels] for labels in y]
    full, partial = (100 * CRF(template="chunk").fit(X, z).evaluate(test).f1 for z in (y, half))
    harness.figure("every label", full)
    harness.figure("half of them", partial, at_least=full - 1.5)


def trainers(_: Path) -> None:
    harness.heading("The reference task's features: each trainer's defaults")
    train, test = (TaggedFile(harness.corpus(f"conll2000/{x}.txt.xz")) for x in ("train", "test"))
    for algorithm in "lbfgs", "owlqn", "sgd", "perceptron", "pa", "arow", "max-margin":
        start, l1 = time.perf_counter(), 0.1 * (algorithm == "owlqn")
        model = CRF(template="conll2000", algorithm=algorithm, l1=l1).fit(train)
        harness.figure(f"{algorithm}: seconds", time.perf_counter() - start)
        harness.figure(f"{algorithm}: F1", 100 * model.evaluate(test).f1)


def unpacked(part: str, folder: Path) -> Path:
    packed = harness.corpus(f"conll2000/{part}.txt.xz")
    (path := folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return path


def million_tokens(folder: Path) -> bytes:
    return b"".join(unpacked(part, folder).read_bytes() for part in ("train", "test")) * 4


def median(runs: Iterable[harness.Run]) -> harness.Run:
    by_seconds = {run.seconds: run for run in runs}
    return by_seconds[statistics.median_high(by_seconds)]


def score(model: Path, test: Path, key: str) -> float:
    return 100 * harness.trfkit("tagger", "eval", model, test, "--json").json[key]


def compare(peer: harness.Run, own: harness.Run, at_least: float) -> None:
    for name, run in ("python-crfsuite", peer), ("trfkit", own):
        harness.figure(f"{name}: seconds", run.seconds)
        harness.figure(f"{name}: processor seconds", run.cpu_seconds)
    harness.figure("times faster", peer.seconds / own.seconds, at_least=at_least)
    harness.figure("times less processor time", peer.cpu_seconds / own.cpu_seconds)


if __name__ == "__main__":
    parts = {
        f.__name__: f
        for f in (training, tagging, rust, accuracy, defaults, letters, hidden, trainers)
    }
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    compileall.compile_dir(Path(trfkit.__file__).parent, quiet=2)  # As installing does.
    logging.getLogger("trfkit").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        parts[sys.argv[1]](Path(temporary))
