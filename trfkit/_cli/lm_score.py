"""`trfkit lm score`, on sentences or on documents, and `lm select`."""

from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit._cli import lm_options, options, output


@click.command()
@click.argument("model")
@click.argument("text", default="-")
@click.option("--unnormalized", is_flag=True, help="For a TRF, leave out the normaliser.")
@click.option("--per-word", is_flag=True, help="Add each word and its contribution, after tabs.")
@click.option("--min-perplexity", type=float, metavar="X", help="Drop the documents below this.")
@click.option("--max-perplexity", type=float, metavar="X", help="Drop the documents above this.")
@click.option(
    "--keep", type=float, metavar="FRACTION", help="Keep the documents of lowest perplexity."
)
@lm_options.as_is
@lm_options.unchecked
@lm_options.models_tokenizer
@options.prefix
@options.output_folder
@options.threads
@options.scheduler
@lm_options.reading
@options.quiet
@options.as_json
def score(
    model: str, text: str, folder: str | None, threads: int | None, quiet: bool, **params: Any
) -> None:
    """Print each line's natural-log probability.

    Given documents, print each with log_probability, perplexity, tokens and oov added.
    TEXT may be a folder, with -o.
    """
    options.check_one_stdin(model, text)
    target = output.destination(text, folder)
    loaded = trfkit.load(model, expect="language model", tokenizer=params.pop("tokenizer"))
    lm_options.ready_to_score(loaded, threads, params.pop("as_is"), params.pop("unchecked"))
    with output.progress(quiet or not folder) as callback:
        counts = loaded.score_files(text, target, callback=callback, **params)
    if any(params[name] for name in ("min_perplexity", "max_perplexity", "keep")) and not quiet:
        click.echo(f"Kept {counts['kept']:,} of {counts['documents']:,} documents", err=True)


def _amount(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


@click.command()
@click.argument("pool", default="-")
@click.option("--like", required=True, metavar="TEXT", help="A sample of the text that is wanted.")
@click.option(
    "--keep", required=True, type=_amount, metavar="N|FRACTION", help="How much to print."
)
@options.threads
@lm_options.reading
@options.quiet
def select(pool: str, like: str, quiet: bool, **params: Any) -> None:
    """Print the lines or documents of POOL that are most like a sample, best first."""
    options.check_one_stdin(pool, like)
    counts = trfkit.select_text(pool, output.STANDARD, like=Path(like), **params)
    if not quiet:
        click.echo(f"Kept {counts['kept']:,} of {counts['documents']:,}", err=True)
