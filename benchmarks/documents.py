"""Entities in raw text, with and without outside knowledge.

python -m benchmarks.documents brands|brands-encoder|speed
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness
from trfkit._io.text import read_lines

ENCODER = "--encoder", "hf:FacebookAI/roberta-base"


def _brands(part: str) -> Path:
    return harness.corpus(f"fashion_brands/{part}.jsonl.xz")


def _trained(model: Path, train: Path, test: Path, key: str, target: float, *options) -> None:
    run = harness.trfkit("tagger", "train", train, "-o", model, "--quiet", "--json", *options)
    print({name: x for name, x in run.json.items() if name.startswith("tuned")})
    harness.figure("processor seconds to train", run.cpu_seconds)
    harness.figure("peak MiB", run.peak_mib)
    scored = harness.trfkit("tagger", "eval", model, test, "--json")
    harness.figure(key, 100 * scored.json[key], at_least=target)


def brands(folder: Path) -> None:
    for target, options in (70, ("--gazetteer", _brands("patterns"))), (66, ()):
        harness.heading(f"fashion_brands, with {'its gazetteer' if options else 'no option'}")
        _trained(folder / "model", _brands("train"), _brands("test"), "f1", target, *options)
    model = trfkit.load(folder / "model")
    found = [
        span["confidence"] for each in model.annotate(_brands("test")) for span in each["spans"]
    ]
    harness.figure("mean confidence of the spans found", np.mean(found))
    harness.figure("their precision", model.evaluate(_brands("test")).precision)


def brands_encoder(folder: Path) -> None:
    harness.heading("fashion_brands, with an encoder")
    _trained(folder / "model", _brands("train"), _brands("test"), "f1", 79, *ENCODER)


def speed(folder: Path) -> None:
    harness.heading("Raw lines to JSON, on one thread; each is the best of three, in turns")
    texts = [json.loads(line)["text"] for _, line in read_lines(_brands("test"))]
    lines = "".join(" ".join(text.split()) + "\n" for text in texts)
    (small := folder / "small").write_text(lines * 100)
    (large := folder / "large").write_text(lines * 500)
    # Phrases of the text's own words, so that many beginnings match.
    rng, words, phrases = np.random.default_rng(0), sorted(set(lines.split())), set()
    while len(phrases) < 1_000_000:
        phrases.add(" ".join(words[k] for k in rng.integers(len(words), size=rng.integers(2, 5))))
    (listed := folder / "phrases").write_text("\n".join(phrases))
    models = {folder / "plain": (), folder / "listed": ("--gazetteer", listed)}
    for model, options in models.items():
        harness.trfkit(
            "tagger", "train", _brands("train"), "-o", model, "--no-tune", "--quiet", *options
        )

    def tag(model: Path, text: Path) -> harness.Run:
        options = "--format", "raw", "--threads", 1
        return harness.trfkit("tagger", "tag", model, text, *options, output=folder / "output")

    turns = [[tag(model, small) for model in models] for _ in range(3)]
    plain, with_list = (min(runs, key=lambda run: run.seconds) for runs in zip(*turns, strict=True))
    harness.figure("words a second", 100 * len(lines.split()) / plain.seconds, at_least=500_000)
    harness.figure(
        "time with a million phrases, over that", with_list.seconds / plain.seconds, at_most=1.5
    )
    harness.figure("peak MiB", plain.peak_mib)
    harness.figure(
        "with five times the input",
        tag(folder / "plain", large).peak_mib,
        at_most=1.1 * plain.peak_mib,
    )


if __name__ == "__main__":
    parts = {x.__name__.replace("_", "-"): x for x in (brands, brands_encoder, speed)}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))
