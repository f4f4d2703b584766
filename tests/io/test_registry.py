"""Formats are named, and outputs lose nothing."""

import gzip
import io
import pickle
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import pytest

import trfkit
from tests.released import zoo
from trfkit import InputError
from trfkit._io.text import TextFile, read_lines


def tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.txt"), io.BytesIO())


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.txt", "a b")


@pytest.mark.parametrize(
    ("name", "write", "title"),
    [
        ("t.tgz", tar, "a tar archive"),
        ("t.zip", zipped, "a zip archive"),
        ("t.xlsx", zipped, "a spreadsheet"),
        ("t", lambda path: sqlite3.connect(path).execute("create table t (a)"), "an SQLite"),
        ("t", lambda path: path.write_bytes(pickle.dumps(["a"])), "a pickle"),
        ("t", lambda path: zoo.ngram().save(path), "a trfkit model"),
    ],
)
def test_a_binary_file_is_named_where_text_is_due(tmp_path, name, write, title):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is {title}"):
        list(read_lines(tmp_path / name))


@pytest.mark.parametrize("line", ["BZh is a word", "PK is a name", "PAR1 is a gene", "ustar " * 60])
def test_a_text_may_start_as_a_binary_format_does(tmp_path, line):
    (tmp_path / "t").write_text(line)
    assert list(read_lines(tmp_path / "t")) == [(1, line)]


def test_a_format_that_the_job_does_not_read_is_refused_unless_the_user_insists(tmp_path):
    (path := tmp_path / "t").write_text("1\n00:00:00,000 --> 00:00:01,000\nyes we do\n")
    with pytest.raises(InputError, match=r"subtitles.*`format='text'`"):
        TextFile(path).format(["text", "jsonl"], "text")
    assert TextFile(path).format(["text", "jsonl"], "text", "text") == "text"
    assert TextFile(path).format(["text", "subtitles"], "text") == "subtitles"


@pytest.mark.parametrize(
    ("text", "title"),
    [("{\\rtf1\\ansi a b}", "Rich Text"), ("version https://git-lfs.github.com/spec/v1", "LFS")],
)
def test_what_only_looks_like_text_is_named(command, text, title):
    result = command("lm", "score", zoo.PRESENT / "ngram.model", stdin=text, status=1)
    assert title in result.stderr


def run(arguments, **streams):
    subprocess.run([sys.executable, "-m", "trfkit", *arguments], check=True, **streams)


@pytest.mark.unix("/dev/stdout")
def test_a_redirection_keeps_its_earlier_content_and_a_pipe_may_be_compressed(tmp_path):
    (path := tmp_path / "all").write_text("earlier\n")
    lists = gzip.compress(b"utt\tam\ttext\nu\t-1\tred fox\n")
    with path.open("a") as file:
        run(["rescore", "-", "-o", "/dev/stdout", "--quiet"], input=lists, stdout=file)
    assert path.read_text().startswith("earlier\nu red fox\n")


@pytest.mark.parametrize("name", ["m", "m.arpa", "m.arpa.gz"])
def test_a_model_replaces_only_a_model_or_an_empty_file(tmp_path, name):
    model, path = zoo.ngram(), tmp_path / name
    path.touch()
    model.save(path)
    model.save(path)
    assert trfkit.load(path).vocabulary_ == model.vocabulary_
    path.write_text("a b c\n")
    with pytest.raises(InputError, match="is no model"):
        model.save(path)
    assert path.read_text() == "a b c\n"


def test_a_forgotten_name_after_o_is_refused_before_training(command, tmp_path):
    (first := tmp_path / "part1.txt").write_text("a b c\n")
    result = command("lm", "train", "-o", first, tmp_path / "absent.txt", status=1)
    assert "part1.txt is no model" in result.stderr
