"""Perplexity against the size of the file, on the Penn Treebank.

KenLM's models are its tries with 8-bit weights, whole and with counts cut off. They are built from
trfkit's ARPA files, which have lmplz's estimates, and scored by KenLM's own `query`.
"""

import argparse
import json
import os
import re
import tempfile
from pathlib import Path

import trfkit
from benchmarks import harness, kenlm_tools

CUT_OFFS = [(0,), (0, 0, 0, 1), (0, 0, 1), (0, 1, 1), (0, 2, 2)]
NGRAM_SIZES = (None, 4.5e6, 2.2e6, 1.2e6)
TRF_SIZES = (None, 9.6e6, 4.8e6, 2.4e6)

Point = tuple[float, float]  # Megabytes and perplexity.


def kenlm_point(train: Path, test: Path, cut_offs: tuple[int, ...]) -> Point:
    arpa, trie = train.with_suffix(".arpa"), train.with_suffix(".trie")
    trfkit.NgramLanguageModel(5, prune=cut_offs).fit(train).save(arpa)
    kenlm_tools.quantized_trie(arpa, trie)
    summary = kenlm_tools.run("query", "-v", "summary", trie, stdin=test).stdout
    return os.path.getsize(trie) / 1e6, float(re.findall(r"including OOVs:\s*(\S+)", summary)[0])


def compact_point(full: Path, test: Path, size: float | None, folder: Path) -> Point:
    if not (path := folder / f"{full.name}.{size or 'compact'}").exists():
        trfkit.load(full).compact(size).save(path)
    model = trfkit.load(path)
    if isinstance(model, trfkit.TRFLanguageModel):
        print(f"  {path.name}: {model.check_}", flush=True)
    return os.path.getsize(path) / 1e6, model.perplexity(test)


def draw(curves: dict[str, list[Point]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(curves.items(), "sxo^vD", strict=False):
        axes.plot(*zip(*sorted(points), strict=True), marker=marker, label=name)
    axes.set(xscale="log", xlabel="File size, MB", ylabel="Test perplexity")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20], map(str, ticks))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="TRFs of ptb, named for their preset")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep compact models for reuse")
    parser.add_argument("--picture", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    harness.heading("Perplexity against size")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (kenlm_tools.plain_text(f"ptb/{p}", folder / p) for p in ("train", "test"))
        trfkit.NgramLanguageModel(5).fit(train).save(folder / "5-gram")
        curves = {"KenLM 5-gram, quantised trie": [kenlm_point(train, test, c) for c in CUT_OFFS]}
        jobs = [("trfkit 5-gram", folder / "5-gram", NGRAM_SIZES)]
        jobs += [(f"TRF, {path.stem}", path, TRF_SIZES) for path in arguments.models]
        for label, full, sizes in jobs:
            harness.figure(f"{label}: MB in full", os.path.getsize(full) / 1e6)
            harness.figure("  perplexity", trfkit.load(full).perplexity(test))
            curves[label] = []
            for size in sizes:
                try:
                    curves[label].append(compact_point(full, test, size, arguments.keep or folder))
                except trfkit.ParameterError as error:
                    print(f"  {size:,.0f} bytes: {error}")
    for label, points in curves.items():
        print(
            f"{label}, MB and perplexity:", json.dumps([[round(x, 2) for x in p] for p in points])
        )
    if arguments.picture:
        draw(curves, arguments.picture)


if __name__ == "__main__":
    main()
