"""`trfkit lm`: what works with any language model. Training is in lm_train."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import lm_train, options, output
from trfkit._errors import ParameterError

if TYPE_CHECKING:
    from trfkit._lm.corpus import Corpus

_WORDS_TO_JUDGE = 1000


@click.group(commands=lm_train.COMMANDS)
def lm() -> None:
    """Train language models, and score sentences with them.

    Text has one sentence a line. Any MODEL may also be an ARPA file.
    """


@lm.command()
@click.argument("model")
@click.argument("text", default="-")
@click.option("--unnormalized", is_flag=True, help="For a TRF, print the weight λ·f(x) alone.")
@click.option("--per-word", is_flag=True, help="Add each word and its contribution, after tabs.")
@options.threads
@options.scheduler
@options.encoding
@options.quiet
@options.as_json
def score(
    model: str,
    text: str,
    unnormalized: bool,
    per_word: bool,
    threads: int | None,
    encoding: str,
    quiet: bool,
    as_json: bool,
) -> None:
    """Print each line's natural-log probability."""
    if per_word and unnormalized:
        raise ParameterError("--per-word splits the log probability; leave out --unnormalized")
    options.check_one_stdin(model, text)
    loaded = _open(model, threads)
    scorer = loaded._scorer(unnormalized)
    if not quiet and (note := loaded._evaluation_facts().get("note")):
        click.echo(f"Warning: {note}", err=True)

    def render(corpus: "Corpus") -> tuple[str, int, int]:
        scores = scorer(corpus).tolist()
        words = loaded._contributions(corpus) if per_word else None
        printed = _json_items(scores, words) if as_json else _lines(scores, words)
        return printed, loaded._unknown_in(corpus), len(corpus.words)

    blocks = _with_unknown_check(loaded._map(render, Path(text), encoding), text)
    for block in _json_object(blocks) if as_json else blocks:
        output.write_text(block)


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
    output.show(_open(model, threads).evaluate(Path(text), encoding=encoding), as_json)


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
    sentences = _open(model, threads).sample(count, seed=seed)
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
    """Write an n-gram model as an ARPA file.

    It is compressed if its name ends in .gz, .bz2 or .xz, and printed if that is -.
    """
    from trfkit._lm.ngram.arpa_writer import arpa_text
    from trfkit._load import load_as

    options.check_outputs([target], [model])
    wanted = "an n-gram model (`lm train --model kn`), the only kind that ARPA can express"
    loaded = load_as(model, ["ngram"], wanted)
    if target == "-":
        for piece in arpa_text(loaded._vocabulary, loaded._tables):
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
    from trfkit._lm.ngram.model import NgramLanguageModel

    options.check_output(output, arpa)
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
    from trfkit._lm.interpolated import InterpolatedLanguageModel

    if (valid is None) == (weights is None):
        raise ParameterError("give either --valid FILE, to fit the weights on, or --weights")
    try:
        given = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError:
        raise ParameterError(f"--weights takes numbers such as 0.7,0.3, not {weights!r}") from None
    options.check_one_stdin(valid, *models)
    options.check_output(target, valid, *models)
    parts = [_open(model, settings["threads"]) for model in models]
    mixed = InterpolatedLanguageModel(parts, weights=given, **settings)
    mixed.fit(None if valid is None else Path(valid), encoding=encoding).save(target)
    output.show(mixed._describe(), as_json)


def _open(path: str, threads: int | None) -> Any:
    from trfkit._lm.base import KINDS
    from trfkit._load import load_as

    return load_as(path, KINDS, "a language model").set_params(threads=threads)


def _with_unknown_check(blocks: Iterator[tuple[str, int, int]], text: str) -> Iterator[str]:
    """Each block's output. A pipe may never end, so a warning comes once there is evidence."""
    from trfkit._io.text import name_of
    from trfkit._lm.plausibility import check_unknown

    unknown, words, warned = 0, 0, False
    for printed, more_unknown, more_words in blocks:
        unknown, words = unknown + more_unknown, words + more_words
        if words >= _WORDS_TO_JUDGE and not warned:
            warned = check_unknown(unknown, words, name_of(text))
        yield printed
    if not warned:
        check_unknown(unknown, words, name_of(text))


def _lines(scores: list[float], words: list[list[tuple[str, float]]] | None) -> str:
    if words is None:
        return ("%.6f\n" * len(scores)) % tuple(scores)  # One call is thrice as fast as a loop.
    return "".join(
        "\t".join([f"{total:.6f}", *(f"{word} {part:.6f}" for word, part in parts)]) + "\n"
        for total, parts in zip(scores, words, strict=True)
    )


def _json_items(scores: list[float], words: list[list[tuple[str, float]]] | None) -> str:
    items: list[Any] = scores
    if words is not None:
        items = [{"score": s, "words": parts} for s, parts in zip(scores, words, strict=True)]
    return json.dumps(items, ensure_ascii=False)[1:-1]


def _json_object(blocks: Iterator[str]) -> Iterator[str]:
    """One object, written as the scores come so that memory stays flat."""
    yield '{"scores": [' + next(blocks, "")
    yield from (f", {block}" for block in blocks)
    yield "]}\n"
