"""The three tasks of the comparison, in the format of `trfkit maxent`, and two of raw texts."""

import random
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

from trfkit._io.text import read_lines, split_tokens

# Offsets of the words and of the parts of speech in each feature: the CRF's reference templates.
WORD_WINDOWS = [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]
TAG_WINDOWS = [tuple(range(at, at + size)) for size in (1, 2, 3) for at in range(-2, 4 - size)]


def rows(path: Path, encoding: str = "utf-8") -> Iterator[list[str]]:
    return (split_tokens(line) for _, line in read_lines(path, encoding))


def ppattach(path: Path) -> Iterator[list[str]]:
    """One feature for each of the four head words."""
    for _, verb, noun, preposition, target, label in filter(None, rows(path)):
        yield [label, f"v={verb}", f"n={noun}", f"p={preposition}", f"o={target}"]


def trec_qc(path: Path) -> Iterator[list[str]]:
    """The fine label, then the question's unigrams and bigrams in lower case."""
    for label, *question in filter(None, rows(path, "latin-1")):
        words = [word.lower() for word in question]
        yield [label, *words, *map("|".join, pairwise(words))]


def conll2000(path: Path) -> Iterator[list[str]]:
    """Each token's chunk tag, from a window of words and parts of speech."""
    for sentence in (list(group) for filled, group in groupby(rows(path), bool) if filled):
        for at, token in enumerate(sentence):
            yield [token[-1]] + [
                f"{column}{window[0]:+}/{len(window)}="
                + "|".join(sentence[at + offset][column] for offset in window)
                for column, windows in enumerate([WORD_WINDOWS, TAG_WINDOWS])
                for window in windows
                if at + window[0] >= 0 and at + window[-1] < len(sentence)
            ]


TASKS = {"ppattach": ppattach, "trec_qc": trec_qc, "conll2000": conll2000}


def write_task(corpus: Path, split: str, folder: Path) -> Path:
    """Write one split of the corpus in that folder, and give the file."""
    target = folder / f"{corpus.name}.{split}.txt"
    examples = TASKS[corpus.name](corpus / f"{split}.txt.xz")
    with open(target, "w", encoding="utf-8") as file:
        file.writelines(" ".join(example) + "\n" for example in examples)
    return target


LANGUAGES = {
    "en": "ud_en_ewt/{}.conllu.xz",
    "es": "conll2002/esp.{}.txt.xz",
    "hu": "ud_hu_szeged/{}.conllu.xz",
    "nl": "conll2002/ned.{}.txt.xz",
    "tr": "ud_tr_imst/{}.conllu.xz",
    "zh": "ud_zh_gsd/{}.conllu.xz",
}
SENTENCES_PER_LANGUAGE, SHORT_WORDS = 900, 5


def questions(corpora: Path, split: str) -> list[tuple[str, str]]:
    """The coarse labels and the texts of `trec_qc`."""
    found = filter(None, rows(corpora / "trec_qc" / f"{split}.txt.xz", "latin-1"))
    return [(label.partition(":")[0], " ".join(words)) for label, *words in found]


def short_sentences(corpora: Path, split: str) -> list[tuple[str, str]]:
    """The first five words of sentences, with their languages, shuffled."""
    found, shuffler = [], random.Random(0)
    for language, name in LANGUAGES.items():
        is_conllu, texts = "conllu" in name, []
        for filled, lines in groupby(rows(corpora / name.format(split)), bool):
            tokens = (x for x in lines if filled and x[0] != "-DOCSTART-")
            words = [x[is_conllu] for x in tokens if x[0].isdigit() or not is_conllu]
            texts.append(("" if language == "zh" else " ").join(words[:SHORT_WORDS]))
        texts = [text for text in texts if any(map(str.isalpha, text))]
        shuffler.shuffle(texts)
        found += [(language, text) for text in texts[:SENTENCES_PER_LANGUAGE]]
    shuffler.shuffle(found)
    return found
