"""Filtering and selecting documents.

python -m benchmarks.curating filter|select|speed
"""

import base64
import itertools
import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece

from benchmarks import harness, kenlm_tools
from trfkit._io.text import read_lines

_SCRIPT = """
import json, sys, kenlm, sentencepiece
model, pieces = kenlm.Model(sys.argv[1]), sentencepiece.SentencePieceProcessor(sys.argv[2])
for line in open(sys.argv[3]):
    document, total, tokens = json.loads(line), 0, 0
    for sentence in document["text"].split("\\n"):
        cut = pieces.encode(sentence, out_type=str)
        total, tokens = total + model.score(" ".join(cut)), tokens + len(cut) + 1
    document["perplexity"] = 10 ** (-total / tokens)
    if document["perplexity"] <= 500:
        print(json.dumps(document))
"""


class Sentence(NamedTuple):
    genre: str
    document: str
    text: str


def _sentences(*parts: str, corpus: str = "ud_en_ewt") -> list[Sentence]:
    found, name = [], ""
    for part in parts:
        for _, line in read_lines(harness.corpus(f"{corpus}/{part}.conllu.xz")):
            if line.startswith("# sent_id = "):
                name = line.split()[-1]
            elif line.startswith("# text = "):
                found.append(Sentence(name.split("-")[0], name.rpartition("-")[0], line[9:]))
    return found


def _junk(count: int, rng: np.random.Generator) -> dict[str, list[str]]:
    """So many lines of each kind."""

    def letters() -> str:
        words = (rng.integers(97, 123, rng.integers(2, 10)) for _ in range(rng.integers(4, 20)))
        return " ".join(bytes(word.tolist()).decode() for word in words)

    foreign = [x.text for x in _sentences("train", corpus="ud_hu_szeged")]
    return {
        "random letters": [letters() for _ in range(count)],
        "base64": [base64.b64encode(rng.bytes(57)).decode() for _ in range(count)],
        "hashes": [rng.bytes(20).hex() for _ in range(count)],
        "Hungarian": [foreign[k] for k in rng.permutation(len(foreign))[:count]],
    }


def _menus(sentences: list[str], count: int, rng: np.random.Generator) -> list[str]:
    """Lines such as a web page's navigation, of the text's own words."""
    words = [word for text in sentences for word in text.split() if word.isalpha() and word[3:]]

    def item() -> str:
        return " ".join(words[k].title() for k in rng.integers(len(words), size=rng.integers(1, 3)))

    separators = rng.choice([" | ", " ", " - ", " > "], count).tolist()
    return [between.join(item() for _ in range(rng.integers(4, 10))) for between in separators]


def _documents(part: str, between: str = "\n") -> list[str]:
    by_document = itertools.groupby(_sentences(part), lambda sentence: sentence.document)
    return [between.join(sentence.text for sentence in own) for _, own in by_document]


def _write(path: Path, texts: Iterable[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def _aucs(model: Path, prose: list[str]) -> dict[str, float]:
    """For each kind of junk, how often the prose has the lower perplexity."""
    rng = np.random.default_rng(0)
    shuffled = [
        "\n".join(" ".join(rng.permutation(line.split())) for line in text.split("\n"))
        for text in prose
    ]
    kinds = {"shuffled words": shuffled, "menus": _menus(prose, 500, rng)} | _junk(500, rng)
    texts = _write(model.with_name("scored"), itertools.chain(prose, *kinds.values()))
    printed = harness.trfkit("lm", "score", model, texts).stdout.splitlines()
    found = np.array([json.loads(line)["perplexity"] for line in printed])
    good, *bad = np.split(found, np.cumsum([len(prose), *map(len, kinds.values())])[:-1])
    return {kind: np.mean(good[:, None] < own) for kind, own in zip(kinds, bad, strict=True)}


def filtering(folder: Path) -> None:
    train, model = _write(folder / "train.jsonl", _documents("train")), folder / "model"
    tests = {
        "documents of 30 words or more": [x for x in _documents("test") if x.split()[29:]],
        "sentences of 8 words or more": [x.text for x in _sentences("test") if x.text.split()[7:]],
    }
    for kind in "trf", "kn":
        harness.trfkit("lm", "train", train, "-o", model, "--model", kind, "--quiet")
        for name, prose in tests.items():
            harness.heading(f"The {kind} of ud_en_ewt's documents, on {len(prose):,} test {name}")
            for junk, auc in _aucs(model, prose).items():
                target = 0.95 if junk == "menus" else 0.98
                harness.figure(f"AUC for {junk}", auc, at_least=target if kind == "trf" else None)


def selecting(folder: Path) -> None:
    harness.heading("The 500 of ud_en_ewt's dev and test sentences that are most like its reviews")
    reviews = (each.text for each in _sentences("train") if each.genre == "reviews")
    like = "--like", _write(folder / "sample.jsonl", reviews), "--keep", 500, "--quiet"
    junk = itertools.chain(*_junk(100, np.random.default_rng(0)).values())
    pool = [*_sentences("dev", "test"), *(Sentence("junk", "", text) for text in junk)]
    lines = "".join(json.dumps(each._asdict()) + "\n" for each in pool)
    (path := folder / "pool.jsonl").write_text(lines)
    printed = harness.trfkit("lm", "select", path, *like).stdout
    genres = [json.loads(line)["genre"] for line in printed.splitlines()]
    harness.figure("percentage of reviews", genres.count("reviews") / 5, at_least=75)
    harness.figure("junk lines", genres.count("junk"), at_most=5)
    for copies in 10, 50:
        path.write_text(lines * copies)
        peak = harness.trfkit("lm", "select", path, *like).peak_mib
        harness.figure(f"peak MiB with {copies} copies of the pool", peak)


def speed(folder: Path) -> None:
    harness.heading("Filtering 1 M words of novels, on one thread; the best of three, in turns")
    lines = [line for _, line in read_lines(harness.corpus("novels/train-1m.txt.xz"))]
    pool = _write(
        folder / "pool.jsonl", ("\n".join(lines[k : k + 20]) for k in range(0, len(lines), 20))
    )
    train, pieces = _write(folder / "train.jsonl", _documents("train")), folder / "sp.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(each.text for each in _sentences("train")),
        model_prefix=str(folder / "sp"),
        model_type="bpe",
        vocab_size=4000,
        minloglevel=2,
    )
    models = {
        "kn": ("--model", "kn"),
        "trf": (),
        "lm.arpa": ("--model", "kn", "--tokenizer", pieces),
    }
    for name, options in models.items():
        harness.trfkit("lm", "train", train, "-o", folder / name, "--quiet", *options)
    harness.trfkit("lm", "compact", folder / "trf", "-o", folder / "compact", "--quiet")
    kenlm_tools.run("build_binary", folder / "lm.arpa", binary := folder / "lm.bin", stdin=pool)
    score = sys.executable, "-m", "trfkit", "lm", "score", "--threads", 1, "--quiet"
    score += ("--max-perplexity", 500)
    commands = {
        "a script with kenlm and SentencePiece": (sys.executable, "-c", _SCRIPT, binary, pieces),
        "Kneser-Ney": (*score, folder / "kn"),
        "the TRF": (*score, folder / "trf"),
        "the compact TRF": (*score, folder / "compact"),
        "the script's own files": (*score, binary, "--tokenizer", pieces),
    }
    turns = [
        [
            harness.measure(*each, pool, output=folder / "kept").cpu_seconds
            for each in commands.values()
        ]
        for _ in range(3)
    ]
    theirs, *ours = np.min(turns, axis=0)
    harness.figure(f"processor seconds of {next(iter(commands))}", theirs)
    for name, seconds in zip(list(commands)[1:], ours, strict=True):
        harness.figure(f"trfkit with {name}, over that", seconds / theirs, at_most=1)


if __name__ == "__main__":
    parts = {"filter": filtering, "select": selecting, "speed": speed}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))
