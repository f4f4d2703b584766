"""`trfkit lm score`, on sentences or on documents."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import lm_options, mirror, options, output
from trfkit._core.errors import ParameterError

if TYPE_CHECKING:
    from trfkit._io.text import Block


logger = logging.getLogger(__name__)


@click.command()
@click.argument("model")
@click.argument("text", default="-")
@click.option("--unnormalized", is_flag=True, help="For a TRF, print the weight λ·f(x) alone.")
@click.option("--per-word", is_flag=True, help="Add each word and its contribution, after tabs.")
@click.option(
    "--max-perplexity", type=float, metavar="X", help="In JSON lines, drop documents above this."
)
@mirror.option
@options.threads
@options.scheduler
@lm_options.reading
@options.quiet
@options.as_json
def score(
    model: str,
    text: str,
    unnormalized: bool,
    per_word: bool,
    format: str | None,
    field: str | None,
    max_perplexity: float | None,
    folder: str | None,
    threads: int | None,
    encoding: str,
    quiet: bool,
    as_json: bool,
) -> None:
    """Print each line's natural-log probability.

    Given JSON lines, print each object with log_probability, perplexity, tokens and oov added.
    TEXT may be a folder, with -o.
    """
    from trfkit._lm.text import TextSource

    if per_word and unnormalized:
        raise ParameterError("--per-word splits the log probability; leave out --unnormalized")
    if max_perplexity is not None and not 0 < max_perplexity < math.inf:
        raise ParameterError(f"--max-perplexity takes a number above 0, not {max_perplexity}")
    options.check_one_stdin(model, text)
    targets, loaded = mirror.plan(text, folder, model), open_model(model, threads)
    if not quiet and (note := loaded._evaluation_facts().get("note")):
        click.echo(f"Warning: {note}", err=True)

    def answer(model: Any, text: str, counts: Counter[str]) -> Iterator[bytes]:
        file, found = TextSource([], encoding, format, field).open(text)
        blocks = file.blocks
        if (field, max_perplexity, found) == (None, None, "text"):
            return _score_sentences(model, blocks, unnormalized, per_word, as_json)
        if unnormalized or per_word:
            raise ParameterError("--unnormalized and --per-word are for plain text, not JSON lines")
        key = "text" if field is None else field
        return _score_documents(model, blocks, file.name, key, max_perplexity, counts)

    if targets:
        counts = mirror.write(answer, loaded, targets, quiet)
    else:
        for piece in answer(loaded, text, counts := Counter()):
            output.write(piece)
    if max_perplexity is not None and not quiet:
        click.echo(f"Kept {counts['kept']:,} of {counts['documents']:,} documents", err=True)


def open_model(path: str, threads: int | None) -> Any:
    from trfkit._load import load

    return load(path, expect="language model").set_params(threads=threads)


def _score_sentences(
    model: Any,
    blocks: Iterator["Block"],
    unnormalized: bool,
    per_word: bool,
    as_json: bool,
) -> Iterator[bytes]:
    def render(lines: bytes) -> str:
        corpus = model._vocabulary.encode_block(lines)
        scores = model._scorer(unnormalized)(corpus).tolist()
        words = model._contributions(corpus) if per_word else None
        return _json_items(scores, words) if as_json else _lines(scores, words)

    printed = model._map_blocks(render, (block.data for block in blocks), len)
    return map(str.encode, _json_object(printed) if as_json else printed)


def _score_documents(
    model: Any,
    blocks: Iterator["Block"],
    name: str,
    field: str,
    limit: float | None,
    counts: Counter[str],
) -> Iterator[bytes]:
    from trfkit._lm.documents import FIGURES, DocumentScorer

    scorer = DocumentScorer(model._vocabulary, model._sentence_scores, name, field, limit)

    def results() -> Iterator[bytes]:
        for scored in model._map_blocks(scorer, blocks, lambda block: len(block.data)):
            if scored.replaced:
                logger.warning(f"{name} has keys among {', '.join(FIGURES)}; they are replaced")
            yield scored.lines
            if scored.error:
                raise scored.error
            counts.update(documents=scored.documents, kept=scored.kept)

    return results()


def _lines(scores: list[float], words: list[list[tuple[str, float]]] | None) -> str:
    if words is None:
        return ("%.6f\n" * len(scores)) % tuple(scores)  # One call is thrice as fast as a loop.
    return "".join(
        "\t".join([f"{total:.6f}", *(f"{word} {part:.6f}" for word, part in parts)]) + "\n"
        for total, parts in zip(scores, words, strict=True)
    )


def _json_items(scores: list[float], words: list[list[tuple[str, float]]] | None) -> str:
    items: list[Any] = scores
    if words is not None:
        items = [{"score": s, "words": parts} for s, parts in zip(scores, words, strict=True)]
    return json.dumps(items, ensure_ascii=False)[1:-1]


def _json_object(blocks: Iterator[str]) -> Iterator[str]:
    """One object, written as the scores come so that memory stays flat."""
    yield '{"scores": [' + next(blocks, "")
    yield from (f", {block}" for block in blocks)
    yield "]}\n"
