"""Options that mean the same in every command."""

import os

import click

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


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    check_writable(output)
    for path in filter(None, inputs):
        if os.path.isfile(path) and os.path.isfile(output) and os.path.samefile(path, output):
            raise ParameterError(f"{output} is also an input; write to another file")
