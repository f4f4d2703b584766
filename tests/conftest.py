import json
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from trfkit._cli import cli
from trfkit._native.core import usable_widths

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if os.name == "nt":
    # The tests' own files hold the same bytes on every system. The package writes none this way.
    def write_text(path, text, encoding="utf-8", errors="strict", newline=None):
        return path.write_bytes(text.encode(encoding, errors))

    def read_text(path, encoding="utf-8", errors=None):
        with path.open(encoding=encoding, errors=errors) as file:
            return file.read()

    Path.write_text, Path.read_text = write_text, read_text


def pytest_runtest_setup(item):
    if os.name == "nt" and (mark := item.get_closest_marker("unix")):
        pytest.skip(f"Windows has no {mark.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    """CI has every peer and corpus, so a skip there is a test that silently stopped running."""
    if report.skipped and os.environ.get("TRFKIT_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped although TRFKIT_NO_SKIPS is set: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def small_budgets():
    """A field from zero gets fewer particles in the tests' small languages.

    That makes its two estimates noisier, and so its check harder to pass. The search is whole.
    """
    from trfkit._trf import settings as trf

    trf.LOOK_AHEAD_ROUNDS, trf.PARTICLES_FROM_ZERO = 8, trf.PARTICLES


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A run in the background, as in CI, inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def corpora():
    folder = os.environ.get("TRFKIT_CORPORA")
    if not folder:
        pytest.skip("needs the real corpora: set TRFKIT_CORPORA")
    return Path(folder)


@pytest.fixture(params=usable_widths())
def width(request, monkeypatch):
    """Runs a test once for each vector width that the processor has."""
    monkeypatch.setenv("TRFKIT_SIMD", request.param)
    return request.param


class Command:
    """Runs `trfkit ...` in this process, and checks its exit status."""

    def __call__(self, *arguments, stdin=None, status=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def command():
    return Command()
