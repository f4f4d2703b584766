"""`trfkit confidence`."""

import json
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

import trfkit
from trfkit._cli import asr_options, options, output
from trfkit._core.errors import ParameterError

if TYPE_CHECKING:
    from trfkit.asr import ConfidenceModel, Word
    from trfkit.asr._rescorer import Decoded

_hypothesis = click.option(
    "--hypothesis",
    type=click.Choice(["first-pass", "consensus", "crf"]),
    default="first-pass",
    help="Whose words: the decoder's, or each slice's likeliest by posterior or by the model "
    "[default: first-pass].",
)

_input_options = options.together(
    asr_options.decoded_format,
    asr_options.lattices,
    asr_options.beam_size,
    asr_options.tables,
    options.encoding,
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
@asr_options.fold_case
@asr_options.word_maps
@asr_options.bfloat16
@_input_options
@asr_options.references
@options.threads
@options.quiet
@options.as_json
def train(**arguments: Any) -> None:
    """Learn from a decoder's output and its references."""
    from trfkit.asr import ConfidenceModel

    given = SimpleNamespace(**arguments, hypothesis="first-pass")
    used = asr_options.paths(*given.lms, *given.word_maps)
    _check_files(given, [given.output], given.ref, *used)
    decoded = _read(given)
    references = _references(decoded, given)
    models = asr_options.open_models(given.lms, given.threads, given.bfloat16)
    model = ConfidenceModel(
        models,
        fold_case=given.fold_case,
        word_maps=asr_options.read_word_maps(given.word_maps, models, given.encoding),
        **{
            key: arguments[key]
            for key in ("l1", "l2", "max_iterations")
            if arguments[key] is not None
        },
    )
    with output.progress(given.quiet) as callback:
        model.fit(decoded, references, callback=callback)
    model.save(given.output)
    output.show(model._describe(), given.as_json)


@confidence.command()
@click.argument("model")
@click.argument("source", metavar="[INPUT]", default="-")
@click.option("-o", "--output", metavar="FILE", help="Write the words here.")
@click.option(
    "--output-format",
    type=click.Choice(["json", "ctm"]),
    help="One JSON object a line, or CTM [default: ctm for a .ctm file, otherwise json].",
)
@_hypothesis
@_input_options
@options.threads
@options.quiet
def apply(**arguments: Any) -> None:
    """Write each word with the probability that it is right."""
    given = SimpleNamespace(**arguments)
    _check_files(given, [given.output], given.model)
    words = _predict(_open(given), _read(given), given)
    asr_options.write_words(given.output, words, given.output_format)


@confidence.command("eval")
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("ref", required=False)
@click.option("--det", metavar="PICTURE", help="Draw the detection error trade-off.")
@click.option("--calibration", metavar="PICTURE", help="Draw accuracy against confidence.")
@_hypothesis
@_input_options
@asr_options.references
@options.threads
@options.quiet
@options.as_json
def evaluate(**arguments: Any) -> None:
    """Measure the confidences, beside the decoder's own posteriors."""
    from trfkit._plots.canvas import check_picture
    from trfkit.asr import ConfidenceQuality, build_sausages, plot_calibration, plot_det

    given = SimpleNamespace(**arguments)
    pictures = {plot_det: given.det, plot_calibration: given.calibration}
    for path in filter(None, pictures.values()):
        check_picture(path)
    _check_files(given, pictures.values(), given.model, given.ref)
    model, decoded = _open(given), _read(given)
    references = _references(decoded, given)
    raw = build_sausages(decoded).words(
        hypothesis="first-pass" if given.hypothesis == "first-pass" else "consensus"
    )
    ours, theirs = (
        ConfidenceQuality(references, words, fold_case=model.fold_case)
        for words in (_predict(model, decoded, given), raw)
    )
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
@click.option("-o", "--output", metavar="BEST", help="Write the transcripts here.")
@asr_options.best_format
@options.output_file("--sausages", "Write the sausages too, one JSON object a line.")
@click.option("--scale", default=1.0, metavar="X", help="Multiplies paths' scores [default: 1].")
@_input_options
def consensus(**arguments: Any) -> None:
    """Take each slice's likeliest word. This needs no model."""
    from trfkit._io.output import replacing_compressed
    from trfkit.asr import build_sausages

    given = SimpleNamespace(**arguments)
    _check_files(given, [given.output, given.sausages])
    sausages = build_sausages(_read(given), scale=given.scale)
    if given.sausages:
        with replacing_compressed(given.sausages) as file:
            for utterance, slices in sausages.items():
                line = json.dumps({"utt": utterance, "slices": slices}, ensure_ascii=False)
                file.write(line.encode() + b"\n")
    if asr_options.wants_ctm(given):
        asr_options.write_words(given.output, sausages.words(hypothesis="consensus"), "ctm")
    else:
        asr_options.write_best(given.output, sausages.consensus(), given.output_format)


def _check_files(
    given: SimpleNamespace, outputs: Iterable[str | None], *others: str | None
) -> None:
    others = *others, given.first_pass
    options.check_one_stdin(given.source, *others)
    trfkit.check_outputs(outputs, [given.source, *asr_options.beside(given, given.source), *others])


def _read(given: SimpleNamespace) -> "Decoded":
    from trfkit.asr._lattices.files import warn_if_first_pass_is_unknown

    decoded = asr_options.read_decoded(given.source, given.first_pass, given)
    if isinstance(decoded, list) and getattr(given, "hypothesis", None) == "first-pass":
        warn_if_first_pass_is_unknown(decoded)
    return decoded


def _references(decoded: "Decoded", given: SimpleNamespace) -> Mapping[str, str]:
    utterances, own = asr_options.utterances_of(decoded), getattr(decoded, "references", None)
    if given.ref:
        return asr_options.references_for(utterances, given.source, given.ref, given)
    if own is None:
        raise ParameterError(f"{given.source} holds no references; give REF after it")
    return own


def _open(given: SimpleNamespace) -> "ConfidenceModel":
    from trfkit._load import load

    model = load(given.model, expect="confidence")
    asr_options.limit_threads(model.models.values(), given.threads)
    return model


def _predict(
    model: "ConfidenceModel", decoded: "Decoded", given: SimpleNamespace
) -> dict[str, list["Word"]]:
    with output.progress(given.quiet) as callback:
        return model.predict(decoded, hypothesis=given.hypothesis, callback=callback)
