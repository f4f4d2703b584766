"""The default TRF beside the Kneser-Ney 5-gram, with no option, on small texts of many kinds."""

import argparse
import lzma
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import trfkit
from benchmarks import harness

Split = tuple[list[str], list[str]]  # Training lines, and test lines.


def lines_of(name: str, encoding: str = "utf-8") -> list[str]:
    return lzma.decompress(harness.corpus(name).read_bytes()).decode(encoding).splitlines()


def raw_text(name: str) -> list[str]:
    return [line[9:] for line in lines_of(name) if line.startswith("# text = ")]


def first_column(name: str, column: int = 0, between: str = " ") -> list[str]:
    sentences = "\n".join(line.strip() for line in lines_of(name)).split("\n\n")
    rows = ([row.split("\t") for row in each.splitlines()] for each in sentences)
    return [between.join(row[column] for row in each if len(row) > 1) for each in rows]


def last_fifth(lines: list[str]) -> Split:
    return lines[: 4 * len(lines) // 5], lines[4 * len(lines) // 5 :]


def every_fifth(lines: list[str]) -> Split:
    return [line for number, line in enumerate(lines) if number % 5], lines[::5]


def fifty_lines() -> Split:
    lines = lines_of("novels/valid.txt.xz")
    return lines[:50], lines[50:250]


def web() -> Split:
    train, test = (raw_text(f"ud_en_ewt/{part}.conllu.xz") for part in ("train", "dev"))
    return train[-2300:], test[-500:]


def documents() -> Split:
    lines = lines_of("novels/valid.txt.xz")
    return every_fifth([" ".join(lines[first : first + 50]) for first in range(0, 2000, 50)])


def code() -> Split:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-c]*.py"))
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()]
    return last_fifth([line for line in lines if line.strip()][:9000])


def families(letters: str, count: int, length: int, mutation: float) -> Split:
    """Made-up sequences: mutated copies of a few ancestors."""
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(len(letters), 8))
    sizes = rng.integers(length // 2, 2 * length, count // 4)
    ancestors = [rng.choice(list(letters), size, p=shares) for size in sizes]
    copies = (ancestors[number] for number in rng.integers(len(ancestors), size=count))
    mutated = (
        np.where(rng.random(len(each)) < mutation, rng.permutation(each), each) for each in copies
    )
    return last_fifth(list(map(" ".join, mutated)))


def logs() -> Split:
    rng, lines = np.random.default_rng(0), []
    for number in range(4000):
        verb = rng.choice(["GET", "POST", "PUT"], p=[0.8, 0.15, 0.05])
        status = rng.choice(["200 OK", "404 Not Found", "500 Server Error"], p=[0.9, 0.08, 0.02])
        who, page = min(rng.zipf(1.4), 500), min(rng.zipf(1.3), 3000)
        lines.append(
            f"{number // 500:02}h INFO host{who} {verb} /item/{page} {status} {page % 9} ms"
        )
    return every_fifth(lines)


def commands() -> Split:
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in range(150)]
    known = [
        " ".join(words[min(w, 149)] for w in rng.zipf(1.2, n)) for n in rng.integers(2, 8, 400)
    ]
    return last_fifth([known[number % 400] for number in rng.zipf(1.3, 5000)])


TEXTS: dict[str, Callable[[], Split]] = {
    "50-lines": fifty_lines,
    "documents": documents,
    "web": web,
    "tweets": lambda: last_fifth(first_column("wnut17/train.conll.xz")[:1900]),
    "questions": lambda: last_fifth(lines_of("trec_qc/train.txt.xz", "latin-1")[:3400]),
    "chinese-characters": lambda: last_fifth(
        first_column("ud_zh_gsd/train.conllu.xz", 1, "")[:1000]
    ),
    "english-characters": lambda: last_fifth(lines_of("novels/valid.txt.xz")[:500]),
    "spelling-characters": lambda: every_fifth(lines_of("enwords/test.txt.xz")[::3]),
    "dna": lambda: families("ACGT", 100, 300, 0.1),
    "proteins": lambda: families("ACDEFGHIKLMNPQRSTVWY", 200, 150, 0.3),
    "logs": logs,
    "code": code,
    "commands": commands,
}


def compare(name: str) -> None:
    train, test = TEXTS[name]()
    params = {"characters": name.endswith("characters"), "as_is": True, "threads": 1}
    start = time.process_time()
    model = trfkit.TRFLanguageModel(**params).fit(train)
    seconds, result = time.process_time() - start, model.evaluate(test)
    theirs = trfkit.NgramLanguageModel(5, **params).fit(train).perplexity(test)
    print(
        f"{name}: {result['perplexity']:.4g} by {result['normalizer']} within "
        f"{model.check_['bound']:.1%}, Kneser-Ney {theirs:.4g}"
    )
    harness.figure("  ratio", result["perplexity"] / theirs, at_most=1.01)
    harness.figure("  processor seconds", seconds, at_most=10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help=f"of {', '.join(TEXTS)}")
    harness.heading("The TRF on small texts")
    for name in parser.parse_args().names or TEXTS:
        compare(name)
