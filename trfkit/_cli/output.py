"""Results on standard output; progress and warnings on standard error."""

import contextlib
import errno
import io
import json
import logging
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import click

from trfkit import ParameterError, Progress

Callback = Callable[[Progress], object]

_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
_ARGUMENT = r"`([a-z][a-z0-9_]*)=([^`]*)`"
_FLAGS = {"file_format": "format"}  # Options that are not named as their arguments are.
_SECONDS_BETWEEN_LINES = 5.0


def printable(text: str) -> str:
    """The text with control characters spelt out, so that users' words cannot drive a terminal."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def message(text: str) -> str:
    """A message of the library's, with its `argument=value` remedies spelt as options."""

    def option(match: re.Match[str]) -> str:
        name, value = _FLAGS.get(match[1], match[1]).replace("_", "-"), match[2].strip("'\"")
        return {"True": f"--{name}", "False": f"--no-{name}"}.get(
            value, f"--{name} {value}".strip()
        )

    return printable(re.sub(_ARGUMENT, option, text))


def write(data: bytes) -> None:
    """At once. Users' words reach another program as they are, but may not drive a terminal."""
    if sys.stdout.isatty():
        if data.startswith(b"PAR1\x15"):
            raise ParameterError("the result is Parquet; redirect it to a file")
        data = "\t".join(map(printable, data.decode(errors="replace").split("\t"))).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


STANDARD: Any = SimpleNamespace(write=write)  # For a method that writes to a binary file.


def answer(
    model: Any,
    work: Callable[[Any, str], Iterable[bytes]],
    source: str,
    folder: str | None,
    quiet: bool,
) -> list[Any]:
    """Print `work(model, source)`, or for a folder write its results. See `answer_files`."""
    target = destination(source, folder)
    with progress(quiet or not folder) as callback:
        return model.answer_files(work, source, target, callback=callback)


def destination(source: str, folder: str | None) -> Any:
    """Where results go: for a folder to the one that -o names, and for a file to `write`."""
    if source != "-" and os.path.isdir(source):
        if folder in (None, "-"):
            raise ParameterError(f"{source} is a folder; name another for the results with -o")
    elif folder is not None:
        raise ParameterError(f"-o is for a folder of inputs; redirect the result for {source}")
    return folder or STANDARD


def write_text(text: str) -> None:
    write(text.encode())


def show(result: Mapping[str, Any], as_json: bool) -> None:
    """A result as one JSON object, or as a line for each key."""
    if as_json:
        click.echo(json.dumps(_finite(result), ensure_ascii=sys.stdout.isatty()))
        return
    width = max(map(len, result), default=0)
    for key, value in result.items():
        click.echo(f"{printable(key).replace('_', ' '):<{width}}  {_cell(value)}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Columns, the first to the left and the others to the right. No cell is read as markup."""
    from rich.cells import cell_len

    lines = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        others = (gap + cell for gap, cell in zip(gaps[1:], line[1:], strict=True))
        click.echo("  ".join([line[0] + gaps[0], *others]).rstrip())


class WarningHandler(logging.Handler):
    """Shows warnings and, within `progress`, what the library says it understood."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._shown: set[str] = set()  # A file that is read twice has the same faults twice.

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._shown:
            self._shown.add(text)
            kind = "Warning: " if record.levelno >= logging.WARNING else ""
            click.echo(kind + message(text), err=True)


@contextlib.contextmanager
def progress(quiet: bool) -> Iterator[Callback | None]:
    """A callback that draws a bar on a terminal, and writes a line now and then to a log."""
    if quiet:
        yield None
        return
    logger = logging.getLogger("trfkit")
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        with _bar() if sys.stderr.isatty() else contextlib.nullcontext(_LogLines()) as callback:
            yield callback
    finally:
        logger.setLevel(level)


class _LogLines:
    def __init__(self) -> None:
        self._stage = ""
        self._start = self._last = time.monotonic()

    def __call__(self, report: Progress) -> None:
        now = time.monotonic()
        due = now - self._last >= _SECONDS_BETWEEN_LINES
        if due or report.stage != self._stage or report.done == report.total:
            self._stage, self._last = report.stage, now
            steps = f"{report.done}/{report.total}" if report.total else report.done
            line = f"[{now - self._start:5.0f} s] {report.stage} {steps}  {_cell(report.metrics)}"
            click.echo(line.rstrip(), err=True)


@contextlib.contextmanager
def _bar() -> Iterator[Callback]:
    from rich import console
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[figures]}", markup=False),
    )
    screen = console.Console(stderr=True)
    with bars.Progress(*columns, console=screen, redirect_stdout=False) as display:
        tasks: dict[str, bars.TaskID] = {}

        def draw(report: Progress) -> None:
            if report.stage not in tasks:
                tasks[report.stage] = display.add_task(report.stage, total=None, figures="")
            figures = _cell(report.metrics)
            display.update(
                tasks[report.stage], completed=report.done, total=report.total, figures=figures
            )

        yield draw


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if 100 <= abs(value) < 1e12 else f"{value:.5g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{_cell(key)} {_cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(_cell, value))
    return "none" if value is None else printable(str(value)).replace("\n", r"\n")


def _finite(value: Any) -> Any:
    """The value with null for NaN and infinities, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def prepare() -> None:
    # A closed stream's number would go to the next file opened, which might be the model.
    # Its stand-in is open in the wrong direction, so that using it still fails.
    for number, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, mode)
    sys.stdout = _Results(1).as_text("strict")
    sys.stderr = _Messages(2).as_text("backslashreplace")


class _Standard(io.FileIO):
    def __init__(self, number: int) -> None:
        super().__init__(number, "w", closefd=False)
        # Only `open` knows how to write UTF-8 to Windows's console.
        self._raw = open(number, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def as_text(self, errors: str) -> io.TextIOWrapper:
        """The buffer finishes a short write, which PYTHONUNBUFFERED would let pass."""
        return io.TextIOWrapper(io.BufferedWriter(self), "utf-8", errors, "\n", line_buffering=True)


class _Results(_Standard):
    _failed = False

    def write(self, data: Any) -> int:
        if self._failed:  # It has been reported, and the flush at exit would report it again.
            return len(data)
        try:
            return self._raw.write(data)
        except OSError as error:
            self._failed, error.filename = True, "standard output"
            if error.errno == errno.EINVAL:  # What Windows says when a pipe's reader has gone.
                raise BrokenPipeError from None
            if error.errno == errno.EBADF:
                error.strerror = "it is closed; to discard the results, send them to /dev/null"
            raise


class _Messages(_Standard):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return self._raw.write(data)
        return len(data)
