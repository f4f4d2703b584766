"""`trfkit wer`."""

from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import asr_options, options, output

if TYPE_CHECKING:
    from trfkit.asr import ErrorRate


@click.command()
@click.argument("ref")
@click.argument("hyp", default="-")
@click.option("--baseline", metavar="HYP", help="Another system, to compare by paired bootstrap.")
@click.option("--alignments", is_flag=True, help="Show each utterance beside its reference.")
@click.option(
    "--confusions", type=click.IntRange(0), default=0, metavar="N", help="Show N commonest errors."
)
@asr_options.unit
@click.option("--fold-case", is_flag=True, help="Ignore case.")
@asr_options.ref_format
@click.option("--hyp-format", type=asr_options.TRANSCRIPT_FORMATS, help="Likewise for hypotheses.")
@options.seed
@options.encoding
@options.as_json
def wer(ref: str, hyp: str, baseline: str | None, seed: int, as_json: bool, **given: Any) -> None:
    """Count the errors of transcripts against references."""
    from trfkit.asr import ErrorRate, read_transcripts
    from trfkit.asr._error_rates import check_references, warn_of_case

    unit, fold_case, encoding = given["unit"] or "word", given["fold_case"], given["encoding"]
    references = read_transcripts(ref, format=given["ref_format"], encoding=encoding)

    def score(path: str) -> ErrorRate:
        hypotheses = read_transcripts(path, format=given["hyp_format"], encoding=encoding)
        with asr_options.naming(ref, path):
            check_references(references, hypotheses)
        if not fold_case:
            warn_of_case(references, hypotheses)
        return ErrorRate(references, hypotheses, unit=unit, fold_case=fold_case)

    scored, other = score(hyp), score(baseline) if baseline else None
    confusions = scored.confusions(given["confusions"]) if given["confusions"] else []
    if as_json:
        facts = asr_options.error_facts(scored, unit, seed)
        if other:
            facts["baseline"] = asr_options.error_facts(other, unit, seed)
            facts |= asr_options.comparison_facts(scored, other, seed)
        if given["confusions"]:
            facts["confusions"] = confusions
        if given["alignments"]:
            facts["alignments"] = dict(scored.alignments())
        output.show(facts, as_json)
        return
    if given["alignments"]:
        _show_alignments(scored)
    systems = {"baseline": other} if other else {}
    asr_options.show_errors({**systems, "hypotheses": scored}, unit, seed)
    if other:
        asr_options.show_comparison(scored, other, "baseline", seed)
    if confusions:
        click.echo()
        rows = ((_word(said), _word(written), count) for said, written, count in confusions)
        output.show_table(["reference", "hypothesis", "count"], rows)


def _show_alignments(scored: "ErrorRate") -> None:
    for utterance, pairs in scored.alignments():
        click.echo(output.printable(utterance))
        marks = (
            "" if said == written else "I" if said is None else "D" if written is None else "S"
            for said, written in pairs
        )
        output.show_table(
            ["ref", *(_word(said) for said, _ in pairs)],
            [["hyp", *(_word(written) for _, written in pairs)], ["", *marks]],
        )
        click.echo()


def _word(word: str | None) -> str:
    return {None: "***", " ": "␣"}.get(word, word or "")
