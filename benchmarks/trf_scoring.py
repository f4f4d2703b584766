"""A TRF's scoring on one thread: beside another version's, and a full one's beside the limits.

python -m benchmarks.trf_scoring PTB_MODEL --other ITS_PYTHON ITS_PTB_MODEL

No text is repeated, and a million other tokens pass through the cache between two scorings of one.
Times include reading the text, but not opening the model. Each is the least of several, for which
the versions take turns. Set TRFKIT_SIMD=avx2 for the narrower vectors, and OPENBLAS_NUM_THREADS=1.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness, kenlm_tools
from benchmarks.gradient import EXP_OPERATIONS, SIDE, least_seconds, reading_speed
from trfkit import TRFLanguageModel

SAMPLES, TURNS, LINE = 45_000, 2, 64

# Prints the least seconds for a token of each text.
_TIMER = """
import pathlib, sys, time, trfkit
model = trfkit.load(sys.argv[1]).set_params(threads=1)
def timed(path):
    start = time.process_time()
    tokens = model.evaluate(pathlib.Path(path))["tokens"]
    return (time.process_time() - start) / tokens
rounds = [[timed(path) for path in sys.argv[2:]] for _ in range(3)]
print(list(map(min, *rounds)))
"""


def paces(commands: dict[str, list[object]], texts: dict[str, Path], target: float) -> None:
    turns = [
        [
            harness.measure(*python, "-c", _TIMER, model, *texts.values()).json
            for *python, model in commands.values()
        ]
        for _ in range(TURNS)
    ]
    for name, seconds in zip(texts, np.min(turns, axis=0).T, strict=True):
        for version, each in zip(commands, seconds, strict=True):
            harness.figure(f"{name}: {version}, M tokens a second", 1e-6 / each)
        if len(seconds) > 1:
            harness.figure("  times the other's pace", seconds[1] / seconds[0], at_least=target)


def limits(model: TRFLanguageModel, text: Path, other: Path) -> None:
    """Counts what an exact answer needs: every row of every context, and both softmaxes."""
    fitted = model._fitted
    corpus, between = (model._read(path.read_bytes()).corpus for path in (text, other))
    tree, layout, stream = fitted.field.tree, fitted.layout, fitted.layout.stream(corpus)
    seconds = []
    for _ in range(3):
        fitted.word_scores(between)
        start = time.process_time()
        fitted.word_scores(corpus)
        seconds.append((time.process_time() - start) / corpus.tokens)

    nodes = fitted.field.native.list_features(stream)[0]
    contexts = nodes[nodes < tree.first_group]
    groups = nodes[(tree.first_group <= nodes) & (nodes < tree.first_word)] - tree.first_group
    class_rows, word_rows = np.diff(tree.group_starts)[contexts], np.diff(tree.word_starts)[groups]
    sparse, word_rows = class_rows[class_rows < layout.classes], word_rows[word_rows > 0]
    class_sizes = np.diff(layout.class_starts)[layout.class_of[stream[1:]]]
    exponentials = (layout.classes + class_sizes).sum()
    operations = class_rows.sum() + word_rows.sum() + EXP_OPERATIONS * exponentials
    # A row's weights and symbols, in whole lines; and a line to find each context and each group.
    parts = np.concatenate([4 * class_rows, 2 * sparse, 4 * word_rows, 4 * word_rows])
    lines = np.ceil(parts / LINE).sum() + len(contexts) + len(word_rows)

    square, size = np.ones((SIDE, SIDE), np.float32), sum(a.nbytes for a in fitted.arrays.values())
    counts = {
        "operations": (operations, 2 * SIDE**3 / least_seconds(lambda: square @ square)),
        "bytes of rows": (parts.sum(), reading_speed(size)),
    }
    harness.figure("the reference model alone, nanoseconds a token", 1e9 * min(seconds))
    harness.figure("cache lines", lines / corpus.tokens)
    for name, (count, speed) in counts.items():
        harness.figure(name, count / corpus.tokens)
        harness.figure(f"{name}: the machine's, in a nanosecond", speed / 1e9)
        harness.figure(f"{name}: times the limit", min(seconds) / (count / corpus.tokens / speed))
    total = sum(count / speed for count, speed in counts.values()) / corpus.tokens
    harness.figure("times the two limits' sum", min(seconds) / total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--other", nargs=2, metavar=("PYTHON", "MODEL"), help="another version")
    arguments = parser.parse_args()
    harness.heading("Scoring with a TRF")
    model = trfkit.load(arguments.model)
    commands = {"this version": [sys.executable, arguments.model]}
    if arguments.other:
        commands["the other"] = [arguments.other[0], "-I", arguments.other[1]]
    with tempfile.TemporaryDirectory() as name:
        parts = "train", "valid", "test"
        train, valid, test = (kenlm_tools.plain_text(f"ptb/{p}", Path(name, p)) for p in parts)
        (held_out := Path(name, "held")).write_bytes(valid.read_bytes() + test.read_bytes())
        if trfkit.describe(arguments.model).get("compact"):  # It has no reference model to draw on.
            paces(commands, {"held-out text": held_out, "training text": train}, 2)
            return
        draws = model._fitted.reference.draw(SAMPLES, np.random.default_rng(0))
        (drawn := Path(name, "drawn")).write_text(
            "\n".join(model._vocabulary.decode(draws)), "utf-8"
        )
        paces(commands, {"held-out text": held_out, "drawn text": drawn, "training text": train}, 1)
        limits(model, held_out, train)


if __name__ == "__main__":
    main()
