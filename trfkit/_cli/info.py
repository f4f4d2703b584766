"""`trfkit info`."""

import os

import click

from trfkit._cli import options, output


@click.command()
@click.argument("model")
@options.as_json
def info(model: str, as_json: bool) -> None:
    """Describe a saved model."""
    from trfkit import _store
    from trfkit._io.text import is_stream
    from trfkit._load import load

    loaded = load(model)
    # ARPA and CRFsuite files open too, and have no version of ours.
    version = _store.version_of(model) if _store.is_model_file(model) else None
    size = None if is_stream(model) else os.path.getsize(model)
    facts = {"kind": loaded._kind, "format_version": version, "bytes": size}
    output.show(facts | loaded._describe(), as_json)
