"""Confidence of librispeech's first-pass words, trained on dev and judged on test."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import harness, librispeech
from trfkit import asr

FOLDS = 2


def whole_commands(models: list[Path], folder: Path) -> None:
    model, options = folder / "confidence", [f"--lm={path}" for path in models]
    dev, test = librispeech.files("dev"), librispeech.files("test")
    training = harness.trfkit("confidence", "train", *dev, *options, "-o", model, "--quiet")
    judging = harness.trfkit("confidence", "eval", model, *test, "--json", "--quiet")
    harness.figure("equal error rate", judging.json["eer"], at_most=0.20)
    harness.figure("  of the raw posterior", judging.json["posterior_eer"])
    harness.figure("normalised cross entropy", judging.json["nce"])
    harness.figure("  of the raw posterior", judging.json["posterior_nce"])
    for name, run in {"train": training, "eval": judging}.items():
        harness.figure(f"{name}, seconds", run.seconds)
        harness.figure("  CPU seconds", run.cpu_seconds)
        harness.figure("  peak MiB", run.peak_mib)
    options = ["--hypothesis", "crf", "--json", "--quiet"]
    chosen = harness.trfkit("confidence", "eval", model, *test, *options)
    lists, references = librispeech.read("test")
    consensus = asr.ErrorRate(references, asr.build_sausages(lists).consensus())
    harness.figure("WER % of the first pass", 100 * judging.json["wer"])
    harness.figure("  of the consensus, by the decoder's scores", 100 * consensus.rate)
    harness.figure("  of the CRF's likeliest words", 100 * chosen.json["wer"])


def cross_validation(models: list[Path]) -> None:
    dev, words = librispeech.read("dev"), {}
    for fit, held_out in dev.folds(FOLDS):
        words |= asr.ConfidenceModel(models).fit(*fit).predict(held_out.lists)
    quality = asr.ConfidenceQuality(dev.references, words)
    harness.figure(f"dev in {FOLDS} folds by speaker: equal error rate", quality.equal_error_rate)
    harness.figure("  normalised cross entropy", quality.normalized_cross_entropy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm", type=Path, action="append", default=[], help="add a model")
    parser.add_argument("--cross-validate", action="store_true", help="judge inside dev instead")
    arguments = parser.parse_args()
    harness.heading("Confidence")
    if arguments.cross_validate:
        cross_validation(arguments.lm)
        return
    with tempfile.TemporaryDirectory() as folder:
        whole_commands(arguments.lm, Path(folder))


if __name__ == "__main__":
    main()
