import re
import subprocess
import sys
from pathlib import Path

import pytest

import trfkit
from tests.released import zoo


def figures(name, printed):
    return [float(value) for value in re.findall(rf"^{name} +([0-9.]+)", printed, re.MULTILINE)]


def test_the_demo_does_the_three_jobs(command, tmp_path):
    start, kept = Path.cwd(), tmp_path / "kept"
    printed = command("demo", "--keep", kept).stdout
    assert Path.cwd() == start
    assert "synthetic" in printed
    assert figures("f1", printed)[0] > 0.9
    field, kneser_ney = figures("perplexity", printed)
    assert field < kneser_ney
    assert figures("rescored", printed)[0] < figures("first pass", printed)[0]
    assert isinstance(trfkit.load(kept / "trf.model"), trfkit.TRFLanguageModel)


def test_the_demo_overwrites_nothing(command, tmp_path):
    (tmp_path / "trf.model").write_text("mine")
    assert "already holds files" in command("demo", "--keep", tmp_path, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "numpy"),
        (["tagger", "tag", zoo.PRESENT / "crf.model"], "training|treebank|_optim|scipy|rich"),
        (["lm", "score", zoo.PRESENT / "trf.model"], "training|_io.tables|scipy|rich"),
    ],
)
def test_a_short_command_imports_only_what_it_uses(arguments, unwanted):
    run = [sys.executable, "-X", "importtime", "-m", "trfkit", *arguments]
    imported = subprocess.run(run, input=b"the\n", capture_output=True, check=True).stderr.decode()
    assert "click" in imported
    assert not re.findall(unwanted, imported)
