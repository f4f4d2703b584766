"""`trfkit maxent`."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import trfkit
from trfkit._cli import options, output, table_options
from trfkit._core.errors import InputError, ModelFileError

if TYPE_CHECKING:
    from trfkit._maxent.examples import Examples
    from trfkit._maxent.model import MaxEnt

_CELLS_AT_ONCE = 1 << 16
_ALGORITHMS = click.Choice(["lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis"])

_format = options.together(
    click.option(
        "--format",
        "file_format",
        type=click.Choice(["text", "values", "svmlight"]),
        help="Features are names, NAME:NUMBER or INDEX:NUMBER [default: text, or as trained].",
    ),
    table_options.layout,
    table_options.column("label", "labels", "by the header, or the first"),
    table_options.column("word", "text", "by the header, or all the others"),
    table_options.column("id", "ids, which are not features", "by the header"),
)
_model_options = options.together(
    click.option("--l1", type=float, metavar="X", help="Penalty on Σ|w| [default: 0]."),
    click.option("--l2", type=float, metavar="X", help="Penalty on Σw² [default: 1]."),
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
        help="Stop within this fraction of the optimum [default: 1e-6].",
    ),
    click.option("--max-iterations", type=int, metavar="N", help="[default: 100000]"),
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
    """


@maxent.command()
@click.argument("data", metavar="[TRAIN]...", nargs=-1)
@options.model_output
@click.option("--algorithm", type=_ALGORITHMS, help="The trainer [default: lbfgs].")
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
        model = _new_model(params).fit(
            examples, encoding=encoding, checkpoint=checkpoint, callback=callback
        )
    model.save(path)
    output.show(model._describe(), as_json)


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
@_format
@options.threads
@options.encoding
def predict(
    model: str, data: str, no_label: bool, top: int | None, encoding: str, **params: Any
) -> None:
    """Print a label for each example. A line's first field is ignored, unless --no-label."""
    from trfkit._maxent.files import spelt

    loaded = _load(model, data, params)
    labels = [spelt(label) for label in loaded.classes_.tolist()]
    for examples in _batches(loaded, data, encoding, labelled=not no_label):
        if top is None:
            output.write_text("".join(f"{labels[y]}\n" for y in loaded._best(examples).tolist()))
            continue
        rows = loaded._likeliest(examples, top)
        lines = ("\t".join(f"{labels[y]}\t{p:.6g}" for y, p in row) + "\n" for row in rows)
        while text := "".join(islice(lines, _CELLS_AT_ONCE // top + 1)):
            output.write_text(text)


@maxent.command("eval")
@click.argument("model")
@click.argument("data", metavar="TEST", default="-")
@_format
@options.threads
@options.encoding
@options.as_json
def evaluate(model: str, data: str, encoding: str, as_json: bool, **params: Any) -> None:
    """Print the model's accuracy on TEST."""
    from trfkit._io.text import name_of

    loaded = _load(model, data, params)
    examples = correct = unseen = 0
    for batch in _batches(loaded, data, encoding, labelled=True):
        gold = loaded._label_numbers(batch, None)
        examples += batch.size
        correct += int((loaded._best(batch) == gold).sum())
        unseen += int((gold < 0).sum())
    if not examples:
        raise InputError(f"{name_of(data)} has no examples; give at least one")
    if 2 * unseen > examples:
        logging.getLogger("trfkit").warning(
            f"training never saw the labels of {unseen / examples:.0%} of {name_of(data)}; check "
            "their spelling, or choose their column with --label and the separator with --separator"
        )
    figures = {"accuracy": correct / examples, "examples": examples, "unseen_labels": unseen}
    output.show(figures, as_json)


@maxent.command()
@click.argument("data", metavar="TRAIN")
@click.argument("test", required=False)
@click.option(
    "--algorithm",
    "algorithms",
    type=_ALGORITHMS,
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
        trainers = _new_model(params).compare(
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


def _new_model(params: dict[str, Any]) -> "MaxEnt":
    from trfkit._maxent.model import MaxEnt

    return MaxEnt(**_given(params))


def _load(path: str, data: str, params: dict[str, Any]) -> "MaxEnt":
    from trfkit._load import load

    options.check_one_stdin(path, data)
    model = load(path, expect="maxent")
    if model._general:
        raise ModelFileError(f"{path} holds a general-form model; use it from Python")
    return model.set_params(**_given(params))


def _batches(model: "MaxEnt", data: str, encoding: str, *, labelled: bool) -> Iterator["Examples"]:
    from trfkit._maxent.files import spelt
    from trfkit._maxent.plausibility import check_labels

    file = model._schema.open(data, model._file_settings(encoding), labelled=labelled)
    for number, examples in enumerate(model._schema.examples(file)):
        if number == 0 and file.first:
            check_labels(file, file.first, set(map(spelt, model._labels)), model._lexicon)
        yield examples
