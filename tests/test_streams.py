"""Standard streams that are full or closed, and outputs that would replace an input."""

import os
import subprocess
import sys

import pytest

import trfkit
from tests.released import zoo
from trfkit import ParameterError

MODEL = zoo.PRESENT / "ngram.model"
TRAIN = "lm train text --model kn -o model"


@pytest.fixture
def shell(tmp_path):
    """Runs a line of shell in a folder that holds `text`."""
    (tmp_path / "text").write_text("a b c\n" * 1000)
    function = f'trfkit() {{ "{sys.executable}" -m trfkit "$@"; }}'
    path = os.path.dirname(trfkit.__path__[0])

    def run(line):
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": path}
        environment["PYTHONDONTWRITEBYTECODE"] = "1"  # A limit on files would cut it short.
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run(f"{function}; {line}", shell=True, **options)

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"ulimit -f 1; trfkit lm score '{MODEL}' text > out", "standard output: File too large"),
        ("trfkit --help > /dev/full", "standard output: No space left on device"),
        (f"trfkit lm score '{MODEL}' <&-", "standard input is closed"),
    ],
    ids=["short write", "full", "closed"],
)
@pytest.mark.unix("Unix shell")
def test_a_lost_result_is_an_error(shell, line, message):
    result = shell(line)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {message}")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("streams", "status"), [("2>/dev/full", 0), ("<&- >&- 2>&-", 1)])
@pytest.mark.unix("Unix shell")
def test_the_model_is_saved_whatever_the_streams(shell, tmp_path, streams, status):
    assert shell(f"trfkit {TRAIN} {streams}").returncode == status
    assert trfkit.load(tmp_path / "model").ngram_counts_[0] == 6


@pytest.mark.parametrize("group", ["lm", "maxent", "tagger"])
def test_a_model_is_not_written_to_a_file_called_dash(command, tmp_path, monkeypatch, group):
    monkeypatch.chdir(tmp_path)
    assert "a file's name" in command(group, "train", "-o", "-", stdin="a b", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_file_on_standard_input_is_not_replaced(tmp_path, monkeypatch):
    (text := tmp_path / "text").write_text("a\n")
    with text.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        trfkit.check_outputs([str(text)], ["another"])
        with pytest.raises(ParameterError, match="also an input"):
            trfkit.check_outputs([str(text)], ["-"])


@pytest.mark.unix("symbolic links for ordinary users")
def test_no_file_in_an_input_folder_is_replaced(tmp_path):
    (inner := tmp_path / "lists/archives.1").mkdir(parents=True)
    for path in (inner / "text", tmp_path / "linked", tmp_path / "other"):
        path.touch()
    (inner / "link").symlink_to(tmp_path / "linked")
    (inner / "loop").symlink_to(inner.parent)
    for harmless in (tmp_path / "other", inner / "new"):
        trfkit.check_outputs([str(harmless)], [str(inner.parent)])
    for read in (inner / "text", tmp_path / "linked"):
        with pytest.raises(ParameterError, match="in the input folder"):
            trfkit.check_outputs([str(read)], [str(inner.parent)])
