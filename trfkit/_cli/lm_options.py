"""Options that several of the language models' commands share."""

from typing import Any

import click

from trfkit._cli import options

reading = options.together(
    click.option(
        "--format",
        metavar="NAME",
        help="text, jsonl or parquet [default: as the first lines show].",
    ),
    click.option("--field", metavar="KEY", help="Where documents have their text [default: text]."),
    options.skip_bad,
    options.encoding,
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


def pop_reading(settings: dict[str, Any]) -> dict[str, Any]:
    """Take the values of `reading` from among a command's arguments."""
    return {name: settings.pop(name) for name in ("format", "field", "skip_bad", "encoding")}


def ready_to_score(model: Any, threads: int | None, as_is: bool, unchecked: bool) -> None:
    """Give a loaded model the options of a command that scores."""
    model.set_params(threads=threads, as_is=as_is or model.as_is)
    if "unchecked" in model.get_params():  # An n-gram model has no check.
        model.set_params(unchecked=unchecked)
