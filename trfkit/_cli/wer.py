"""`trfkit wer`, and error rates as it and `rescore` print them."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import asr_options, options, output

if TYPE_CHECKING:
    from trfkit.asr import ErrorRate

_KINDS = ("substitutions", "deletions", "insertions")


@click.command()
@click.argument("ref")
@click.argument("hyp", default="-")
@click.option("--baseline", metavar="HYP", help="Another system, to compare by paired bootstrap.")
@click.option("--by-speaker", is_flag=True, help="Add a row for each speaker, as the ids begin.")
@click.option(
    "--utt2spk", metavar="FILE", help="Add a row for each speaker, by lines of `utt speaker`."
)
@click.option("--keep-markers", is_flag=True, help="Count <s> and </s> as words.")
@click.option("--missing-as-deletions", is_flag=True, help="Score a missing hypothesis as empty.")
@click.option(
    "--hyp-format",
    type=asr_options.TRANSCRIPT_FORMATS,
    help="The hypotheses' format [default: recognised].",
)
@asr_options.counting
@asr_options.report
@asr_options.references
@asr_options.tables
@asr_options.flags(format="hyp_format")
@asr_options.interruptible()
def wer(**arguments: Any) -> None:
    """Count the errors of transcripts against references."""
    from trfkit import asr

    given = SimpleNamespace(**arguments)
    options.check_one_stdin(given.ref, given.hyp, given.baseline, given.utt2spk)
    references = asr_options.read_references(given.ref, given)
    layout = asr_options.pick(given, "encoding separator header word id")
    how = asr_options.pick(
        given, "unit fold_case strip_punctuation keep_markers missing_as_deletions"
    )

    def errors(path: str) -> "ErrorRate":
        hypotheses = asr.read_transcripts(path, format=given.hyp_format, **layout)
        return asr.ErrorRate(references, hypotheses, **how)

    scored, baseline = errors(given.hyp), errors(given.baseline) if given.baseline else None
    encoding = given.ref_encoding or given.encoding
    owners = given.utt2spk and asr.read_transcripts(
        given.utt2spk, format="kaldi", encoding=encoding
    )
    speakers = scored.by_speaker(owners) if given.by_speaker or given.utt2spk else {}
    if given.as_json:
        facts = error_facts(scored, given)
        facts |= {"missing": scored.missing} if given.missing_as_deletions else {}
        facts |= {"baseline": error_facts(baseline, given)} if baseline else {}
        if speakers:
            facts["speakers"] = {name: error_facts(it, given) for name, it in speakers.items()}
        output.show(facts | more_facts(scored, baseline, given), True)
        return
    show_errors(({"baseline": baseline} if baseline else {}) | {"hypotheses": scored}, given)
    if scored.missing:
        click.echo(f"\nUtterances with no hypothesis, counted as deletions: {scored.missing:,}")
    if baseline:
        show_comparison(scored, baseline, "baseline", given)
    if speakers:
        click.echo()
        show_errors(speakers, given, "speaker")
    show_details(scored, given)


def rate_name(given: SimpleNamespace) -> str:
    return "wer" if given.unit in (None, "word") else "cer"


def error_facts(scored: "ErrorRate", given: SimpleNamespace) -> dict[str, Any]:
    return {
        rate_name(given): scored.rate,
        "interval": _known(scored.interval(seed=given.seed)),
        "errors": scored.errors,
        "words" if rate_name(given) == "wer" else "characters": scored.length,
    } | {kind: getattr(scored, kind) for kind in _KINDS}


def more_facts(
    scored: "ErrorRate", baseline: "ErrorRate | None", given: SimpleNamespace
) -> dict[str, Any]:
    """The comparison with any baseline, and the details that were asked for."""
    facts: dict[str, Any] = {}
    if baseline:
        facts |= vars(scored.compare(baseline, seed=given.seed))
        facts["difference_interval"] = _known(facts.pop("interval"))
    facts |= {"confusions": scored.confusions(given.confusions)} if given.confusions else {}
    return facts | ({"alignments": dict(scored.alignments())} if given.alignments else {})


def show_errors(systems: Mapping[str, "ErrorRate"], given: SimpleNamespace, kind: str = "") -> None:
    header = [kind, f"{rate_name(given).upper()} %", "95% interval", "errors", "of"]
    facts = {name: error_facts(each, given).values() for name, each in systems.items()}
    rows = ([name, f"{100 * x:.2f}", _percents(ends), *n] for name, (x, ends, *n) in facts.items())
    output.show_table([*header, *(kind[:3] for kind in _KINDS)], rows)


def show_comparison(
    scored: "ErrorRate", baseline: "ErrorRate", name: str, given: SimpleNamespace
) -> None:
    result = scored.compare(baseline, seed=given.seed)
    certainty = ", with no interval from so few utterances"
    if _known(result.interval):
        certainty = (
            f" (95% paired interval {_percents(result.interval)}), "
            f"better in {result.probability_better:.1%} of resamples"
        )
    click.echo(f"\nAgainst the {name}: {100 * result.difference:+.2f} points{certainty}")


def show_details(scored: "ErrorRate", given: SimpleNamespace) -> None:
    if given.confusions and (found := scored.confusions(given.confusions)):
        click.echo()
        rows = ((_word(said), _word(written), count) for said, written, count in found)
        output.show_table(["reference", "hypothesis", "count"], rows)
    for utterance, pairs in scored.alignments() if given.alignments else ():
        click.echo(f"\n{output.printable(utterance)}")
        marks = (
            "" if a == b else "I" if a is None else "D" if b is None else "S" for a, b in pairs
        )
        said, written = ([_word(pair[side]) for pair in pairs] for side in (0, 1))
        output.show_table(["ref", *said], [["hyp", *written], ["", *marks]])


def _word(word: str | None) -> str:
    return {None: "***", " ": "␣"}.get(word, word or "")


def _percents(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.2f} to {100 * interval[1]:.2f}" if interval else "none"


def _known(interval: tuple[float, float]) -> tuple[float, float] | None:
    return None if math.isnan(interval[0]) else interval
