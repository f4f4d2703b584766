"""`trfkit rescore`."""

import logging
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import asr_options, options, output
from trfkit._errors import InputError, ParameterError

if TYPE_CHECKING:
    from trfkit.asr import NBestLists, Rescorer

References = Mapping[str, str] | None

# A file of weights holds these too, so that it is applied just as it was tuned.
_SAVED_OPTIONS = ("combine", "lm_column", "fold_case", "word_maps", "unit", "weight")

logger = logging.getLogger(__name__)


@click.command()
@click.argument("nbest", default="-")
@asr_options.models
@click.option("--tune-on", metavar="NBEST", help="Lists to tune the weights on.")
@click.option("--tune-ref", metavar="REF", help="Their references.")
@click.option("--ref", metavar="REF", help="References of NBEST: report its error rates.")
@click.option("-o", "--output", metavar="BEST", help="Write the best hypotheses here.")
@asr_options.best_format
@options.output_file("--output-lists", "Write whole lists with their new scores.")
@options.output_file("--save-weights", "Write the tuned weights as JSON.")
@click.option("--weights", metavar="FILE", help="Use saved weights.")
@click.option("--weight", multiple=True, metavar="NAME=X", help="Set a weight by hand.")
@click.option(
    "--combine",
    type=click.Choice(["log-linear", "linear"]),
    help="Weight the models' log probabilities, or mix their probabilities [default: log-linear].",
)
@click.option(
    "--scores",
    multiple=True,
    metavar="NAME=FILE",
    help="Add a column: lines of `UTT-N score`, or a folder with a file for each utterance.",
)
@click.option("--tune-scores", multiple=True, metavar="NAME=FILE", help="Likewise for --tune-on.")
@click.option("--lm-column", multiple=True, metavar="NAME", help="Treat a column as a model.")
@asr_options.fold_case
@asr_options.word_maps
@asr_options.bfloat16
@asr_options.unit
@asr_options.alignments
@asr_options.confusions
@click.option("--plot", metavar="PICTURE", help="Draw the error rate against the LM weight.")
@click.option(
    "--format",
    type=click.Choice(asr_options.LIST_FORMATS),
    help="Format of the lists [default: recognised, where that is certain].",
)
@asr_options.beam_size
@asr_options.references
@asr_options.tables
@options.threads
@options.seed
@options.encoding
@options.quiet
@options.as_json
def rescore(**arguments: Any) -> None:
    """Choose the best of each n-best list with language models.

    Prints the best hypotheses or, with --ref or --json, a report.
    """
    from trfkit.asr import plot_error_curves, write_nbest

    given = SimpleNamespace(**arguments)
    _check(given)
    lists, references = _read(given.nbest, given.ref, given.scores, given)
    sets = {}
    if given.tune_on:
        dev, dev_references = _read(given.tune_on, given.tune_ref, given.tune_scores, given)
        _check_tuning_lists(dev, dev_references, lists, given)
    rescorer = _rescorer(given)
    with output.progress(given.quiet) as callback:
        if given.tune_on:
            dev = rescorer.add_scores(dev, callback=callback)
            sets["tuning lists"] = dev, dev_references
            rescorer.fit(dev, dev_references, callback=callback)
        if given.save_weights:
            rescorer.save(given.save_weights)
        lists = rescorer.add_scores(lists, callback=callback)
    if not (given.tune_on or given.weights or given.weight):
        logger.warning("these weights are untuned guesses; give --tune-on and --tune-ref")
    best = rescorer.predict(lists)
    if given.output or not (given.ref or given.as_json):
        asr_options.write_best(given.output, best, given.output_format)
    if given.output_lists:
        write_nbest(given.output_lists, rescorer.rescore(lists))
    if given.plot:
        sets |= {"rescored lists": (lists, references)} if references else {}
        plot_error_curves({k: rescorer.error_curve(*v) for k, v in sets.items()}, given.plot)
    if given.ref or given.as_json or given.output not in (None, "-"):
        with asr_options.interruptible():
            _report(rescorer, lists, best, references, given)


def _check(given: SimpleNamespace) -> None:
    """Refuse what cannot work before anything is read."""
    from trfkit._plots.canvas import check_picture

    for option in ("tune_ref", "tune_scores", "save_weights"):
        if getattr(given, option) and not given.tune_on:
            raise ParameterError(f"--{option.replace('_', '-')} needs --tune-on")
    if (given.alignments or given.confusions) and not given.ref:
        raise ParameterError("--alignments and --confusions need --ref")
    if given.tune_on and (given.weights or given.weight):
        raise ParameterError("--tune-on sets every weight; leave out --weights and --weight")
    if given.weights and any(getattr(given, option) for option in _SAVED_OPTIONS):
        raise ParameterError(
            "the file of --weights settles --combine, --lm-column, --fold-case, --word-map, "
            "--unit and --weight; leave them out"
        )
    if given.output == "-" and (given.ref or given.as_json):
        raise ParameterError("the report goes to standard output; give -o a file")
    if given.plot:
        if not ((given.lms or given.lm_column or given.weights) and (given.ref or given.tune_on)):
            raise ParameterError("--plot needs a language model, and --ref or --tune-on")
        check_picture(given.plot)
    inputs = [given.nbest, given.tune_on, given.tune_ref, given.ref, given.weights]
    inputs += asr_options.paths(*given.lms, *given.scores, *given.tune_scores, *given.word_maps)
    outputs = [given.output, given.output_lists, given.save_weights, given.plot]
    options.check_one_stdin(*inputs)
    options.check_outputs(
        outputs, [*inputs, *asr_options.beside(given, given.nbest, given.tune_on)]
    )


def _read(
    path: str, ref: str | None, columns: Sequence[str], given: SimpleNamespace
) -> tuple["NBestLists", References]:
    from trfkit.asr import read_scores

    encoding = given.encoding
    lists = asr_options.read_lists(path, given)
    for name, file in map(asr_options.split_name, columns):
        if name is None or name in lists.scores:
            raise ParameterError(f"give the scores in {file} a name of their own, as NAME=FILE")
        lists = lists.with_scores({name: read_scores(file, lists, encoding=encoding)})
    if ref is None:
        return lists, lists.references
    return lists, asr_options.references_for(lists.utterances, path, ref, given)


def _check_tuning_lists(
    dev: "NBestLists", references: References, lists: "NBestLists", given: SimpleNamespace
) -> None:
    if references is None:
        raise ParameterError("--tune-on needs --tune-ref, the references of those lists")
    if dev.scores.keys() != lists.scores.keys():
        raise InputError(
            f"{given.tune_on} has the score columns {list(dev.scores)}, and {given.nbest} has "
            f"{list(lists.scores)}; give both the same"
        )


def _rescorer(given: SimpleNamespace) -> "Rescorer":
    from trfkit.asr import Rescorer

    weights = dict(map(_weight, given.weight))
    models = asr_options.open_models(given.lms, given.threads, given.bfloat16)
    if given.weights:
        return Rescorer.load(given.weights, models)
    return Rescorer(
        models,
        combine=given.combine or "log-linear",
        lm_columns=given.lm_column,
        fold_case=given.fold_case,
        word_maps=asr_options.read_word_maps(given.word_maps, models, given.encoding),
        unit=given.unit or "word",
        weights=weights,
    )


def _weight(argument: str) -> tuple[str, float]:
    name, _, value = argument.rpartition("=")
    try:
        return name, float(value if name else "")
    except ValueError:
        raise ParameterError(f"--weight takes NAME=NUMBER, not {argument!r}") from None


def _report(
    rescorer: "Rescorer",
    lists: "NBestLists",
    best: Mapping[str, str],
    references: References,
    given: SimpleNamespace,
) -> None:
    from trfkit.asr import ErrorRate, oracle
    from trfkit.asr._units import warn_of_case

    first_pass, seed, unit = lists.first_pass(), given.seed, rescorer.unit
    facts: dict[str, Any] = {
        "utterances": len(lists),
        "changed": sum(best[utterance] != text for utterance, text in first_pass.items()),
        "weights": rescorer._terms(lists)[0],
    }
    if mixture := getattr(rescorer, "mixture_", None):
        facts["mixture"] = mixture
    if references is None:
        output.show(facts, given.as_json)
        return
    if not rescorer.fold_case:
        warn_of_case(references, first_pass)
    how: dict[str, Any] = {"unit": unit, "fold_case": rescorer.fold_case}
    choices = (first_pass, best, oracle(lists, references, **how))
    before, after, limit = (ErrorRate(references, chosen, **how) for chosen in choices)
    if given.as_json:
        rate = "wer" if unit == "word" else "cer"
        facts |= {f"first_pass_{rate}": before.rate, f"oracle_{rate}": limit.rate}
        facts |= asr_options.comparison_facts(after, before, seed)
        facts |= asr_options.detail_facts(after, given.alignments, given.confusions)
        output.show(asr_options.error_facts(after, unit, seed) | facts, True)
        return
    asr_options.show_errors({"first pass": before, "rescored": after, "oracle": limit}, unit, seed)
    asr_options.show_comparison(after, before, "first pass", seed)
    click.echo()
    output.show(facts, False)
    asr_options.show_details(after, given.alignments, given.confusions)
