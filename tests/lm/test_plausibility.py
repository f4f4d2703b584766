"""Files that are not one sentence a line are named, and those that are draw no warning."""

import lzma
from itertools import islice

import pytest

from trfkit._core.resources import DATA
from trfkit._lm.training_text import read_training_text

TRAIN = DATA / "samples/text.train.txt"
SENTENCES = TRAIN.read_text().splitlines()[:60]


def each(form):
    return "".join(form.format(n=n, text=text) + "\n" for n, text in enumerate(SENTENCES))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (each('{{"id": {n}, "text": "{text}"}}'), "line 1: this is JSON"),
        ('[\n  {\n    "text": "a b"\n  }\n]\n', "line 3: this is JSON"),
        ('<?xml version="1.0"?>\n' + each("<p>{text}</p>"), "line 1: this is XML"),
        (each("pos\t{text}"), r"line 1: this is a table of 2 columns split at '\t'"),
        ("A title\n" + each('{n},"{text}, too",yes'), "line 2: this is a table of 3 columns"),
        (each("a.wav|{text}"), "split at '|'"),
        (each("utt-{n} {text}"), "line 1: each line starts with an id, such as 'utt-0'"),
        (each("{text} (s_{n})"), "each line ends with an id"),
        ((DATA / "samples/chunks.test.txt").read_text(), "one token a line"),
        ("a b\n" + each("<s>{text}</s>"), "line 2: a sentence marker"),
        (each("<S> {text} </S>"), "line 1: a sentence marker"),
        ("\n\\data\\\nngram 1=3\n", "line 2: this is an ARPA model"),
        (" ".join(SENTENCES * 3), "put each sentence on a line of its own"),
        (each("{text}").replace(" ", ""), "--characters"),
    ],
    ids=lambda value: value[:24],
)
def test_training_names_what_is_not_sentences(command, tmp_path, content, message):
    arguments = "--model", "kn", "--order", 1, "-o", tmp_path / "m", "--quiet"
    assert message in command("lm", "train", *arguments, stdin=content).stderr


@pytest.mark.parametrize("job", [["train", "--model", "kn", "-o", "/dev/null"], ["cluster"]])
def test_what_was_understood_is_said_unless_quiet(command, job):
    arguments, text = ("lm", *job, "--vocab-size", 2), "a b a\n\n<s> b c a a d </s>\n"
    said = (
        "standard input: 2 sentences, one a line, of 3 to 5 words; "
        "8 in all, 4 distinct, 25.0% read as <unk>\n"
    )
    assert command(*arguments, stdin=text).stderr.startswith(said)
    assert "sentences" not in command(*arguments, "--quiet", stdin=text).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (each("{text}").upper(), "does not know 100% of the words in standard input"),
        (each("{text}").upper() * 1000, "does not know 100%"),
        ("the\nsailor\nloads\nit\n\n" * 4, "one token a line"),
        ("the boat (u1)\nthe sailor (u2)\n", "ends with an id"),
        ("<s>the sailor loads the boat</s>", "line 1: a sentence marker"),
        ('{"body": "the old sailor loads the old boat"}', "line 1: this is JSON"),
        (each("u{n} {text}"), "starts with an id"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("job", ["score", "eval"])
def test_scoring_names_it_once(command, tmp_path, job, content, message):
    command("lm", "train", "--model", "kn", "-o", tmp_path / "m", stdin=each("{text}"))
    assert command("lm", job, tmp_path / "m", stdin=content).stderr.count(message) == 1
    assert not command("lm", job, tmp_path / "m", stdin=each("<s> {text} </s>")).stderr


@pytest.mark.parametrize(
    "content",
    [
        TRAIN.read_text(),
        each("Well, {text}; so it goes."),
        each('"{text}": so he said'),
        each("{text}").replace(" ", "\t"),
        each("{n} 7 {n} 12"),
        each("{text}\n"),
    ],
    ids=range(6),
)
def test_sentences_draw_no_warning(caplog, content):
    read_training_text(content.splitlines())
    assert not caplog.text


@pytest.mark.parametrize("name", ["ptb/train", "ptb/test", "novels/train-1m", "enwords/train"])
def test_the_corpora_draw_no_warning(caplog, corpora, name):
    with lzma.open(corpora / f"{name}.txt.xz", "rt") as file:
        read_training_text(islice(file, 2000), characters="enwords" in name)
    assert not caplog.text
