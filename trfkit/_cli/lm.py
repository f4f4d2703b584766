"""`trfkit lm`: what works with any language model. See also lm_train and lm_score."""

from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit._cli import lm_train, options, output
from trfkit._cli.lm_score import open_model, score
from trfkit._core.errors import ParameterError


@click.group(commands=[score, *lm_train.COMMANDS])
def lm() -> None:
    """Train language models, and score sentences with them.

    Text has one sentence a line. Any MODEL may also be an ARPA file.
    """


@lm.command("eval")
@click.argument("model")
@click.argument("text", default="-")
@options.threads
@options.scheduler
@options.encoding
@options.quiet
@options.as_json
def evaluate(
    model: str, text: str, threads: int | None, encoding: str, quiet: bool, as_json: bool
) -> None:
    """Measure perplexity and the unknown-word rate.

    Perplexity counts the words plus one end for each sentence. Blank lines are passed over.
    """
    options.check_one_stdin(model, text)
    output.show(open_model(model, threads).evaluate(Path(text), encoding=encoding), as_json)


@lm.command()
@click.argument("model")
@click.option("-n", "count", type=int, default=10, metavar="N", help="How many [default: 10].")
@options.seed
@options.threads
@options.quiet
@options.as_json
def sample(
    model: str, count: int, seed: int, threads: int | None, quiet: bool, as_json: bool
) -> None:
    """Print sentences drawn from a model."""
    sentences = open_model(model, threads).sample(count, seed=seed)
    if as_json:
        output.show({"sentences": sentences}, as_json)
    else:
        output.write_text("".join(f"{sentence}\n" for sentence in sentences))


@lm.command()
@click.argument("text", default="-")
@click.option("--classes", type=int, default=200, metavar="N", help="How many [default: 200].")
@click.option("--vocab-size", type=int, metavar="N", help="Keep the N commonest words, and <unk>.")
@click.option("--characters", is_flag=True, help="Cluster characters instead of words.")
@options.seed
@options.threads
@options.encoding
@options.quiet
@options.as_json
def cluster(text: str, classes: int, quiet: bool, as_json: bool, **settings: Any) -> None:
    """Group words into classes, for `lm train --classes`.

    Prints each word, a tab and its class.
    """
    from trfkit._lm.cluster import cluster_words

    with output.progress(quiet) as callback:
        class_of = cluster_words(Path(text), classes, callback=callback, **settings)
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
    from trfkit._load import load
    from trfkit._ngram.arpa_writer import arpa_text

    trfkit.check_outputs([target], [model])
    loaded = load(model, expect=["ngram", "interpolated"])
    if target == "-":
        for piece in arpa_text(loaded._vocabulary, loaded._backoff_tables()):
            output.write(piece)
    else:
        loaded.save_arpa(target)


@lm.command("import")
@click.argument("arpa")
@options.model_output
@click.option("--encoding", metavar="NAME", help="Encoding of the ARPA file [default: utf-8].")
@options.quiet
def import_arpa(arpa: str, output: str, encoding: str | None, quiet: bool) -> None:
    """Turn an ARPA file into a model that opens at once."""
    from trfkit._ngram.model import NgramLanguageModel

    trfkit.check_outputs(inputs=[arpa], models=[output])
    NgramLanguageModel.from_arpa(arpa, encoding=encoding).save(output)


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
@options.seed
@options.threads
@options.encoding
@options.quiet
@options.as_json
def interpolate(
    models: tuple[str, ...],
    target: str,
    valid: str | None,
    weights: str | None,
    encoding: str,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Combine language models into one."""
    from trfkit._mixture.model import InterpolatedLanguageModel

    if (valid is None) == (weights is None):
        raise ParameterError("give either --valid FILE, to fit the weights on, or --weights")
    try:
        given = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError:
        raise ParameterError(f"--weights takes numbers such as 0.7,0.3, not {weights!r}") from None
    options.check_one_stdin(valid, *models)
    trfkit.check_outputs(inputs=[valid, *models], models=[target])
    parts = [open_model(model, settings["threads"]) for model in models]
    mixed = InterpolatedLanguageModel(parts, weights=given, **settings)
    mixed.fit(None if valid is None else Path(valid), encoding=encoding).save(target)
    output.show(mixed._describe(), as_json)
