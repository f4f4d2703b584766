"""Which files a language model reads as sentences or documents, and which it refuses by name."""

import json
import os
import pickle
import tarfile

import pytest

import trfkit
from trfkit import NgramLanguageModel
from trfkit._io.folders import DATA
from trfkit._lm.text import TextSource

TRAIN = DATA / "samples/text.train.txt"
SENTENCES = TRAIN.read_text().splitlines()[:60]


def each(form):
    return "".join(form.format(n=n, text=text) + "\n" for n, text in enumerate(SENTENCES))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    NgramLanguageModel(2).fit(SENTENCES).save(path := tmp_path_factory.mktemp("text") / "model")
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (each('{{"id": {n}, "body": "{text}"}}'), "name its text with --field"),
        ('<?xml version="1.0"?>\n' + each("<p>{text}</p>"), "is XML"),
        (each("pos\t{text}"), "is a table"),
        ("A title\n" + each('{n},"{text}, too",yes'), "is a table"),
        (each("a.wav|{text}"), "is a table"),
        (each("utt-{n} {text}"), "an id on each"),
        ("the boat (u1)\nthe sailor (u2)\n", "an id on each"),
        ((DATA / "samples/chunks.test.txt").read_text(), "one token a line"),
        ("\n\\data\\\nngram 1=3\n", "an ARPA model"),
    ],
    ids=lambda value: value[:24],
)
@pytest.mark.parametrize("job", ["train", "eval", "score"])
def test_what_is_not_sentences_is_refused(command, model, tmp_path, job, content, message):
    (tmp_path / "text").write_text(content)
    own = ["--model", "kn", "--order", 1, "-o", tmp_path / "m"] if job == "train" else [model]
    arguments = "lm", job, *own, tmp_path / "text"
    assert message in command(*arguments, status=1).stderr
    command(*arguments, "--format", "text")


@pytest.mark.parametrize(
    "content",
    [
        each("Well, {text}; so it goes."),
        each('"{text}": so he said'),
        each("{text}").replace(" ", "\t"),
        each("{n} 7 {n} 12"),
        each("{text}\n"),
        each("{text}\n").replace(" ", "\n"),
        " ".join(SENTENCES * 3),
        "B12 is a vitamin\nMP3 is a format\n",
        "BZh is a word\n",
        each("2024-01-01T10:00:{n:02}Z INFO {text} in {n}ms"),
        each("10:00:{n:02},5{n} INFO {text}"),
        each("[ 0.{n}] {text}"),
    ],
    ids=range(12),
)
def test_ordinary_text_trains_without_a_warning(command, tmp_path, content):
    arguments = "--model", "kn", "--order", 2, "-o", tmp_path / "m", "--quiet"
    assert not command("lm", "train", *arguments, stdin=content).stderr


@pytest.mark.parametrize("name", ["ptb/train", "ptb/test", "novels/train-1m", "enwords/train"])
def test_the_corpora_are_text(corpora, name):
    assert TextSource([]).open(str(corpora / f"{name}.txt.xz"))[1] == "text"


@pytest.mark.parametrize(
    ("content", "reading"),
    [
        (each('{{"id": {n}, "text": "{text}"}}'), {}),
        (each('{{"text": 1, "a": {{"b": "{text}"}}}}'), {"field": "a.b"}),
        (json.dumps([{"text": "\r\n".join(SENTENCES)}], indent=1), {}),
        (each("<s>{text}</s>"), {}),
        (each("<S> {text} </S>"), {}),
    ],
    ids=range(5),
)
def test_documents_and_markers_give_the_plain_texts_result(model, tmp_path, content, reading):
    (path := tmp_path / "text").write_text(content)
    expected = trfkit.load(model).evaluate(SENTENCES)
    assert trfkit.load(model).evaluate(path, **reading) == pytest.approx(expected)
    trained = NgramLanguageModel(2, tokenizer="spaces").fit(path, **reading)
    assert trained.evaluate(SENTENCES) == pytest.approx(expected)


def test_an_archive_is_named(command, tmp_path):
    with tarfile.open(tmp_path / "t.tgz", "w:gz") as archive:
        archive.add(TRAIN)
    arguments = "lm", "train", tmp_path / "t.tgz", "--model", "kn", "-o", tmp_path / "m"
    assert "a tar archive" in command(*arguments, status=1).stderr


def test_a_model_holds_no_folder_of_its_authors(tmp_path):
    (words := tmp_path / "words").write_text("the\nboat\n")
    model = NgramLanguageModel(2, vocab=words).fit(SENTENCES)
    mixed = trfkit.InterpolatedLanguageModel([model, model], weights=[1, 1]).fit()
    for each in (model, mixed):
        each.save(tmp_path / "model")
        assert tmp_path.name.encode() not in (tmp_path / "model").read_bytes() + pickle.dumps(each)
    assert model.vocab == words


@pytest.mark.parametrize("job", [["train", "--model", "kn", "-o", os.devnull], ["cluster"]])
def test_what_was_understood_is_said_unless_quiet(command, job):
    arguments, text = ("lm", *job, "--vocab-size", 2), "a b a\n\n<s> b c a a d </s>\n"
    said = (
        "standard input: 2 sentences, one a line, of 3 to 5 words; "
        "8 in all, 4 distinct, 25.0% read as <unk>\n"
    )
    assert command(*arguments, stdin=text).stderr.startswith(said)
    assert "sentences" not in command(*arguments, "--quiet", stdin=text).stderr
