"""The language models' commands on documents."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

import trfkit
from trfkit._io.folders import DATA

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
    assert (found[4]["tokens"], found[4]["oov"]) == (3, 1)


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


def test_a_key_of_the_users_is_never_replaced(model, command):
    line = '{"text":"the sailor","tokens":["the","sailor"],"n":0.12345678901234567890123}'
    refusal = command("lm", "score", model, "--skip-bad", stdin=line, status=1).stderr
    assert "its own 'tokens'; set the new keys apart with --prefix" in refusal
    printed = command("lm", "score", model, "--prefix", "lm_", stdin=line).stdout
    assert printed.startswith(line[:-1])
    assert json.loads(printed)["lm_tokens"] == 3


@pytest.mark.parametrize("first", [{"text": None}, {"raw_content": GOOD}])
def test_a_first_document_without_its_text_is_still_a_document(model, command, first):
    given = lines(first, {"text": GOOD})
    assert "--field" in command("lm", "score", model, stdin=given, status=1).stderr
    result = command("lm", "score", model, "--skip-bad", stdin=given)
    assert json.loads(result.stdout)["text"] == GOOD
    assert "skipped 1 bad document;" in result.stderr


@pytest.mark.parametrize("least", [None, 6])
@pytest.mark.parametrize("fraction", [0.001, 0.1, 0.45, 1])
def test_the_best_fraction_is_exact_among_equal_documents(
    model, command, tmp_path, fraction, least
):
    texts = [*TRAIN.read_text().splitlines()[:7], ""] * 25
    given = [{"n": n, "text": text, "pad": "x" * 3000} for n, text in enumerate(texts)]
    scored = map(json.loads, command("lm", "score", model, stdin=lines(*given)).stdout.splitlines())
    ranked = sorted(
        (x["perplexity"], x["n"]) for x in scored if (x["perplexity"] or 0) > (least or 0)
    )
    wanted = sorted(n for _, n in ranked[: round(200 * fraction)])
    (folder := tmp_path / "in").mkdir()
    for k in range(4):
        (folder / str(k)).write_text(lines(*given[50 * k :][:50]))
    (tmp_path / "one").write_text(lines(*given))
    score = "lm", "score", model, "--keep", fraction, *["--min-perplexity", least] * bool(least)
    command(*score, folder, "-o", tmp_path / "out", "--threads", 2)
    for printed in (
        "".join(file.read_text() for file in sorted((tmp_path / "out").iterdir())),
        command(*score, tmp_path / "one").stdout,
        command(*score, stdin=lines(*given)).stdout,
    ):
        assert [json.loads(line)["n"] for line in printed.splitlines()] == wanted


def test_a_folder_comes_out_in_the_formats_that_went_in(model, command, tmp_path):
    given = [{"id": n, "page": {"body": text}} for n, text in enumerate([GOOD, OTHER, ""])]
    (folder := tmp_path / "in").mkdir()
    pq.write_table(pa.Table.from_pylist(given), folder / "a.parquet")
    (folder / "_SUCCESS").touch()
    with xopen(folder / "b.jsonl.zst", "w") as file:
        file.write(lines(*given))
    field = "--field", "page.body"
    command("lm", "score", model, folder, "-o", tmp_path / "out", *field)
    assert (tmp_path / "out/b.jsonl.zst").read_bytes().startswith(b"\x28\xb5")
    with xopen(tmp_path / "out/b.jsonl.zst") as file:
        assert pq.read_table(tmp_path / "out/a.parquet").to_pylist() == [*map(json.loads, file)]
    found = json.loads(command("lm", "eval", model, folder, *field, "--json").stdout)
    assert found["perplexity"] == pytest.approx(trfkit.load(model).perplexity([GOOD, OTHER]))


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
