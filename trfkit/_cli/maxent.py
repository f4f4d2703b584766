"""`trfkit maxent`."""

from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import options, output
from trfkit._errors import InputError, ModelFileError

if TYPE_CHECKING:
    from trfkit._maxent.model import MaxEnt

_ALGORITHMS = click.Choice(["lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis"])

_format = click.option(
    "--format",
    "file_format",
    type=click.Choice(["text", "svmlight"]),
    help="How examples are written [default: text, or as the model was trained].",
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

    A file has one example a line: the label, then its features, split at white space.
    """


@maxent.command()
@click.argument("data", metavar="TRAIN", default="-")
@options.model_output
@click.option("--algorithm", type=_ALGORITHMS, help="The trainer [default: lbfgs].")
@options.checkpoint
@_model_options
@options.scheduler
def train(data: str, encoding: str, quiet: bool, as_json: bool, **params: Any) -> None:
    """Train a model on the examples in TRAIN."""
    path, checkpoint = params.pop("output"), params.pop("checkpoint")
    options.check_outputs([path, checkpoint], [data])
    with output.progress(quiet) as callback:
        model = _new_model(params).fit(
            data, encoding=encoding, checkpoint=checkpoint, callback=callback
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
    import numpy as np

    from trfkit._maxent.files import read_batches, spelt

    loaded = _load(model, params)
    labels = [spelt(label) for label in loaded.classes_.tolist()]
    for batch in read_batches(data, loaded.file_format, encoding, labelled=not no_label):
        if top is None:
            lines = [spelt(label) for label in loaded.predict(batch.features).tolist()]
        else:
            lines = [
                "\t".join(f"{labels[y]}\t{p[y]:.6g}" for y in np.argsort(-p, kind="stable")[:top])
                for p in loaded.predict_proba(batch.features)
            ]
        output.write_text("".join(f"{line}\n" for line in lines))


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
    from trfkit._maxent.files import read_batches, spelt

    loaded = _load(model, params)
    known = set(map(spelt, loaded.classes_.tolist()))
    examples = correct = unseen = 0
    for labels, features in read_batches(data, loaded.file_format, encoding):
        predicted = map(spelt, loaded.predict(features).tolist())
        examples += len(labels)
        correct += sum(guess == label for guess, label in zip(predicted, labels, strict=True))
        unseen += sum(label not in known for label in labels)
    if not examples:
        raise InputError(f"{name_of(data)} has no examples; give at least one")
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
    if plot is not None:
        options.check_output(plot, data, test)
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


def _load(path: str, params: dict[str, Any]) -> "MaxEnt":
    from trfkit._load import load_as

    model = load_as(path, ["maxent"], "one from `trfkit maxent train`")
    if model._general:
        raise ModelFileError(f"{path} holds a general-form model; use it from Python")
    return model.set_params(**_given(params))
