"""Options that mean the same in every command."""

import logging
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import click

from trfkit import _cluster
from trfkit._errors import ParameterError
from trfkit._io.output import check_writable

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
    "-o", "--output", required=True, metavar="MODEL", help="Where to write the model."
)
checkpoint = click.option(
    "--checkpoint", metavar="FILE", help="Save progress here, and resume from it if it exists."
)

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*options: Decorator) -> Decorator:
    """One decorator for several options, in the order that help shows them."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def _join_cluster(context: click.Context, _: click.Parameter, address: str | None) -> None:
    if address is not None:
        # A connection that breaks must give an error, not end the command as a closed pipe does.
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        context.with_resource(_cluster.use_cluster(address))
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


def refuse_scheduler(work: str) -> None:
    if _cluster.current() is not None:
        raise ParameterError(f"{work} runs on one machine; leave out --scheduler")


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    check_writable(output)
    for path in filter(None, inputs):
        if os.path.isfile(path) and os.path.isfile(output) and os.path.samefile(path, output):
            raise ParameterError(f"{output} is also an input; write to another file")


def check_outputs(outputs: Iterable[str | None], inputs: Sequence[str | None]) -> None:
    files = [path for path in outputs if path and path != "-"]
    for path in files:
        check_output(path, *inputs)
    if len(set(map(os.path.realpath, files))) < len(files):
        raise ParameterError("two outputs name the same file; give each its own")
