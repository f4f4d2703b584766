"""`trfkit tagger`."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import trfkit
from trfkit._cli import options, output, table_options
from trfkit._core.errors import ModelFileError, ParameterError, at_line

if TYPE_CHECKING:
    from trfkit._metrics.evaluation import Evaluation
    from trfkit._tagging.inputs.tagged_file import TaggedFile
    from trfkit._tagging.tagger import Tagger

_KINDS = ["crf", "memm", "hmm"]
_ONLINE_ALGORITHMS = ["sgd", "perceptron", "pa", "arow", "max-margin"]
_ALGORITHMS = ["lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis", *_ONLINE_ALGORITHMS]
_PAIRS = ["seen", "common", "all"]

_file_options = options.together(
    click.option(
        "--format",
        type=click.Choice(["columns", "conllu", "crfsuite", "jsonl", "raw"]),
        help="How the input is written; raw is a text on each line "
        "[default: recognised, or as the model needs].",
    ),
    table_options.layout,
    table_options.column("word", "words", "the first"),
    table_options.column("label", "labels, or a CoNLL-U field", "the last, or UPOS"),
    table_options.column("id", "sequences' ids", "none; an empty line ends each"),
    click.option("--missing", metavar="MARK", help="The mark of an unknown label; A|B is either."),
    options.encoding,
)
_allowed = click.option(
    "--allowed-transitions",
    metavar="bio|bioes|FILE",
    help="Rule out other transitions. A file has a label and its successor on each line.",
)
_moved_encoder = click.option(
    "--encoder", metavar="hf:NAME|FOLDER", help="Where the model's encoder is, if it has moved."
)


@click.group()
def tagger() -> None:
    """Train and use sequence taggers.

    A file has a token on each line, its label last, and an empty line after each sequence. Or it
    has JSON lines: {"text": "Ada wrote", "spans": [{"start": 0, "end": 3, "label": "PER"}]}.
    """


@tagger.command()
@click.argument("data", metavar="[TRAIN]...", nargs=-1)
@options.model_output
@click.option("--model", "kind", type=click.Choice(_KINDS), help="[default: crf]")
@click.option(
    "--template",
    metavar="PRESET|FILE",
    help="default, pos, chunk, ner, segment, conll2000, or a CRF++ or Wapiti file.",
)
@click.option("--template-encoding", metavar="NAME", help="That file's encoding [default: utf-8].")
@click.option(
    "--gazetteer",
    multiple=True,
    metavar="FILE",
    help="A phrase on each line, or spaCy's patterns; may be repeated.",
)
@click.option("--classes", metavar="FILE", help="Word classes, as `lm cluster` prints them.")
@click.option("--vectors", metavar="FILE", help="Word vectors, in word2vec's or GloVe's text.")
@click.option("--encoder", metavar="hf:NAME|FOLDER", help="A frozen Hugging Face network.")
@click.option(
    "--tune/--no-tune",
    default=None,
    help="Choose a margin, --l2 and a bias against O, on --dev or by cross-validation "
    "[default: for documents, and with any of the four options above].",
)
@click.option("--dev", metavar="FILE", help="Tune on this, or else stop where it scores best.")
@click.option("--patience", type=int, metavar="N", help="Iterations to wait on dev [default: 10].")
@click.option("--algorithm", type=click.Choice(_ALGORITHMS), help="The trainer [default: lbfgs].")
@click.option("--l1", type=float, metavar="X", help="Penalty on Σ|w| [default: 0].")
@click.option("--l2", type=float, metavar="X", help="Penalty on Σw² [default: the preset's, or 1].")
@click.option("--max-iterations", type=int, metavar="N", help="Stop after this many.")
@click.option("--tolerance", type=float, metavar="X", help="How near the optimum to stop.")
@click.option("--pairs", type=click.Choice(_PAIRS), help="Attribute-label pairs to weigh.")
@click.option("--transitions", type=click.Choice([*_PAIRS, "none"]), help="Label pairs to weigh.")
@click.option("--min-count", type=float, metavar="X", help="Leave out rarer pairs.")
@click.option(
    "--class-weight",
    multiple=True,
    metavar="LABEL=X|balanced",
    help="How many times an error on the label counts; may be repeated.",
)
@click.option(
    "--algorithm-option",
    "algorithm_options",
    multiple=True,
    metavar="NAME=X",
    help="One of the trainer's own settings; may be repeated.",
)
@_allowed
@click.option("--warm-start", metavar="MODEL", help="Go on from this model and its settings.")
@click.option("--emissions", type=click.Choice(["word", "bernoulli"]), help="For an HMM.")
@click.option("--smoothing", type=float, metavar="X", help="For an HMM [default: 0.01].")
@click.option("--states", type=int, metavar="N", help="For an HMM, when every label is missing.")
@options.checkpoint
@options.temp_dir
@_file_options
@options.threads
@options.scheduler
@options.seed
@options.quiet
@options.as_json
def train(
    data: tuple[str, ...], dev: str | None, quiet: bool, as_json: bool, **params: Any
) -> None:
    """Train a tagger on TRAIN: files or folders."""
    data = data or ("-",)
    path, checkpoint, open_file = params.pop("output"), params.pop("checkpoint"), _opener(params)
    files = (params[name] for name in ("template", "allowed_transitions", "classes", "vectors"))
    inputs = *data, dev, *files, *params["gazetteer"], params["encoder"]
    options.check_one_stdin(*inputs)
    trfkit.check_outputs([checkpoint], inputs, models=[path])
    model = _new_model(params)
    if dev is not None and model._kind == "hmm":
        raise ParameterError("--dev does not apply to --model hmm; use `tagger eval`")
    if checkpoint is not None and model._kind == "hmm":
        raise ParameterError("--checkpoint does not apply to --model hmm; leave it out")
    if model._kind == "hmm" or model.algorithm in _ONLINE_ALGORITHMS:
        options.refuse_scheduler("an HMM's or an online trainer's training")
    more: dict[str, Any] = {} if dev is None else {"X_dev": open_file(dev)}
    if checkpoint is not None:
        more["checkpoint"] = checkpoint
    with output.progress(quiet) as callback:
        model.fit(list(map(open_file, data)), callback=callback, **more)
    model.save(path)
    output.show(model._describe(), as_json)


@tagger.command()
@click.argument("model")
@click.argument("data", metavar="[INPUT]", default="-")
@click.option(
    "--confidence", is_flag=True, help="Add the probabilities of the label, its span and sequence."
)
@click.option(
    "--nbest", type=int, metavar="N", help="Add the N best sequences' labels and probabilities."
)
@click.option("--misc", is_flag=True, help="Put those figures in CoNLL-U's MISC, keeping it valid.")
@click.option(
    "--html",
    is_flag=False,
    flag_value="-",
    metavar="[FILE.html]",
    help="For raw text: write a page of highlighted spans too, or with no FILE print only that.",
)
@click.option("--pinned", is_flag=True, help="Keep the input's labels, except the --missing.")
@options.output_folder
@_moved_encoder
@_allowed
@_file_options
@options.threads
@options.scheduler
@options.quiet
def tag(
    model: str, data: str, html: str | None, threads: int | None, quiet: bool, **params: Any
) -> None:
    """Print INPUT with a label after each token, or documents and raw lines with their spans.

    A segmenter prints each line's words. INPUT may be a folder, with -o.
    """
    if (folder := params.pop("folder")) and html:
        raise ParameterError("--html is for one file, not a folder; leave it out")
    if html not in (None, "-"):
        if not str(html).lower().endswith((".html", ".htm")):
            raise ParameterError(
                f"--html would write over {html}; give it a FILE.html, or put it last"
            )
        trfkit.check_outputs([str(html)], [model, data])
    if params["pinned"]:
        options.refuse_scheduler("--pinned")
    open_file = _opener(params)
    params["allowed_transitions"] = _graph(params["allowed_transitions"])
    # Once it has freed this much, glibc keeps each batch's memory for the next, which saves faults.
    bytes(12 << 20)
    # Threads read ahead, which would hold back the answers to a program that waits for them.
    loaded = _load(model, threads or (1 if data == "-" else None), params.pop("encoder"))
    params["html"] = html == "-" or html or False
    output.answer(
        loaded, lambda m, path: m.tag_file(open_file(path), **params), data, folder, quiet
    )


@tagger.command("eval")
@click.argument("model", required=False)
@click.argument("data", metavar="[TEST]", required=False)
@click.option("--predictions", metavar="FILE", help="Score this file's labels, and use no model.")
@table_options.column("predicted", "predicted labels in that file", "the last")
@click.option("--strict", is_flag=True, help="Count only well-formed spans, unlike conlleval.")
@click.option(
    "--scheme",
    metavar="NAME",
    help="io, iob1, iob2, ioe1, ioe2, bioes or suffix [default: the model's, or by the labels].",
)
@click.option("--by-label", is_flag=True, help="Print the scores of each label.")
@click.option("--confusion", is_flag=True, help="Print the confusion matrix.")
@click.option("--plot", metavar="FILE", help="Draw the confusion matrix (.png, .svg or .pdf).")
@_moved_encoder
@_allowed
@_file_options
@options.threads
@options.scheduler
@options.quiet
@options.as_json
def evaluate(model: str | None, data: str | None, plot: str | None, **params: Any) -> None:
    """Print the model's accuracy on TEST, and its span scores if the labels mark spans.

    With --predictions, give no MODEL. That file's last two columns are the right and the predicted
    label, as `tag` prints them; or TEST has the right labels, for the same tokens.
    """
    if plot is not None:
        from trfkit._plots.canvas import check_picture

        trfkit.check_outputs([plot], [model, data or "-", params["predictions"]])
        check_picture(plot)
    scoring = {name: params[name] for name in ("strict", "scheme")}
    if params["predictions"] is not None:
        result = _score_predictions(model, data, params, scoring)
    elif model is None or params["predicted"] is not None:
        raise ParameterError("give a MODEL, or a file of labels with --predictions")
    else:
        try:
            loaded = _load(model, params["threads"], params["encoder"])
        except ModelFileError as error:
            hint = "; to score a file of labels, give it as --predictions" * (data is None)
            raise ModelFileError(f"{error}{hint}") from None
        graph = _graph(params["allowed_transitions"])
        result = loaded.evaluate(_opener(params)(data or "-"), allowed_transitions=graph, **scoring)
    if plot is not None:
        result.plot_confusion(plot)
    _show_evaluation(result, params["as_json"], params["by_label"], params["confusion"])


@tagger.command()
@click.argument("model")
@click.option("-n", "count", type=int, default=20, metavar="N", help="How many [default: 20].")
@click.option("--label", metavar="LABEL", help="Only those for this label.")
@options.as_json
def weights(model: str, count: int, label: str | None, as_json: bool) -> None:
    """Print the model's strongest weights."""
    found = _load(model, None).strongest_weights(count, label=label)
    if as_json:
        output.show({"weights": [weight._asdict() for weight in found]}, as_json)
    else:
        rows = [["" if cell is None else cell for cell in weight] for weight in found]
        output.show_table(["attribute", "previous", "label", "weight"], rows)


@tagger.command()
@click.argument("model")
@click.argument("position", type=click.IntRange(0))
@click.argument("tokens", metavar="TOKEN...", nargs=-1, required=True)
@click.option("--rival", metavar="LABEL", help="Compare with this [default: the next likeliest].")
@options.as_json
def explain(
    model: str, position: int, tokens: tuple[str, ...], rival: str | None, as_json: bool
) -> None:
    """Say why the token at POSITION, from 0, gets its label.

    Where a token has several columns or features, quote them together: 'The DT' 'can NN'.
    """
    from trfkit._io.text import split_tokens
    from trfkit._tagging.inputs.batch import ColumnSpec

    loaded = _load(model, None)
    spec = loaded._fitted.features.spec
    is_word = isinstance(spec, ColumnSpec) and spec.schema.columns == 1
    sequence = list(tokens) if is_word else list(map(split_tokens, tokens))
    figures = dict(vars(loaded.explain(sequence, position, rival=rival)))
    if as_json:
        output.show(figures, as_json)
        return
    reasons = figures.pop("reasons")
    output.show(figures, as_json)
    click.echo()
    output.show_table(["reason", "for the label"], reasons)


def _score_predictions(
    test: str | None, extra: str | None, params: dict[str, Any], scoring: dict[str, Any]
) -> "Evaluation":
    if extra is not None or params["allowed_transitions"] is not None:
        raise ParameterError("--predictions takes no MODEL and no --allowed-transitions")
    options.refuse_scheduler("--predictions")
    options.check_one_stdin(test, params["predictions"])
    open_file, column = _opener(params), params["predicted"]
    file = open_file(params["predictions"])
    if test is None:
        return file.evaluate(column, **scoring)
    if column is not None or not isinstance(file.label, str):  # A field's name serves both files.
        file = dataclasses.replace(file, label=column)
    return open_file(test).evaluate(file, **scoring)


def _show_evaluation(result: "Evaluation", as_json: bool, by_label: bool, confusion: bool) -> None:
    names: tuple[str, ...] = (
        "accuracy",
        "tokens",
        "sequence_accuracy",
        "sequences",
        "precision",
        "recall",
        "f1",
    )
    names += ("mean_confidence", "calibration_error")
    figures = {name: value for name in names if (value := getattr(result, name)) is not None}
    tables: dict[str, Any] = {"span_type": result.by_span_type, "label": result.by_label}
    if as_json:
        for name, table in tables.items():
            figures[f"by_{name}"] = {key: scores._asdict() for key, scores in table.items()}
        if confusion:
            figures |= {"labels": result.labels, "confusion": result.confusion.tolist()}
        output.show(figures, as_json)
        return
    output.show(figures, as_json)
    for name, table in tables.items():
        if table and (by_label or name != "label"):
            click.echo()
            header = [name.replace("_", " "), "precision", "recall", "f1", "support"]
            rows = (
                [key, *(f"{x:.4f}" for x in row[:3]), row.support] for key, row in table.items()
            )
            output.show_table(header, rows)
    if confusion:
        click.echo()
        rows = ([x, *row] for x, row in zip(result.labels, result.confusion.tolist(), strict=True))
        output.show_table(["right \\ predicted", *result.labels], rows)


def _opener(params: dict[str, Any]) -> Callable[[str], "TaggedFile"]:
    """Takes the options that describe files out of `params`."""
    from trfkit._tagging.inputs.tagged_file import TaggedFile

    given = {name: params.pop(name) for name in ("format", "missing", "encoding")}
    given |= table_options.take(params)
    return lambda path: TaggedFile(path, **given)


def _new_model(params: dict[str, Any]) -> Any:
    import trfkit
    from trfkit._tagging.features.template_file import read_template

    if (encoding := params.pop("template_encoding")) and os.path.isfile(params["template"] or ""):
        params["template"] = read_template(params["template"], encoding)
    kind, earlier = params.pop("kind"), params.pop("warm_start")
    model = getattr(trfkit, (kind or "crf").upper())() if earlier is None else _load(earlier, None)
    params["gazetteer"] = list(params["gazetteer"]) or None
    if earlier is not None:
        if params["template"] is not None or kind not in (None, model._kind):
            raise ParameterError("--warm-start keeps that model's kind and template; give neither")
        for name in filter(params.get, ("gazetteer", "classes", "vectors", "encoder")):
            raise ParameterError(f"--warm-start keeps that model's features; leave out --{name}")
        params["warm_start"] = True
    params["allowed_transitions"] = _graph(params["allowed_transitions"])
    balanced = params["class_weight"] == ("balanced",)
    params["class_weight"] = "balanced" if balanced else _numbers(params["class_weight"])
    params["algorithm_options"] = _numbers(params["algorithm_options"])
    given = {name: value for name, value in params.items() if value is not None}
    for name in sorted(given.keys() - model.get_params().keys()):
        raise ParameterError(f"--{name.replace('_', '-')} does not apply to --model {model._kind}")
    return model.set_params(**given)


def _numbers(assignments: tuple[str, ...]) -> dict[str, float] | None:
    result = {}
    for assignment in assignments:
        name, _, value = assignment.rpartition("=")
        try:
            result[name] = int(value) if value.isdecimal() else float(value)
        except ValueError:
            raise ParameterError(f"write {assignment!r:.40} as NAME=NUMBER") from None
    return result or None


def _graph(allowed: str | None) -> Any:
    """A scheme's name, or a file's pairs of labels, in which <s> and </s> are the ends."""
    from trfkit._io.text import read_lines, split_tokens

    if allowed in (None, "bio", "bioes"):
        return allowed
    pairs = []
    for number, line in read_lines(allowed):
        labels = line.strip(" \t").split("\t") if "\t" in line.strip(" \t") else split_tokens(line)
        if len(labels) == 2:
            pairs.append([None if label in ("<s>", "</s>") else label for label in labels])
        elif labels:
            raise at_line(allowed, number, "give a label and one that may follow it")
    return pairs


def _load(path: str, threads: int | None, encoder: str | None = None) -> "Tagger":
    from trfkit._load import load

    model = load(path, expect="tagger").set_params(threads=threads)
    if encoder is not None and "encoder" not in model._fitted.features.others:
        raise ParameterError(f"{path} was trained with no encoder; leave out --encoder")
    return model if encoder is None else model.set_params(encoder=encoder)
