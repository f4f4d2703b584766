"""`trfkit lm score`, on sentences or on documents."""

from typing import Any

import click

import trfkit
from trfkit._cli import lm_options, options, output


@click.command()
@click.argument("model")
@click.argument("text", default="-")
@click.option("--unnormalized", is_flag=True, help="For a TRF, print the weight λ·f(x) alone.")
@click.option("--per-word", is_flag=True, help="Add each word and its contribution, after tabs.")
@click.option("--min-perplexity", type=float, metavar="X", help="Drop the documents below this.")
@click.option("--max-perplexity", type=float, metavar="X", help="Drop the documents above this.")
@click.option(
    "--keep", type=float, metavar="FRACTION", help="Keep the documents of lowest perplexity."
)
@lm_options.as_is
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
    loaded = trfkit.load(model, expect="language model").set_params(threads=threads)
    loaded.set_params(as_is=params.pop("as_is") or loaded.as_is)
    with output.progress(quiet or not folder) as callback:
        counts = loaded.score_files(text, target, callback=callback, **params)
    if any(params[name] for name in ("min_perplexity", "max_perplexity", "keep")) and not quiet:
        click.echo(f"Kept {counts['kept']:,} of {counts['documents']:,} documents", err=True)
