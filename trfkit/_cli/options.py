"""Options that mean the same in every command."""

import logging
import os
from collections.abc import Callable
from functools import partial, reduce

import click

import trfkit
from trfkit._core.errors import ParameterError

_NOT_A_FILE = "this cannot go to standard output; give a file's name in place of -"


def _file_name(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    if path == "-":
        raise click.BadParameter(_NOT_A_FILE)
    return path


threads = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="Threads [default: all cores]."
)
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Random seed [default: 0]."
)
encoding = click.option(
    "--encoding", default="utf-8", metavar="NAME", help="Encoding of input text [default: utf-8]."
)
quiet = click.option("--quiet", is_flag=True, help="Show no progress.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one object.")
model_output = click.option(
    "-o",
    "--output",
    required=True,
    metavar="MODEL",
    callback=_file_name,
    help="Where to write the model.",
)
skip_bad = click.option(
    "--skip-bad", is_flag=True, help="Count bad documents and leave them out, and do not stop."
)
prefix = click.option(
    "--prefix", default="", metavar="NAME", help="Put this before the keys that documents gain."
)
output_folder = click.option(
    "-o",
    "--output",
    "folder",
    metavar="FOLDER",
    help="For a folder of inputs: where each file's result goes, under the same name.",
)
checkpoint = click.option(
    "--checkpoint",
    metavar="FILE",
    callback=_file_name,
    help="Save progress here, and resume from it if it exists.",
)

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*options: Decorator) -> Decorator:
    """One decorator for several options, in the order that help shows them."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def _join_cluster(context: click.Context, _: click.Parameter, address: str | None) -> None:
    if address is not None:
        context.meta["scheduler"] = address
        context.with_resource(trfkit.use_cluster(address))
        # Dask logs tracebacks of what our own errors say.
        for name in ("distributed", "distributed.client", "tornado", "tornado.application"):
            logging.getLogger(name).handlers[:] = [logging.NullHandler()]


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    callback=_join_cluster,
    expose_value=False,
    help="Do the long work on this Dask scheduler's workers.",
)


def _use_temp_dir(context: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        import tempfile

        context.call_on_close(partial(setattr, tempfile, "tempdir", tempfile.tempdir))
        tempfile.tempdir = os.path.abspath(folder)


temp_dir = click.option(
    "--temp-dir",
    type=click.Path(exists=True, file_okay=False, writable=True),
    metavar="FOLDER",
    callback=_use_temp_dir,
    expose_value=False,
    help="For data that waits on disk [default: TMPDIR, or /tmp].",
)


def refuse_scheduler(work: str) -> None:
    if click.get_current_context().meta.get("scheduler"):
        raise ParameterError(f"{work} runs on one machine; leave out --scheduler")


def check_one_stdin(*inputs: str | None) -> None:
    if inputs.count("-") > 1:
        raise ParameterError("standard input can serve only one input; give the other as a file")


def output_file(name: str, help: str) -> Decorator:
    """An option for a further result, which cannot share standard output with the main one."""
    return click.option(name, metavar="FILE", callback=_file_name, help=help)
