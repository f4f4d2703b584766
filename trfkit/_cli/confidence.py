"""`trfkit confidence`."""

from collections import ChainMap
from types import SimpleNamespace
from typing import Any

import click

import trfkit
from trfkit._cli import asr_options, options, output

_predicting = options.together(
    click.option(
        "--hypothesis",
        type=click.Choice(["first-pass", "consensus", "crf"]),
        default="first-pass",
        help="Whose words: the decoder's, or each bin's likeliest by posterior or by the model "
        "[default: first-pass].",
    ),
    asr_options.decoded,
    options.threads,
    options.quiet,
)


@click.group()
def confidence() -> None:
    """Say which recognised words to trust. INPUT is n-best lists or lattices."""


@confidence.command()
@click.argument("source", metavar="INPUT")
@click.argument("ref", required=False)
@options.model_output
@asr_options.models
@click.option("--l1", type=float, metavar="X", help="Penalty on the weights' sizes [default: 0].")
@click.option("--l2", type=float, metavar="X", help="Penalty on their squares [default: 2].")
@click.option("--max-iterations", type=click.IntRange(1), metavar="N", help="Limit for L-BFGS.")
@asr_options.counting
@asr_options.decoded
@asr_options.references
@options.threads
@options.quiet
@options.as_json
@asr_options.flags()
def train(**arguments: Any) -> None:
    """Learn from a decoder's output and its references."""
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    asr_options.check_files(
        given, [given.output], given.source, given.ref, *given.lms, *given.word_map
    )
    trfkit.check_outputs(models=[given.output])
    decoded = asr_options.read_decoded(given.source, given.first_pass, given)
    references = asr_options.read_references(given.ref, given, decoded)
    models, maps = asr_options.open_models(given)
    how = asr_options.pick(given, "l1 l2 max_iterations fold_case strip_punctuation")
    model = asr.ConfidenceModel(models, word_maps=maps, **how)
    with output.progress(given.quiet) as callback:
        model.fit(decoded, references, callback=callback)
    model.save(given.output)
    output.show(trfkit.describe(model), given.as_json)


@confidence.command()
@click.argument("model")
@click.argument("source", metavar="[INPUT]", default="-")
@click.option("-o", "--output", metavar="FILE", help="Write the words here.")
@click.option(
    "--output-format",
    type=click.Choice(["json", "ctm"]),
    help="One JSON object a line, or CTM [default: ctm for a .ctm file, otherwise json].",
)
@_predicting
@asr_options.flags()
def apply(**arguments: Any) -> None:
    """Write each word with the probability that it is right."""
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    asr_options.check_files(given, [given.output], given.source, given.model)
    model = trfkit.load(given.model, expect="confidence")
    decoded = asr_options.read_decoded(given.source, given.first_pass, given)
    asr_options.write(asr.write_words, _predict(model, decoded, given), given)


@confidence.command("eval")
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("ref", required=False)
@click.option("--det", metavar="PICTURE", help="Draw the detection error trade-off.")
@click.option("--calibration", metavar="PICTURE", help="Draw accuracy against confidence.")
@_predicting
@asr_options.counting
@asr_options.references
@options.as_json
@asr_options.flags()
def evaluate(**arguments: Any) -> None:
    """Measure the confidences, beside the decoder's own posteriors."""
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    pictures = {asr.plot_det: given.det, asr.plot_calibration: given.calibration}
    for path in filter(None, pictures.values()):
        trfkit.check_picture(path)
    asr_options.check_files(given, pictures.values(), given.source, given.model, given.ref)
    model = trfkit.load(given.model, expect="confidence")
    decoded = asr_options.read_decoded(given.source, given.first_pass, given)
    references = asr_options.read_references(given.ref, given, decoded)
    words = _predict(model, decoded, given)
    raw = model.sausages(decoded).words(hypothesis=given.hypothesis.replace("crf", "consensus"))
    how = ChainMap(
        *(asr_options.pick(each, "fold_case strip_punctuation") for each in (given, model))
    )
    ours, theirs = (asr.ConfidenceQuality(references, each, **how) for each in (words, raw))
    for plot, path in pictures.items():
        if path:
            plot({"CRF": ours, "posterior": theirs}, path)
    facts = {
        "eer": ours.equal_error_rate,
        "nce": ours.normalized_cross_entropy,
        "posterior_eer": theirs.equal_error_rate,
        "posterior_nce": theirs.normalized_cross_entropy,
        "words": len(ours.correct),
        "correct": int(ours.correct.sum()),
        "wer": ours.error_rate.rate,
    }
    output.show(facts, given.as_json)


@confidence.command()
@click.argument("source", metavar="[INPUT]", default="-")
@asr_options.best
@options.output_file("--sausages", "Write the sausages too, one JSON object a line.")
@click.option("--scale", default=1.0, metavar="X", help="Multiplies paths' scores [default: 1].")
@asr_options.decoded
@asr_options.flags()
def consensus(**arguments: Any) -> None:
    """Take each bin's likeliest word. This needs no model."""
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    asr_options.check_files(given, [given.output, given.sausages], given.source)
    decoded = asr_options.read_decoded(given.source, given.first_pass, given)
    sausages = asr.build_sausages(
        decoded, scale=given.scale, weights=asr_options.weights(given.weight)
    )
    if given.sausages:
        sausages.save(given.sausages)
    asr_options.write(asr.write_transcripts, sausages.consensus(), given)


def _predict(model: Any, decoded: Any, given: SimpleNamespace) -> Any:
    for each in model.models.values():
        each.threads = given.threads
    with output.progress(given.quiet) as callback:
        return model.predict(decoded, hypothesis=given.hypothesis, callback=callback)
