"""`lm score` on JSON lines."""

import gzip
import json

import pytest

import trfkit
from trfkit._core.resources import DATA

TRAIN = DATA / "samples/text.train.txt"
GOOD, OTHER = TRAIN.read_text().splitlines()[:2]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    trfkit.NgramLanguageModel(3).fit(TRAIN).save(path := tmp_path_factory.mktemp("lm") / "model")
    return path


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def test_figures_are_those_of_evaluate(model, command, tmp_path):
    texts = [f"{GOOD}\r\n\n{OTHER} zebra\n", "", " \n", GOOD, "the \ud83d \0"]
    given = lines(*({"id": n, "text": text} for n, text in enumerate(texts)))
    (tmp_path / "d.gz").write_bytes(
        gzip.compress(f"\ufeff{given}\n".replace("\n", "\r\n").encode())
    )
    printed = command("lm", "score", model, stdin=given).stdout
    assert command("lm", "score", model, tmp_path / "d.gz").stdout == printed
    found = list(map(json.loads, printed.splitlines()))
    assert [(each["id"], each["text"]) for each in found] == list(enumerate(texts))
    for n in (0, 3):
        wanted = trfkit.load(model).evaluate(texts[n].split("\n"))
        for key in ("log_probability", "perplexity", "tokens", "oov"):
            assert found[n][key] == pytest.approx(wanted[key])
    assert [(each["perplexity"], each["tokens"]) for each in found[1:3]] == [(None, 0)] * 2
    assert (found[4]["tokens"], found[4]["oov"]) == (4, 2)


def test_the_threshold_keeps_order_over_many_blocks(model, command):
    texts = [GOOD, " ".join(GOOD.split()[::-1]), ""] * 4000
    given = lines(*({"body": text, "n": n} for n, text in enumerate(texts)))
    limit = trfkit.load(model).perplexity([GOOD]) * 1.01
    options = "--field", "body", "--max-perplexity", limit, "--threads", 2
    result = command("lm", "score", model, *options, stdin=given)
    assert [json.loads(line)["n"] for line in result.stdout.splitlines()] == [*range(0, 12000, 3)]
    assert "Kept 4,000 of 12,000" in result.stderr


def test_what_a_line_held_stays_as_written(model, command):
    line = '{"x":1.10,"big":1e999,"text":"the é"}'
    printed = command("lm", "score", model, stdin=line).stdout
    assert printed.startswith(line[:-1] + ', "log_probability": -')
    again = command("lm", "score", model, stdin=lines({"text": "the \ud83d", "oov": "old"}))
    assert json.loads(again.stdout)["oov"] == 1
    assert again.stdout.count("oov") == 1
    assert "replaced" in again.stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"text": "cut', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('["the"]', "not a JSON object"),
        ('{"text": null, "body": "the"}', "--field (it has strings under ['body'])"),
    ],
    ids=range(4),
)
def test_a_bad_line_is_named(model, command, line, said):
    result = command("lm", "score", model, stdin=f"{lines({'text': GOOD})}\n{line}\n", status=1)
    assert "line 3" in result.stderr
    assert said in result.stderr
    assert json.loads(result.stdout)["text"] == GOOD


def test_options_that_do_not_fit(model, command, tmp_path):
    (named := tmp_path / "d.jsonl").write_text(lines({"body": GOOD}))
    assert "--field" in command("lm", "score", model, named, status=1).stderr
    command("lm", "score", model, "--max-perplexity", 9, stdin=GOOD, status=1)
    command("lm", "score", model, "--max-perplexity", "nan", status=2)
    command("lm", "score", model, "--per-word", stdin=lines({"text": GOOD}), status=2)
