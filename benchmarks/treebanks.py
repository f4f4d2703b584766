"""From raw text: CoNLL-U by the official scorer, its pace beside UDPipe 1, and entities.

python -m benchmarks.treebanks scores|pace|entities
"""

import io
import lzma
import re
import sys
import tempfile
import time
from pathlib import Path

import trfkit
from benchmarks import harness
from trfkit._metrics.treebank import read_sentences, words_of

# Words, sentences, UPOS, UFeats and lemmas: UDPipe 1's published figures, less what is allowed.
TARGETS = {
    "ud_hu_szeged": (99.5, 93.9, 90.6, 88.1, 88.2),
    "ud_tr_imst": (98.0, 95.0, 91.6, 88.5, 89.7),
}


def _conllu(name: str, part: str) -> bytes:
    return lzma.decompress(harness.corpus(f"{name}/{part}.conllu.xz").read_bytes())


def _trained(name: str, folder: Path) -> Path:
    train, model = harness.corpus(f"{name}/train.conllu.xz"), folder / "model"
    run = harness.trfkit("tagger", "train", train, "-o", model, "--label", "all", "--threads", 1)
    harness.figure("processor seconds to train", run.cpu_seconds, at_most=60)
    return model


def _for_scorer(conllu: str) -> object:
    """The scorer wants a tree, so each word depends on the one before."""
    from udtools import udeval

    def chained(row: re.Match[str]) -> str:
        return f"{row[1]}{row[2]}\t{int(row[1]) - 1}\tdep\t_"

    text = re.sub(r"(?m)^(\d+)((\t[^\t]*){5})(\t[^\t]*){3}", chained, conllu)
    return udeval.load_conllu(io.StringIO(text), "", {})


def scores(folder: Path) -> None:
    from udtools import udeval

    for name, targets in TARGETS.items():
        harness.heading(f"{name}, with all its test text on one line")
        model, gold = trfkit.load(_trained(name, folder)), _conllu(name, "test")
        (text := folder / "text").write_text("".join(x.text for x in read_sentences(gold)))
        tagged = b"".join(model.tag_file(text))
        found = udeval.evaluate(_for_scorer(gold.decode()), _for_scorer(tagged.decode()))
        for key, target in zip(
            ("Words", "Sentences", "UPOS", "UFeats", "Lemmas"), targets, strict=True
        ):
            harness.figure(key, 100 * found[key].f1, at_least=target)


def pace(folder: Path) -> None:
    """UDPipe is trained for one pass, which gives its whole dictionary, and has no parser."""
    from ufal import udpipe

    harness.heading(f"{(name := 'ud_hu_szeged')}, dev and test as raw text, on one thread")
    reader, train = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(_conllu(name, "train").decode())
    while reader.nextSentence(sentence := udpipe.Sentence()):
        train.push_back(sentence)
    options = udpipe.Sentences(), "epochs=1", "iterations=1", "none"
    (path := folder / "udpipe").write_bytes(
        udpipe.Trainer.train("morphodita_parsito", train, *options)
    )
    theirs, ours = udpipe.Model.load(str(path)), trfkit.load(_trained(name, folder))
    sentences = read_sentences(_conllu(name, "dev") + _conllu(name, "test"))
    lines = ["".join(x.text for x in sentences[k : k + 10]) for k in range(0, len(sentences), 10)]
    (text := folder / "text").write_text("\n".join(lines))

    start = time.process_time()
    udpipe.Pipeline(theirs, "tokenize", "", "none", "conllu").process("\n\n".join(lines))
    middle = time.process_time()
    list(ours.set_params(threads=1).tag_file(text))
    seconds = time.process_time() - middle
    harness.figure("words a processor second", len(words_of(sentences)) / seconds)
    harness.figure("times UDPipe's pace", (middle - start) / seconds, at_least=3)


def entities(_: Path) -> None:
    """The test sentences are written out with marks against their words, as people write them."""
    for language in "esp", "ned":
        harness.heading(f"conll2002 {language}, from its words alone")
        (X, y), (X_test, y_test) = (
            trfkit.TaggedFile(harness.corpus(f"conll2002/{language}.{part}.txt.xz")).read()
            for part in ("train", "test")
        )
        X, X_test = ([[word for word, _ in own] for own in part] for part in (X, X_test))
        model, documents = trfkit.CRF().fit(X, y), []
        for words, labels in zip(X_test, y_test, strict=True):
            text, spans, is_quoted = "", [], False
            for word, label in zip(words, labels, strict=True):
                is_close = re.fullmatch(r"[.,;:!?)]+", word) or (word == '"' and is_quoted)
                is_open = text[-1:] in "(¿¡" or (text[-1:] == '"' and is_quoted)
                text += " " * (not is_close and not is_open) + word
                is_quoted ^= word == '"'
                spans.append([len(text) - len(word), len(text), label])
            documents.append({"text": text, "spans": spans})
        harness.figure("F1 on tokens", on_tokens := 100 * model.evaluate(X_test, y_test).f1)
        harness.figure("on raw text", 100 * model.evaluate(documents).f1, at_least=on_tokens - 1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"scores": scores, "pace": pace, "entities": entities}[sys.argv[1]](Path(scratch))
