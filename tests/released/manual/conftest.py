"""Programs written from the manual of release 0.2.0, with the results that it shows.

They stand for users' programs, so they use public names only and do not follow today's manual.
Change one only for a break that the changelog announces.
"""

import json
import shlex
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[3] / "data" / "samples"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    """Writes a file in the test's folder, and returns its path."""

    def write(name, text, encoding="utf-8"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding)
        return Path(name)

    return write


@pytest.fixture(scope="session")
def sample():
    """The first lines of one of the samples."""
    return lambda name, count=None: (SAMPLES / name).read_text().splitlines(True)[:count]


@pytest.fixture(scope="session")
def run(command):
    """Runs a command line, and returns its output: parsed, if it asks for --json."""

    def run(line, stdin=None, status=0):
        output = command(*shlex.split(line), stdin=stdin, status=status).stdout
        return json.loads(output) if "--json" in line and not status else output

    return run
