"""`trfkit maxent`."""

import re
from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit._cli import options, output

_ALGORITHMS = ["lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis"]
_FORMATS = ["text", "values", "svmlight", "jsonl", "parquet", "fasttext", "folders", "lines"]


def _lengths(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", text)):
        raise click.BadParameter("give the shortest and the longest, as in 2:5, or 0 for none")
    return int(match[1]), int(match[2] or match[1])


def _label_and_probability(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[str, float] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(.+):([0-9]*\.?[0-9]+(?:e-?[0-9]+)?)", text)):
        raise click.BadParameter("give a label and a probability, as in good:0.9")
    return match[1], float(match[2])


_format = options.together(
    click.option(
        "--format",
        "file_format",
        type=click.Choice(_FORMATS),
        help="How the input is read [default: recognised, or as trained].",
    ),
    click.option("--field", metavar="KEY", help="Where documents have their text [default: text]."),
    options.skip_bad,
    options.layout,
    options.column("label", "labels", "by the header, or the first"),
    options.column("word", "text", "by the header, or all the others"),
    options.column("id", "ids, which are not features", "by the header"),
)
_model_options = options.together(
    click.option("--l1", type=float, metavar="X", help="Penalty on Σ|w| [default: 0]."),
    click.option(
        "--l2", type=float, metavar="X", help="Penalty on Σw² [default: 1; chosen for texts]."
    ),
    click.option(
        "--ngrams",
        type=int,
        metavar="N",
        help="Read raw text, in word n-grams up to N [default: 2].",
    ),
    click.option(
        "--char-ngrams",
        metavar="A:B",
        callback=_lengths,
        help="Read raw text, in character n-grams so long too; 0 for none [default: 1:4].",
    ),
    click.option("--intercept", is_flag=True, help="Give each label an unpenalised weight."),
    click.option(
        "--pairs",
        type=click.Choice(["all", "seen"]),
        help="The (attribute, label) pairs that get weights [default: all].",
    ),
    click.option("--min-count", type=int, metavar="N", help="Leave out rarer features."),
    click.option(
        "--tolerance",
        type=float,
        metavar="X",
        help="Stop within this fraction of the optimum [default: 1e-6; 0.01 for texts].",
    ),
    click.option(
        "--max-iterations", type=int, metavar="N", help="Stop after this many [default: 100000]."
    ),
    _format,
    options.threads,
    options.encoding,
    options.quiet,
    options.as_json,
)


@click.group()
def maxent() -> None:
    """Train and use maximum-entropy classifiers.

    A file has one example a line: the label, then its features, split at white space. It may also
    be a table, such as a CSV file with a header. Later files are read as training's was.

    Raw texts come as documents (JSON lines or Parquet, with "text" and "label"), as fastText's
    __label__ lines, or as a folder with a subfolder for each class.
    """


@maxent.command()
@click.argument("data", metavar="[TRAIN]...", nargs=-1)
@options.model_output
@click.option(
    "--algorithm",
    type=click.Choice([*_ALGORITHMS, "sdca"]),
    help="The trainer [default: lbfgs; sdca for texts].",
)
@options.checkpoint
@options.temp_dir
@_model_options
@options.scheduler
def train(data: tuple[str, ...], encoding: str, quiet: bool, as_json: bool, **params: Any) -> None:
    """Train a model on the examples in TRAIN: files or folders."""
    data = data or ("-",)
    options.check_one_stdin(*data)
    path, checkpoint = params.pop("output"), params.pop("checkpoint")
    trfkit.check_outputs([checkpoint], data, models=[path])
    examples = data[0] if len(data) == 1 else list(map(Path, data))
    with output.progress(quiet) as callback:
        model = trfkit.MaxEnt(**_given(params)).fit(
            examples, encoding=encoding, checkpoint=checkpoint, callback=callback
        )
    model.save(path)
    output.show(trfkit.describe(model), as_json)


@maxent.command()
@click.argument("model")
@click.argument("data", metavar="[INPUT]", default="-")
@click.option("--no-label", is_flag=True, help="Lines hold features only.")
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="Print the N likeliest labels, each followed by its probability.",
)
@click.option(
    "--keep",
    metavar="LABEL:PROBABILITY",
    callback=_label_and_probability,
    help="Print only the documents that have this label with at least this probability.",
)
@options.prefix
@options.output_folder
@_format
@options.threads
@options.encoding
@options.quiet
@options.scheduler
def predict(
    model: str, data: str, no_label: bool, folder: str | None, quiet: bool, **params: Any
) -> None:
    """Print a label for each example. A line's first field is ignored, unless --no-label.

    Documents come back with "predicted" and "probability". INPUT may be a folder, with -o.
    """
    given = {name: params.pop(name) for name in ("top", "keep", "prefix", "encoding")}
    loaded = _load(model, data, params | ({"label": False} if no_label else {}))
    output.answer(loaded, lambda own, path: own.predict_file(path, **given), data, folder, quiet)


@maxent.command("eval")
@click.argument("model")
@click.argument("data", metavar="TEST", default="-")
@_format
@options.threads
@options.encoding
@options.as_json
@options.scheduler
def evaluate(model: str, data: str, encoding: str, as_json: bool, **params: Any) -> None:
    """Print the model's accuracy on TEST: a file or a folder."""
    output.show(_load(model, data, params).evaluate(data, encoding=encoding), as_json)


@maxent.command()
@click.argument("data", metavar="TRAIN")
@click.argument("test", required=False)
@click.option(
    "--algorithm",
    "algorithms",
    type=click.Choice(_ALGORITHMS),
    multiple=True,
    help="A trainer to compare; may be repeated [default: all that can work].",
)
@click.option("--max-seconds", type=float, metavar="X", help="Stop each trainer after this long.")
@click.option("--plot", metavar="FILE", help="Draw convergence against time (.png, .svg or .pdf).")
@_model_options
def compare(
    data: str,
    test: str | None,
    algorithms: tuple[str, ...],
    max_seconds: float | None,
    plot: str | None,
    encoding: str,
    quiet: bool,
    as_json: bool,
    **params: Any,
) -> None:
    """Train on TRAIN with every trainer, and print a table with their accuracy on TEST."""
    options.check_one_stdin(data, test)
    if plot is not None:
        trfkit.check_outputs([plot], [data, test])
    with output.progress(quiet) as callback:
        trainers = trfkit.MaxEnt(**_given(params)).compare(
            data,
            X_test=test,
            algorithms=algorithms or None,
            max_seconds=max_seconds,
            plot=plot,
            encoding=encoding,
            callback=callback,
        )
    if as_json:
        output.show({"trainers": trainers}, as_json)
    else:
        header = [key.replace("_", " ") for key in trainers[0]]
        output.show_table(header, [list(figures.values()) for figures in trainers])


def _given(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}


def _load(path: str, data: str, params: dict[str, Any]) -> Any:
    options.check_one_stdin(path, data)
    return trfkit.load(path, expect="maxent").set_params(**_given(params))
