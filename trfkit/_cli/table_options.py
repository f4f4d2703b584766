"""The options of every command that reads a table. Each has its Python argument's name."""

import re
from typing import Any

import click

from trfkit._cli.options import Decorator, together

NAMES = ("separator", "header", "word", "label", "id")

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


def column(role: str, holds: str, default: str) -> Decorator:
    """`--word`, `--label` or `--id`, which gives a number or a name."""
    return click.option(
        f"--{role}",
        metavar="COLUMN",
        callback=_number_or_name,
        help=f"The column of {holds}: a number from 0, or a name [default: {default}].",
    )


def take(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the table's options from a command's arguments, as keywords for a reader."""
    return {name: given.pop(name) for name in NAMES if name in given}


def _number_or_name(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"[-+]?[0-9]{1,9}", text) else text
