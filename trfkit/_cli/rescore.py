"""`trfkit rescore`."""

import logging
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

import trfkit
from trfkit._cli import asr_options, asr_report, options, output
from trfkit._core.errors import InputError, ParameterError

if TYPE_CHECKING:
    from trfkit.asr import NBestLists, Rescorer, Word
    from trfkit.asr._rescorer import Decoded

References = Mapping[str, str] | None

# A file of weights holds these too, so that it is applied just as it was tuned.
_SAVED_OPTIONS = ("combine", "lm_column", "fold_case", "word_maps", "unit", "weight")

logger = logging.getLogger(__name__)


@click.command()
@click.argument("nbest", default="-")
@asr_options.models
@click.option("--tune-on", metavar="NBEST", help="Lists or lattices to tune the weights on.")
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
@asr_options.decoded_format
@asr_options.lattices
@click.option(
    "--beam",
    type=float,
    metavar="NATS",
    help="Of a lattice's search; inf prunes nothing [default: 17].",
)
@click.option(
    "--nbest",
    "path_count",
    type=int,
    metavar="N",
    help="A lattice's paths to score whole [default: 100].",
)
@options.output_file("--output-lattices", "Write the lattices with their new scores, as SLF.")
@asr_options.beam_size
@asr_options.references
@asr_options.tables
@options.threads
@options.seed
@options.encoding
@options.quiet
@options.as_json
def rescore(**arguments: Any) -> None:
    """Choose the best of each n-best list or lattice with language models.

    Prints the best hypotheses or, with --ref or --json, a report.
    """
    from trfkit.asr import plot_error_curves, write_lattices, write_nbest

    given = SimpleNamespace(**arguments)
    _check(given)
    decoded, references = _read(given.nbest, given.first_pass, given.ref, given.scores, given)
    _check_kind(decoded, given)
    sets = {}
    if given.tune_on:
        dev, dev_references = _read(given.tune_on, None, given.tune_ref, given.tune_scores, given)
        _check_tuning_lists(dev, dev_references, decoded, given)
    rescorer = _rescorer(given)
    with output.progress(given.quiet) as callback:
        if given.tune_on:
            dev = dev if isinstance(dev, list) else rescorer.add_scores(dev, callback=callback)
            sets["tuning lists"] = dev, dev_references
            rescorer.fit(dev, dev_references, callback=callback)
        if given.save_weights:
            rescorer.save(given.save_weights)
        lists = rescorer.add_scores(decoded, callback=callback)
    if not (given.tune_on or given.weights or given.weight):
        logger.warning("these weights are untuned guesses; give --tune-on and --tune-ref")
    best = rescorer.predict(lists)
    if given.output or not (given.ref or given.as_json):
        if asr_options.wants_ctm(given):
            asr_options.write_words(given.output, _timed_words(rescorer, lists), "ctm")
        else:
            asr_options.write_best(given.output, best, given.output_format)
    if given.output_lattices and isinstance(decoded, list):
        write_lattices(given.output_lattices, rescorer.rescore_lattices(decoded))
    if given.output_lists:
        write_nbest(given.output_lists, rescorer.rescore(lists))
    if given.plot:
        sets |= {"rescored lists": (lists, references)} if references else {}
        plot_error_curves({k: rescorer.error_curve(*v) for k, v in sets.items()}, given.plot)
    if given.ref or given.as_json or given.output not in (None, "-"):
        with asr_options.interruptible():
            _report(rescorer, decoded, lists, best, references, given)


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
    inputs = [
        given.nbest,
        given.tune_on,
        given.tune_ref,
        given.ref,
        given.weights,
        given.first_pass,
    ]
    inputs += asr_options.paths(*given.lms, *given.scores, *given.tune_scores, *given.word_maps)
    outputs = [
        given.output,
        given.output_lists,
        given.save_weights,
        given.plot,
        given.output_lattices,
    ]
    options.check_one_stdin(*inputs)
    trfkit.check_outputs(outputs, [*inputs, *asr_options.beside(given, given.nbest, given.tune_on)])


def _check_kind(decoded: "Decoded", given: SimpleNamespace) -> None:
    from trfkit.asr._lattices.files import warn_if_first_pass_is_unknown

    for_lattices = {
        "beam": given.beam,
        "nbest": given.path_count,
        "output-lattices": given.output_lattices,
    }
    if not isinstance(decoded, list):
        for name in (name for name, value in for_lattices.items() if value is not None):
            raise ParameterError(f"--{name} is for lattices, and {given.nbest} has lists")
    elif given.ref or given.as_json or given.output not in (None, "-"):
        warn_if_first_pass_is_unknown(decoded)


def _read(
    path: str,
    first_pass: str | None,
    ref: str | None,
    columns: Sequence[str],
    given: SimpleNamespace,
) -> tuple["Decoded", References]:
    from trfkit.asr import NBestLists, read_scores

    encoding = given.encoding
    lists = asr_options.read_decoded(path, first_pass, given)
    if not isinstance(lists, NBestLists):
        if columns:
            raise ParameterError("scores from a file are for lists; draw some with --output-lists")
        utterances = asr_options.utterances_of(lists)
        return lists, asr_options.references_for(utterances, path, ref, given) if ref else None
    for name, file in map(asr_options.split_name, columns):
        if name is None or name in lists.scores:
            raise ParameterError(f"give the scores in {file} a name of their own, as NAME=FILE")
        lists = lists.with_scores({name: read_scores(file, lists, encoding=encoding)})
    if ref is None:
        return lists, lists.references
    return lists, asr_options.references_for(lists.utterances, path, ref, given)


def _check_tuning_lists(
    dev: "Decoded", references: References, lists: "Decoded", given: SimpleNamespace
) -> None:
    from trfkit.asr import NBestLists
    from trfkit.asr._lattices.search import own_weights

    if references is None:
        raise ParameterError("--tune-on needs --tune-ref, the references of those lists")
    theirs, ours = (
        [*x.scores] if isinstance(x, NBestLists) else [*own_weights(x)][:-1] for x in (dev, lists)
    )
    if {*theirs} != {*ours}:
        raise InputError(
            f"{given.tune_on} has the score columns {theirs}, and {given.nbest} has {ours}; "
            "give both the same"
        )


def _rescorer(given: SimpleNamespace) -> "Rescorer":
    from trfkit.asr import Rescorer
    from trfkit.asr._rescorer import checked_search

    beam, nbest = checked_search(
        Rescorer.beam if given.beam is None else given.beam,
        Rescorer.nbest if given.path_count is None else given.path_count,
    )
    weights = dict(map(_weight, given.weight))
    models = asr_options.open_models(given.lms, given.threads, given.bfloat16)
    if given.weights:
        rescorer = Rescorer.load(given.weights, models)
        rescorer.beam, rescorer.nbest = beam, nbest
        return rescorer
    return Rescorer(
        models,
        combine=given.combine or "log-linear",
        lm_columns=given.lm_column,
        fold_case=given.fold_case,
        word_maps=asr_options.read_word_maps(given.word_maps, models, given.encoding),
        unit=given.unit or "word",
        weights=weights,
        beam=beam,
        nbest=nbest,
    )


def _weight(argument: str) -> tuple[str, float]:
    name, _, value = argument.rpartition("=")
    try:
        return name, float(value if name else "")
    except ValueError:
        raise ParameterError(f"--weight takes NAME=NUMBER, not {argument!r}") from None


def _timed_words(rescorer: "Rescorer", lists: "NBestLists") -> dict[str, list["Word"]]:
    """Of the best hypotheses, with no confidences."""
    from trfkit.asr import Word
    from trfkit.asr._lists import best_rows, words_of

    if (times := lists._times) is None:
        raise InputError("CTM needs times, and these words have none; give --output-format kaldi")
    rows = best_rows(rescorer._totals(lists), lists.offsets).tolist()
    pairs = (zip(words_of(lists.texts[row]), times[row], strict=True) for row in rows)
    words = ([Word(word, math.nan, *span) for word, span in own] for own in pairs)
    return dict(zip(lists.utterances, words, strict=True))


def _report(
    rescorer: "Rescorer",
    decoded: "Decoded",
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
    choices = (first_pass, best, oracle(decoded if unit == "word" else lists, references, **how))
    before, after, limit = (ErrorRate(references, chosen, **how) for chosen in choices)
    if given.as_json:
        rate = "wer" if unit == "word" else "cer"
        facts |= {f"first_pass_{rate}": before.rate, f"oracle_{rate}": limit.rate}
        facts |= asr_report.comparison_facts(after, before, seed)
        facts |= asr_report.detail_facts(after, given.alignments, given.confusions)
        output.show(asr_report.error_facts(after, unit, seed) | facts, True)
        return
    asr_report.show_errors({"first pass": before, "rescored": after, "oracle": limit}, unit, seed)
    asr_report.show_comparison(after, before, "first pass", seed)
    click.echo()
    output.show(facts, False)
    asr_report.show_details(after, given.alignments, given.confusions)
