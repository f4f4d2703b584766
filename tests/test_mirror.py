"""`tagger tag` and `lm score` on a folder."""

import gzip
import os
from pathlib import Path

import pytest

from tests.released import zoo

TAGGER, LM = zoo.PRESENT / "crf.model", zoo.PRESENT / "ngram.model"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/deep").mkdir(parents=True)
    Path("in/a").write_text("the\ncat\n")
    Path("in/deep/b.gz").write_bytes(gzip.compress(b"a\n\ndog\n"))
    Path("in/empty").touch()
    Path("in/.hidden").write_text("x")


def files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


@pytest.mark.parametrize("threads", [1, 2, 4])
@pytest.mark.parametrize(
    "use", [("tagger", "tag", TAGGER, "--confidence"), ("lm", "score", LM, "--per-word")]
)
def test_each_file_gets_what_would_be_printed(command, use, threads):
    assert command(*use, "in", "-o", "out/new", "--threads", threads).stdout == ""
    assert files("out/new") == ["a", "deep/b.gz", "empty"]
    assert Path("out/new/a").read_text() == command(*use, "in/a").stdout != ""
    found = gzip.decompress(Path("out/new/deep/b.gz").read_bytes()).decode()
    assert found == command(*use, "in/deep/b.gz").stdout != ""


def test_kept_documents_are_counted_over_all_files(command):
    Path("json").mkdir()
    for name in "a", "b":
        Path("json", name).write_text('{"text": "the"}\n{"text": ""}\n')
    result = command("lm", "score", LM, "json", "-o", "out", "--max-perplexity", 1e30)
    assert "Kept 2 of 4 documents" in result.stderr


def test_a_faulty_file_leaves_its_earlier_result(command):
    command("tagger", "tag", TAGGER, "in", "-o", "out")
    before = Path("out/a").read_text()
    Path("in/a").write_bytes(b"a\nb\n\n" * 40_000 + b"\xff\n")
    assert (
        f"in{os.sep}a, line 120001"
        in command("tagger", "tag", TAGGER, "in", "-o", "out", status=1).stderr
    )
    assert (Path("out/a").read_text(), files("out")) == (before, ["a", "deep/b.gz", "empty"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in"], "with -o"),
        (["in/a", "-o", "out"], "for a folder"),
        (["in", "-o", "in"], "in the input folder"),
        (["in", "-o", "in/deep/out"], "in the input folder"),
        (["in", "-o", "."], "also an input"),
        (["in", "-o", "out", "--html"], "--html is for one file"),
    ],
)
def test_refusals(command, arguments, message):
    Path("in/in").mkdir()
    Path("in/in/a").write_text("a\n")
    assert message in command("tagger", "tag", TAGGER, *arguments, status=2).stderr
    assert not Path("out").exists()
