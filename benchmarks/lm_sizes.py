"""Perplexity against the size of the file, on the Penn Treebank.

KenLM's model is its trie with 8-bit weights. It is built from trfkit's ARPA file, which has
lmplz's estimates, and scored by KenLM's own `query`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import trfkit
from benchmarks import harness, kenlm_tools
from benchmarks.kneser_ney import kenlm_perplexity


def as_is(path: Path) -> Any:
    return trfkit.load(path).set_params(as_is=True)


def show(name: str, path: Path, perplexity: float) -> None:
    harness.figure(f"{name}: MB", path.stat().st_size / 1e6)
    harness.figure("  perplexity", perplexity)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trfs", type=Path, nargs="*", help="full TRFs of ptb")
    trfs = parser.parse_args().trfs
    harness.heading("Perplexity against size")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (kenlm_tools.plain_text(f"ptb/{p}", folder / p) for p in ("train", "test"))
        ngram, arpa, trie, small = (folder / x for x in ("5-gram", "lm.arpa", "trie", "small"))
        model = trfkit.NgramLanguageModel(5).fit(train)
        model.save(ngram)
        model.save(arpa)
        kenlm_tools.quantized_trie(arpa, trie)
        show("KenLM's quantised trie", trie, kenlm_perplexity(trie, test))
        for path in ngram, *trfs:
            show(path.name, path, as_is(path).perplexity(test))
            sizes = {"compact": None, "within the trie's size": trie.stat().st_size}
            for kind, size in sizes.items():
                as_is(path).compact(size).save(small)
                show(f"{path.name}, {kind}", small, as_is(small).perplexity(test))


if __name__ == "__main__":
    main()
