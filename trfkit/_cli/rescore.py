"""`trfkit rescore`."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

import trfkit
from trfkit import ParameterError
from trfkit._cli import asr_options, options, output, wer

if TYPE_CHECKING:
    from trfkit.asr import Rescorer


@click.command()
@click.argument("source", metavar="[NBEST]", default="-")
@asr_options.models
@click.option("--hotwords", metavar="FILE", help="Phrases to favour, alone or after `utt<TAB>`.")
@click.option("--tune-on", metavar="NBEST", help="Lists or lattices to tune the weights on.")
@click.option("--tune-ref", metavar="REF", help="The references of --tune-on.")
@click.option("--ref", metavar="REF", help="References of NBEST: report its error rates.")
@asr_options.best
@options.output_file("--output-lists", "Write whole lists with their new scores.")
@options.output_file("--output-lattices", "Write the lattices with their new scores, as SLF.")
@options.output_file("--save-weights", "Write the tuned weights as JSON.")
@click.option("--weights", metavar="FILE", help="Use saved weights.")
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
@click.option(
    "--tune-scores", multiple=True, metavar="NAME=FILE", help="Add the same column to --tune-on."
)
@click.option("--lm-column", multiple=True, metavar="NAME", help="Treat a column as a model.")
@click.option(
    "--beam", type=float, help="The width of a lattice's search, in nats, or inf [default: 17]."
)
@click.option("--nbest", type=int, help="A lattice's paths to score whole [default: 100].")
@click.option("--plot", metavar="PICTURE", help="Draw the error rate against the LM weight.")
@asr_options.counting
@asr_options.report
@asr_options.decoded
@asr_options.references
@options.threads
@options.quiet
@asr_options.flags()
def rescore(**arguments: Any) -> None:
    """Choose the best of each n-best list or lattice with language models.

    Prints the best hypotheses or, with --ref or --json, a report.
    """
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    _check(given)
    decoded, references = _read(given.source, given.first_pass, given.ref, given.scores, given)
    for name in asr_options.pick(given, "beam nbest output_lattices"):
        if not isinstance(decoded, list):
            raise ParameterError(f"`{name}=` is for lattices, and {given.source} has lists")
    sets = {}
    if given.tune_on:
        dev, dev_references = _read(given.tune_on, None, given.tune_ref, given.tune_scores, given)
        if dev_references is None:
            raise ParameterError("--tune-on needs --tune-ref, the references of those lists")
    rescorer = _rescorer(given)
    if given.hotwords:
        ids = {*asr_options.ids_of(decoded), *(asr_options.ids_of(dev) if given.tune_on else ())}
        rescorer.set_hotwords(
            asr.read_hotwords(given.hotwords, encoding=given.encoding, utterances=ids)
        )
    with output.progress(given.quiet) as callback:
        if given.tune_on:
            dev = dev if isinstance(dev, list) else rescorer.add_scores(dev, callback=callback)
            sets["tuning lists"] = dev, dev_references
            rescorer.fit(dev, dev_references, callback=callback)
        lists = rescorer.add_scores(decoded, callback=callback)
    best = rescorer.predict(lists)
    has_report = given.ref or given.as_json or given.output not in (None, "-")
    with asr_options.interruptible():
        systems = rescorer.evaluate(lists, references) if references and has_report else {}
    if given.save_weights:
        rescorer.save(given.save_weights)
    if given.output or not has_report:
        asr_options.write(asr.write_transcripts, best, given)
    if given.output_lattices:
        asr.write_lattices(given.output_lattices, rescorer.rescore_lattices(decoded))
    if given.output_lists:
        asr.write_nbest(given.output_lists, rescorer.rescore(lists))
    if given.plot:
        sets |= {"rescored lists": (lists, references)} if references else {}
        asr.plot_error_curves({k: rescorer.error_curve(*v) for k, v in sets.items()}, given.plot)
    if has_report:
        changed = sum(best[utterance] != text for utterance, text in lists.first_pass().items())
        facts = {
            "utterances": len(lists),
            "changed": changed,
            "weights": rescorer.weights_for(lists),
        }
        facts |= {"mixture": rescorer.mixture_} if getattr(rescorer, "mixture_", None) else {}
        with asr_options.interruptible():
            _report(systems, facts, SimpleNamespace(**vars(given) | {"unit": rescorer.unit}))


def _check(given: SimpleNamespace) -> None:
    """Refuse what cannot work before anything is read."""
    for option in ("tune_ref", "tune_scores", "save_weights"):
        if getattr(given, option) and not given.tune_on:
            raise ParameterError(f"`{option}=` needs --tune-on")
    if (given.alignments or given.confusions) and not given.ref:
        raise ParameterError("--alignments and --confusions need --ref")
    if given.tune_on and (given.weights or given.weight):
        raise ParameterError("--tune-on sets every weight; leave out --weights and --weight")
    for option in ("combine", "lm_column", "word_map", "weight"):
        if given.weights and getattr(given, option):
            raise ParameterError(f"the file of --weights settles `{option}=`; leave it out")
    if given.output == "-" and (given.ref or given.as_json):
        raise ParameterError("the report goes to standard output; give -o a file")
    if given.plot:
        if not ((given.lms or given.lm_column or given.weights) and (given.ref or given.tune_on)):
            raise ParameterError("--plot needs a language model, and --ref or --tune-on")
        trfkit.check_picture(given.plot)
    outputs = asr_options.pick(given, "output output_lists output_lattices save_weights plot")
    inputs = asr_options.pick(given, "source tune_on tune_ref ref weights hotwords")
    named = *given.lms, *given.scores, *given.tune_scores, *given.word_map
    asr_options.check_files(given, outputs.values(), *inputs.values(), *named)


def _read(
    path: str,
    first_pass: str | None,
    ref: str | None,
    columns: Sequence[str],
    given: SimpleNamespace,
) -> tuple[Any, Any]:
    """Lists or lattices, and their references if there are any."""
    from trfkit import asr

    lists = asr_options.read_decoded(path, first_pass, given)
    for name, file in map(asr_options.split_name, columns):
        if isinstance(lists, list):
            raise ParameterError("scores from a file are for lists; draw some with --output-lists")
        if name is None or name in lists.scores:
            raise ParameterError(f"give the scores in {file} a name of their own, as NAME=FILE")
        lists = lists.with_scores({name: asr.read_scores(file, lists, encoding=given.encoding)})
    return lists, asr_options.read_references(ref, given, lists)


def _rescorer(given: SimpleNamespace) -> "Rescorer":
    from trfkit.asr import Rescorer

    how = asr_options.pick(given, "combine unit fold_case strip_punctuation beam nbest")
    weights, (models, maps) = asr_options.weights(given.weight), asr_options.open_models(given)
    if given.weights:
        return Rescorer.load(given.weights, models, **how)
    return Rescorer(models, lm_columns=given.lm_column, word_maps=maps, weights=weights, **how)


def _report(systems: dict[str, Any], facts: dict[str, Any], given: SimpleNamespace) -> None:
    if not systems:
        output.show(facts, given.as_json)
        return
    before, after, limit = systems.values()
    if given.as_json:
        rate = wer.rate_name(given)
        facts |= {f"first_pass_{rate}": before.rate, f"oracle_{rate}": limit.rate}
        output.show(
            wer.error_facts(after, given) | facts | wer.more_facts(after, before, given), True
        )
        return
    wer.show_errors(systems, given)
    wer.show_comparison(after, before, "first pass", given)
    click.echo()
    output.show(facts, False)
    wer.show_details(after, given)
