"""`trfkit tagger`."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit import ModelFileError, ParameterError
from trfkit._cli import options, output

_KINDS = ["crf", "memm", "hmm"]
_ONLINE_ALGORITHMS = ["sgd", "perceptron", "pa", "arow", "max-margin"]
_ALGORITHMS = ["lbfgs", "owlqn", "cg-prp", "cg-fr", "steepest", "iis", "gis", *_ONLINE_ALGORITHMS]
_PAIRS = ["seen", "common", "all"]
_FIGURES = (
    *("accuracy", "tokens", "sequence_accuracy", "sequences", "precision", "recall", "f1"),
    *("mean_confidence", "calibration_error"),
)


def _labels(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> int | str | None:
    text = ",".join(given)
    return int(text) if text.removeprefix("-").isdecimal() else text or None


def _transitions(_: click.Context, __: click.Parameter, given: str | None) -> str | Path | None:
    return given if given in (None, "bio", "bioes") else Path(given)


def _numbers(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    if given == ("balanced",):
        return "balanced"
    try:
        pairs = (assignment.rpartition("=")[::2] for assignment in given)
        return {name: int(x) if x.isdecimal() else float(x) for name, x in pairs} or None
    except ValueError:
        raise click.BadParameter("write it as NAME=NUMBER") from None


_file_options = options.together(
    click.option(
        "--format",
        type=click.Choice(["columns", "conllu", "crfsuite", "jsonl", "raw"]),
        help="How the input is written; raw is a text on each line "
        "[default: recognised, or as the model needs].",
    ),
    options.layout,
    options.column("word", "words, or the JSON key of a text", "the first"),
    click.option(
        "--label",
        multiple=True,
        callback=_labels,
        metavar="COLUMN",
        help="The column of labels: a number from 0, a name, or CoNLL-U fields such as UPOS,FEATS; "
        "all learns to turn raw text into CoNLL-U [default: the last, or UPOS].",
    ),
    options.column("id", "sequences' ids", "none; an empty line ends each"),
    click.option("--missing", metavar="MARK", help="The mark of an unknown label; A|B is either."),
    click.option(
        "--offsets",
        metavar="UNIT",
        help="What spans' offsets count: characters, utf-16, bytes, lf, crlf or tokens, perhaps "
        "with ,from-1 or ,inclusive [default: recognised].",
    ),
    click.option(
        "--unannotated",
        type=click.Choice(["skip", "empty"]),
        help="How to take a document that has no list of spans.",
    ),
    options.encoding,
)
_allowed = click.option(
    "--allowed-transitions",
    callback=_transitions,
    metavar="bio|bioes|FILE",
    help="Rule out other transitions. A file has a label and its successor on each line.",
)
_use_options = options.together(
    click.option(
        "--encoder", metavar="hf:NAME[@REVISION]|FOLDER", help="Where the model's encoder is."
    ),
    _allowed,
    _file_options,
    options.threads,
    options.scheduler,
    options.quiet,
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
@click.option(
    "--model", "kind", type=click.Choice(_KINDS), help="The kind of tagger [default: crf]."
)
@click.option(
    "--template",
    metavar="PRESET|FILE",
    help="default, ner, documents, fields, pos, morphology, chunk, segment, conll2000, "
    "or a CRF++ or Wapiti file [default: by the labels].",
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
@click.option(
    "--encoder", metavar="hf:NAME[@REVISION]|FOLDER", help="A frozen Hugging Face network."
)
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
@click.option(
    "--pairs",
    type=click.Choice([*_PAIRS, "parts"]),
    help="Which pairs of an attribute and a label get weights [default: the preset's].",
)
@click.option(
    "--transitions",
    type=click.Choice([*_PAIRS, "none"]),
    help="Which pairs of labels get weights [default: as --pairs].",
)
@click.option("--min-count", type=float, metavar="X", help="Leave out rarer pairs.")
@click.option(
    "--class-weight",
    multiple=True,
    callback=_numbers,
    metavar="LABEL=X|balanced",
    help="How many times an error on the label counts; may be repeated.",
)
@click.option(
    "--algorithm-option",
    "algorithm_options",
    multiple=True,
    callback=_numbers,
    metavar="NAME=X",
    help="One of the trainer's own settings; may be repeated.",
)
@_allowed
@click.option("--warm-start", metavar="MODEL", help="Go on from this model and its settings.")
@click.option(
    "--emissions", type=click.Choice(["word", "bernoulli"]), help="What an HMM's states emit."
)
@click.option("--smoothing", type=float, metavar="X", help="An HMM's added count [default: 0.01].")
@click.option(
    "--states",
    type=int,
    metavar="N",
    help="An HMM's number of states, when every label is missing.",
)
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
    more = {"X_dev": dev and open_file(dev), "checkpoint": checkpoint}
    if isinstance(model, trfkit.HMM) and any(more.values()):
        raise ParameterError("--dev and --checkpoint do not apply to --model hmm; leave them out")
    if isinstance(model, trfkit.HMM) or model.algorithm in _ONLINE_ALGORITHMS:
        options.refuse_scheduler("an HMM's or an online trainer's training")
    more = {name: value for name, value in more.items() if value}
    with output.progress(quiet) as callback:
        model.fit(list(map(open_file, data)), callback=callback, **more)
    model.save(path)
    output.show(trfkit.describe(model), as_json)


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
    help="Write a page of highlighted spans too, or with no FILE print only that.",
)
@click.option(
    "--least-confident",
    type=int,
    metavar="N",
    help="Print only the N sequences that are least sure.",
)
@click.option("--pinned", is_flag=True, help="Keep the input's labels, except the --missing.")
@options.output_folder
@_use_options
def tag(
    model: str, data: str, html: str | None, threads: int | None, quiet: bool, **params: Any
) -> None:
    """Print INPUT with a label after each token, or documents and raw lines with their spans.

    A segmenter prints each line's words. INPUT may be a folder, with -o.
    """
    if (folder := params.pop("folder")) and html:
        raise ParameterError("--html is for one file, not a folder; leave it out")
    if html not in (None, "-"):
        _check_page(str(html), model, data)
    if params["pinned"]:
        options.refuse_scheduler("--pinned")
    open_file, encoder = _opener(params), params.pop("encoder")
    # Once it has freed this much, glibc keeps each batch's memory for the next, which saves faults.
    bytes(12 << 20)
    # Threads read ahead, which would hold back the answers to a program that waits for them.
    loaded = _load(model, threads or (1 if data == "-" else None), encoder)

    def answer(own: Any, path: str) -> Iterator[bytes]:
        own = own.set_params(encoder=encoder) if encoder else own  # A worker's copy has no path.
        return own.tag_file(open_file(path), html=html == "-" or html or False, **params)

    output.answer(loaded, answer, data, folder, quiet)


@tagger.command("eval")
@click.argument("model", required=False)
@click.argument("data", metavar="[TEST]", required=False)
@click.option("--predictions", metavar="FILE", help="Score this file's labels, and use no model.")
@options.column("predicted", "predicted labels in that file", "the last")
@click.option("--folds", type=int, metavar="N", help="Cross-validate a default CRF, with no MODEL.")
@click.option("--strict", is_flag=True, help="Count only well-formed spans, unlike conlleval.")
@click.option(
    "--scheme",
    metavar="NAME",
    help="io, iob1, iob2, ioe1, ioe2, bioes or suffix [default: the model's, or by the labels].",
)
@click.option("--by-label", is_flag=True, help="Print the scores of each label.")
@click.option("--confusion", is_flag=True, help="Print the confusion matrix.")
@click.option("--html", metavar="FILE.html", help="Write a page with the model's errors marked.")
@click.option("--plot", metavar="FILE", help="Draw the confusion matrix (.png, .svg or .pdf).")
@_use_options
@options.as_json
def evaluate(model: str | None, data: str | None, plot: str | None, **params: Any) -> None:
    """Print the model's accuracy on TEST, and its span scores if the labels mark spans.

    With --predictions, give no MODEL. That file's last two columns are the right and the predicted
    label, as `tag` prints them; or TEST has the right labels, for the same tokens.

    With --folds, give only the data. Each part of it is tagged by a model of the rest.
    """
    if plot is not None:
        trfkit.check_outputs([plot], [model, data or "-", params["predictions"]])
        trfkit.check_picture(plot)
    if (page := params["html"]) is not None:
        if params["folds"] or params["predictions"]:
            raise ParameterError("--html needs a MODEL; leave it out")
        _check_page(page, model, data or "-")
    scoring = {name: params[name] for name in ("strict", "scheme")}
    if params["folds"] is not None:
        if model is None or data or params["predictions"] or params["encoder"]:
            raise ParameterError("--folds takes one file or folder, and no MODEL or --predictions")
        crf = trfkit.CRF(
            allowed_transitions=params["allowed_transitions"], threads=params["threads"]
        )
        with output.progress(params["quiet"]) as callback:
            file = _opener(params)(model)
            result = crf.cross_validate(file, folds=params["folds"], callback=callback, **scoring)
    elif params["predictions"] is not None:
        with output.progress(params["quiet"]):
            result = _score_predictions(model, data, params, scoring)
    elif model is None or params["predicted"] is not None:
        raise ParameterError("give a MODEL, or a file of labels with --predictions")
    else:
        try:
            loaded = _load(model, params["threads"], params["encoder"])
        except ModelFileError as error:
            hint = "; to score a file of labels, give it as --predictions" * (data is None)
            raise ModelFileError(f"{error}{hint}") from None
        graph = params["allowed_transitions"]
        result = loaded.evaluate(
            _opener(params)(data or "-"), allowed_transitions=graph, html=page, **scoring
        )
    if plot is not None:
        result.plot_confusion(plot)
    _show_evaluation(result, params["as_json"], params["by_label"], params["confusion"])


@tagger.command()
@click.argument("data")
@click.option(
    "-n", "count", type=int, default=100, metavar="N", help="How many sequences [default: 100]."
)
@_file_options
@options.threads
@options.quiet
@options.as_json
def check(data: str, count: int, quiet: bool, as_json: bool, **params: Any) -> None:
    """List the sequences of DATA whose labels are likeliest to be wrong, the worst first."""
    if os.path.isdir(data):
        raise ParameterError(f"{data} is a folder; give one file, so that lines can be named")
    crf = trfkit.CRF(l2=1, tune=False, threads=params["threads"])  # Too stiff to learn the errors.
    with output.progress(quiet) as callback:
        found = crf.check(_opener(params)(data), n=count, callback=callback)
    if as_json:
        output.show({"suspects": [suspect._asdict() for suspect in found]}, as_json)
    else:
        header = ["line", "token", "word", "label", "probability", "suggestion"]
        output.show_table(header, ([getattr(x, name) for name in header] for x in found))


@tagger.command()
@click.argument("model")
@click.option(
    "-n", "count", type=int, default=20, metavar="N", help="How many weights [default: 20]."
)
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
    figures = dict(vars(_load(model, None).explain(list(tokens), position, rival=rival)))
    if as_json:
        output.show(figures, as_json)
        return
    reasons = figures.pop("reasons")
    output.show(figures, as_json)
    click.echo()
    output.show_table(["reason", "for the label"], reasons)


def _check_page(path: str, *inputs: str | None) -> None:
    if not path.lower().endswith((".html", ".htm")):
        raise ParameterError(f"--html would write over {path}; give it a FILE.html, or put it last")
    trfkit.check_outputs([path], inputs)


def _score_predictions(
    test: str | None, extra: str | None, params: dict[str, Any], scoring: dict[str, Any]
) -> Any:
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


def _show_evaluation(result: Any, as_json: bool, by_label: bool, confusion: bool) -> None:
    figures = {name: value for name in _FIGURES if (value := getattr(result, name)) is not None}
    tables: dict[str, Any] = {"span_type": result.by_span_type, "label": result.by_label}
    tables |= {"feature": result.by_feature} if result.by_feature else {}
    if as_json:
        for name, table in tables.items():
            figures[f"by_{name}"] = {key: scores._asdict() for key, scores in table.items()}
        figures |= {"treebank": result.treebank} if result.treebank else {}
        if confusion:
            figures |= {"labels": result.labels, "confusion": result.confusion.tolist()}
        output.show(figures, as_json)
        return
    output.show(figures, as_json)
    if result.treebank:
        click.echo()
        output.show_table(["treebank", "f1"], ([k, f"{x:.4f}"] for k, x in result.treebank.items()))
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


def _opener(params: dict[str, Any]) -> Callable[[str], "trfkit.TaggedFile"]:
    """Takes the options that describe files out of `params`."""
    names = [field.name for field in dataclasses.fields(trfkit.TaggedFile) if field.kw_only]
    given = {name: params.pop(name) for name in names}
    return lambda path: trfkit.TaggedFile(path, **given)


def _new_model(params: dict[str, Any]) -> Any:
    if (encoding := params.pop("template_encoding")) and os.path.isfile(params["template"] or ""):
        try:
            text = Path(params["template"]).read_text(encoding)
        except (LookupError, UnicodeError) as error:
            raise ParameterError(f"--template-encoding does not fit: {error}") from None
        params["template"] = text.removeprefix("\ufeff").split("\n")
    kind, earlier = params.pop("kind"), params.pop("warm_start")
    model = getattr(trfkit, (kind or "crf").upper())() if earlier is None else _load(earlier, None)
    own_kind, params["gazetteer"] = type(model).__name__.lower(), list(params["gazetteer"]) or None
    if earlier is not None:
        kept = "template", "gazetteer", "classes", "vectors"
        if kind not in (None, own_kind) or any(map(params.get, kept)):
            raise ParameterError("--warm-start keeps that model's kind and features; give neither")
        params["warm_start"] = True
    given = {name: value for name, value in params.items() if value is not None}
    for name in sorted(given.keys() - model.get_params().keys()):
        raise ParameterError(f"--{name.replace('_', '-')} does not apply to --model {own_kind}")
    return model.set_params(**given)


def _load(path: str, threads: int | None, encoder: str | None = None) -> Any:
    model = trfkit.load(path, expect="tagger").set_params(threads=threads)
    if encoder is not None and "encoder" not in trfkit.describe(model).get("knowledge", ()):
        raise ParameterError(f"{path} was trained with no encoder; leave out --encoder")
    return model if encoder is None else model.set_params(encoder=encoder)
