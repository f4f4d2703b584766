"""The `trfkit` command: the only part of the package that prints."""

import atexit
import contextlib
import gc
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

import click

from trfkit import ParameterError, TrfkitError, __version__
from trfkit._cli import output
from trfkit._cli.output import WarningHandler, message, printable

# A command's module is imported only to run it, and imports NumPy only inside its functions.
_COMMANDS = {
    "demo": "trfkit._cli.demo:demo",
    "info": "trfkit._cli.demo:info",
    "tagger": "trfkit._cli.tagger:tagger",
    "lm": "trfkit._cli.lm:lm",
    "rescore": "trfkit._cli.rescore:rescore",
    "wer": "trfkit._cli.wer:wer",
    "confidence": "trfkit._cli.confidence:confidence",
    "maxent": "trfkit._cli.maxent:maxent",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _as_messages():  # Even --help can meet a full disk.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _as_messages():
            return super().invoke(ctx)


@contextlib.contextmanager
def _as_messages() -> Iterator[None]:
    """Show warnings, and turn a mistake into a message with status 2 for usage and 1 for input."""
    logger, handler = logging.getLogger("trfkit"), WarningHandler()
    logger.addHandler(handler)
    try:
        yield
    except ParameterError as error:
        raise click.UsageError(message(str(error))) from None
    except TrfkitError as error:
        raise click.ClickException(message(str(error))) from None
    except BrokenPipeError:
        sys.exit(141)  # Quietly, and with the status of a filter that SIGPIPE has ended.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(printable(f"{place}{error.strerror or error}")) from None
    except MemoryError:
        raise click.ClickException("not enough memory; use less data or features") from None
    finally:
        logger.removeHandler(handler)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trfkit")
def cli() -> None:
    """Tag corpora, score sentences and rescore n-best lists with random fields."""


def main() -> None:
    # The kernels bring their own threads; idle BLAS threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    output.prepare()
    # Imports make many objects and no garbage, and searching them is a tenth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    cli(prog_name="trfkit")
