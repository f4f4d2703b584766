"""`trfkit wer`."""

from typing import Any

import click

from trfkit._cli import asr_options, options, output


@click.command()
@click.argument("ref")
@click.argument("hyp", default="-")
@click.option("--baseline", metavar="HYP", help="Another system, to compare by paired bootstrap.")
@asr_options.alignments
@asr_options.confusions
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
    details = given["alignments"], given["confusions"]
    if as_json:
        facts = asr_options.error_facts(scored, unit, seed)
        if other:
            facts["baseline"] = asr_options.error_facts(other, unit, seed)
            facts |= asr_options.comparison_facts(scored, other, seed)
        output.show(facts | asr_options.detail_facts(scored, *details), as_json)
        return
    systems = {"baseline": other} if other else {}
    asr_options.show_errors({**systems, "hypotheses": scored}, unit, seed)
    if other:
        asr_options.show_comparison(scored, other, "baseline", seed)
    asr_options.show_details(scored, *details)
