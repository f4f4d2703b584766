"""`trfkit lm`: what works with any language model. See also lm_train and lm_score."""

from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit._cli import lm_train, options, output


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
@options.as_is
@options.unchecked
@options.models_tokenizer
@options.prefix
@options.output_folder
@options.threads
@options.scheduler
@options.reading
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
    options.ready_to_score(loaded, threads, params.pop("as_is"), params.pop("unchecked"))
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
@options.reading
@options.quiet
def select(pool: str, like: str, quiet: bool, **params: Any) -> None:
    """Print the lines or documents of POOL that are most like a sample, best first."""
    options.check_one_stdin(pool, like)
    counts = trfkit.select_text(pool, output.STANDARD, like=Path(like), **params)
    if not quiet:
        click.echo(f"Kept {counts['kept']:,} of {counts['documents']:,}", err=True)


@click.group(commands=[score, select, *lm_train.COMMANDS])
def lm() -> None:
    """Train language models, and score sentences with them.

    Text has one sentence a line. Any MODEL may also be an ARPA file.
    """


@lm.command("eval")
@click.argument("model")
@click.argument("text", default="-")
@options.as_is
@options.unchecked
@options.models_tokenizer
@options.threads
@options.scheduler
@options.reading
@options.quiet
@options.as_json
def evaluate(
    model: str,
    text: str,
    as_is: bool,
    unchecked: bool,
    tokenizer: str | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Measure perplexity and the unknown-word rate.

    Perplexity counts the words plus one end for each sentence. Blank lines are passed over.
    """
    options.check_one_stdin(model, text)
    loaded = trfkit.load(model, expect="language model", tokenizer=tokenizer)
    options.ready_to_score(loaded, threads, as_is, unchecked)
    output.show(loaded.evaluate(Path(text), **reading), as_json)


@lm.command()
@click.argument("model")
@click.option(
    "-n", "count", type=int, default=10, metavar="N", help="How many sentences [default: 10]."
)
@options.seed
@options.threads
@options.quiet
@options.as_json
def sample(
    model: str, count: int, seed: int, threads: int | None, quiet: bool, as_json: bool
) -> None:
    """Print sentences drawn from a model."""
    sentences = _open(model, threads).sample(count, seed=seed)
    if as_json:
        output.show({"sentences": sentences}, as_json)
    else:
        output.write_text("".join(f"{sentence}\n" for sentence in sentences))


@lm.command()
@click.argument("text", default="-")
@click.option(
    "--classes", type=int, default=200, metavar="N", help="How many classes [default: 200]."
)
@click.option("--vocab-size", type=int, metavar="N", help="Keep the N commonest words, and <unk>.")
@click.option("--characters", is_flag=True, help="Cluster characters instead of words.")
@options.tokenizer
@options.seed
@options.threads
@options.reading
@options.quiet
@options.as_json
def cluster(text: str, classes: int, quiet: bool, as_json: bool, **settings: Any) -> None:
    """Group words into classes, for `lm train --classes`.

    Prints each word, a tab and its class.
    """
    with output.progress(quiet) as callback:
        class_of = trfkit.cluster_words(Path(text), classes, callback=callback, **settings)
    if as_json:
        output.show({"classes": class_of}, as_json)
    else:
        by_class = sorted(class_of, key=class_of.__getitem__)
        output.write_text("".join(f"{word}\t{class_of[word]}\n" for word in by_class))


@lm.command()
@click.argument("model")
@click.option(
    "-o", "--output", "target", required=True, metavar="FILE.arpa", help="Where to write it."
)
@options.quiet
def export(model: str, target: str, quiet: bool) -> None:
    """Write an n-gram model, or a linear mixture of them, as an ARPA file.

    It is compressed if its name ends in .gz, .bz2 or .xz, and printed if that is -.
    """
    trfkit.check_outputs([target], [model])
    loaded = trfkit.load(model, expect=["ngram", "interpolated"])
    if target == "-":
        for piece in loaded.to_arpa():
            output.write(piece)
    else:
        loaded.save_arpa(target)


@lm.command("import")
@click.argument("arpa")
@options.model_output
@options.tokenizer
@click.option("--encoding", metavar="NAME", help="Encoding of the ARPA file [default: utf-8].")
@options.quiet
def import_arpa(arpa: str, output: str, quiet: bool, **settings: Any) -> None:
    """Turn an ARPA file into a model that opens at once."""
    trfkit.check_outputs(inputs=[arpa, settings["tokenizer"]], models=[output])
    trfkit.NgramLanguageModel.from_arpa(arpa, **settings).save(output)


@lm.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL MODEL...")
@click.option("-o", "--output", "target", required=True, metavar="MODEL", help="Where to write it.")
@click.option("--valid", metavar="FILE", help="Held-out text to fit the weights on.")
@click.option("--weights", metavar="W,W...", help="Use these weights instead.")
@click.option(
    "--method",
    type=click.Choice(["linear", "log-linear"]),
    default="linear",
    help="Log-linear scores rank sentences, but are not probabilities [default: linear].",
)
@options.as_is
@options.seed
@options.threads
@options.reading
@options.quiet
@options.as_json
def interpolate(
    models: tuple[str, ...],
    target: str,
    valid: str | None,
    weights: str | None,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Combine language models into one."""
    reading = options.pop_reading(settings)
    if (valid is None) == (weights is None):
        raise trfkit.ParameterError("give either --valid FILE, to fit the weights on, or --weights")
    try:
        given = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError:
        raise trfkit.ParameterError(
            f"--weights takes numbers such as 0.7,0.3, not {weights!r}"
        ) from None
    options.check_one_stdin(valid, *models)
    trfkit.check_outputs(inputs=[valid, *models], models=[target])
    parts = [_open(model, settings["threads"]) for model in models]
    mixed = trfkit.InterpolatedLanguageModel(parts, weights=given, **settings)
    mixed.fit(None if valid is None else Path(valid), **reading).save(target)
    output.show(trfkit.describe(mixed), as_json)


def _open(path: str, threads: int | None) -> Any:
    return trfkit.load(path, expect="language model").set_params(threads=threads)
