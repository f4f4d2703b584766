"""`trfkit info`."""

import click

import trfkit
from trfkit._cli import options, output


@click.command()
@click.argument("model")
@options.as_json
def info(model: str, as_json: bool) -> None:
    """Describe a saved model."""
    output.show(trfkit.describe(model), as_json)
