"""Kneser-Ney 5-grams beside KenLM: perplexity, ARPA files and, with --lmplz, training."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks import harness, kenlm_tools
from trfkit import NgramLanguageModel

KENLM_PERPLEXITY = 141.186
REPEATS = 3


def train(text: Path, model: Path) -> harness.Run:
    return harness.trfkit(
        "lm", "train", text, "-o", model, "--model", "kn", "--order", 5, "--quiet"
    )


def perplexity(model: Path, text: Path) -> float:
    return harness.trfkit("lm", "eval", model, text, "--json").json["perplexity"]


def kenlm_perplexity(model: Path, text: Path) -> float:
    summary = kenlm_tools.run("query", "-v", "summary", model, stdin=text).stdout
    return float(re.findall(r"including OOVs:\s*(\S+)", summary)[0])


def agreement(text: Path, test: Path, folder: Path) -> None:
    model, arpa = folder / "model", folder / "model.arpa"
    train(text, model)
    harness.trfkit("lm", "export", model, "-o", arpa)
    bounds = {"at_least": KENLM_PERPLEXITY - 0.05, "at_most": KENLM_PERPLEXITY + 0.05}
    harness.figure("ptb test perplexity", perplexity(model, test), **bounds)
    harness.figure("  KenLM's query, on the export", kenlm_perplexity(arpa, test), **bounds)
    harness.figure("  trfkit, on the export", perplexity(arpa, test), **bounds)


def pruning(text: Path, test: Path, folder: Path) -> None:
    arpa = folder / "pruned.arpa"
    kenlm_tools.run("lmplz", "-o5", "-S1G", "--prune", 0, 0, 1, stdin=text, output=arpa)
    pruned = NgramLanguageModel(5, prune=(0, 0, 1)).fit(text)
    harness.figure("ptb test perplexity, pruned 0 0 1", pruned.perplexity(test))
    harness.figure("  KenLM's lmplz and query", kenlm_perplexity(arpa, test))
    harness.figure("  trfkit, on lmplz's file", perplexity(arpa, test))


def training(name: str, text: Path, folder: Path) -> None:
    """KenLM needs two programs to reach a file that opens at once, so both are shown."""
    model, arpa, binary = folder / "model", folder / "lmplz.arpa", folder / "kenlm.bin"
    ours, estimating, converting = [], [], []
    for _ in range(REPEATS):
        ours.append(train(text, model))
        memory = "-S2G" if text.stat().st_size > 20e6 else "-S300M"  # Enough to sort in memory.
        estimating.append(kenlm_tools.run("lmplz", "-o5", memory, stdin=text, output=arpa))
        converting.append(kenlm_tools.run("build_binary", arpa, binary, stdin=text))
    sides = {"trfkit": ours, "lmplz": estimating, "build_binary": converting}
    for side, runs in sides.items():
        harness.figure(f"{name}: {side}, seconds", min(run.seconds for run in runs))
        harness.figure("  CPU seconds", min(run.cpu_seconds for run in runs))
        harness.figure("  peak MiB", runs[0].peak_mib)
    for side, path in {"trfkit": model, "KenLM (probing)": binary}.items():
        harness.figure(f"{name}: {side} file, MiB", path.stat().st_size / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lmplz", action="store_true", help="needs CMake and Boost")
    arguments = parser.parse_args()
    harness.heading("Kneser-Ney")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text, test = (
            kenlm_tools.plain_text(f"ptb/{part}", folder / part, rename_unknown=True)
            for part in ("train", "test")
        )
        agreement(text, test, folder)
        if arguments.lmplz:
            pruning(text, test, folder)
            training("ptb", text, folder)
            novels = kenlm_tools.plain_text("novels/train-10m", folder / "novels")
            training("novels, 10 M words", novels, folder)


if __name__ == "__main__":
    main()
