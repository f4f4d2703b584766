"""Options that mean the same in several commands."""

import logging
import os
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import click

import trfkit
from trfkit import ParameterError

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


TABLE_NAMES = ("separator", "header", "word", "label", "id")

layout = together(
    click.option(
        "--separator",
        metavar="NAME",
        help="tab, space, comma, semicolon, pipe or a character [default: recognised].",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a row names the columns [default: recognised].",
    ),
)
reading = together(
    click.option(
        "--format",
        metavar="NAME",
        help="text, jsonl or parquet [default: as the first lines show].",
    ),
    click.option("--field", metavar="KEY", help="Where documents have their text [default: text]."),
    skip_bad,
    encoding,
)
as_is = click.option(
    "--as-is",
    is_flag=True,
    help="As KenLM does: keep case and punctuation, and do not spell unknown words.",
)
unchecked = click.option(
    "--unchecked", is_flag=True, help="Accept a TRF that failed its check for hidden mass."
)
tokenizer = click.option(
    "--tokenizer",
    metavar="NAME",
    help="spaces, words, pieces:N, FILE.model or hf:NAME [default: pieces for documents].",
)
models_tokenizer = click.option(
    "--tokenizer", metavar="FILE", help="The SentencePiece file of an ARPA or binary KenLM model."
)


def column(role: str, holds: str, default: str) -> Decorator:
    """`--word`, `--label` or `--id`, which gives a number or a name."""
    return click.option(
        f"--{role}",
        metavar="COLUMN",
        callback=_number_or_name,
        help=f"The column of {holds}: a number from 0, or a name [default: {default}].",
    )


def take_table(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the table's options from a command's arguments, as keywords for a reader."""
    return {name: given.pop(name) for name in TABLE_NAMES if name in given}


def _number_or_name(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"[-+]?[0-9]{1,9}", text) else text


def pop_reading(settings: dict[str, Any]) -> dict[str, Any]:
    """Take the values of `reading` from among a command's arguments."""
    return {name: settings.pop(name) for name in ("format", "field", "skip_bad", "encoding")}


def ready_to_score(model: Any, threads: int | None, as_is: bool, unchecked: bool) -> None:
    """Give a loaded model the options of a command that scores."""
    model.set_params(threads=threads, as_is=as_is or model.as_is)
    if "unchecked" in model.get_params():  # An n-gram model has no check.
        model.set_params(unchecked=unchecked)
