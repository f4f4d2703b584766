"""`trfkit lm score`, on sentences or on documents."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import mirror, options, output
from trfkit._core.errors import ParameterError

if TYPE_CHECKING:
    from trfkit._io.text import Block

_BLOCK_BYTES = 640 << 10  # About the most words that go through a compact table at once.
_WORDS_TO_JUDGE = 1000
_JSON_SUFFIXES = {".jsonl", ".ndjson"}

logger = logging.getLogger(__name__)


@click.command()
@click.argument("model")
@click.argument("text", default="-")
@click.option("--unnormalized", is_flag=True, help="For a TRF, print the weight λ·f(x) alone.")
@click.option("--per-word", is_flag=True, help="Add each word and its contribution, after tabs.")
@click.option("--field", metavar="KEY", help="In JSON lines, the key of the text [default: text].")
@click.option(
    "--max-perplexity", type=float, metavar="X", help="In JSON lines, drop documents above this."
)
@mirror.option
@options.threads
@options.scheduler
@options.encoding
@options.quiet
@options.as_json
def score(
    model: str,
    text: str,
    unnormalized: bool,
    per_word: bool,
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
    from pathlib import Path

    from trfkit._io.text import name_of, read_blocks
    from trfkit._lm.documents import starts_with_document

    if per_word and unnormalized:
        raise ParameterError("--per-word splits the log probability; leave out --unnormalized")
    if max_perplexity is not None and not 0 < max_perplexity < math.inf:
        raise ParameterError(f"--max-perplexity takes a number above 0, not {max_perplexity}")
    options.check_one_stdin(model, text)
    targets, loaded = mirror.plan(text, folder, model), open_model(model, threads)
    if not quiet and (note := loaded._evaluation_facts().get("note")):
        click.echo(f"Warning: {note}", err=True)

    def answer(model: Any, text: str, counts: Counter[str]) -> Iterator[bytes]:
        blocks = read_blocks(text, encoding, _BLOCK_BYTES)
        first = list(islice(blocks, 1))
        blocks = chain(first, blocks)
        if (field, max_perplexity) == (None, None) and not (
            any(starts_with_document(block, "text") for block in first)
            or (_JSON_SUFFIXES & set(Path(text.lower()).suffixes) and _starts_with_brace(first))
        ):
            return _score_sentences(model, blocks, name_of(text), unnormalized, per_word, as_json)
        if unnormalized or per_word:
            raise ParameterError("--unnormalized and --per-word are for plain text, not JSON lines")
        key = "text" if field is None else field
        return _score_documents(model, blocks, name_of(text), key, max_perplexity, counts)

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


def _starts_with_brace(first: list["Block"]) -> bool:
    return any(block.data.lstrip().startswith(b"{") for block in first)


def _score_sentences(
    model: Any,
    blocks: Iterator["Block"],
    name: str,
    unnormalized: bool,
    per_word: bool,
    as_json: bool,
) -> Iterator[bytes]:
    from trfkit._lm.plausibility import with_layout_check

    def render(lines: bytes) -> tuple[str, int, int]:
        corpus = model._vocabulary.encode_block(lines)
        scores = model._scorer(unnormalized)(corpus).tolist()
        words = model._contributions(corpus) if per_word else None
        printed = _json_items(scores, words) if as_json else _lines(scores, words)
        return printed, model._unknown_in(corpus), len(corpus.words)

    lines = with_layout_check((block.data for block in blocks), name)
    printed = _with_unknown_check(model._map_blocks(render, lines, len), name)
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

    def results() -> Iterator[tuple[bytes, int, int]]:
        for scored in model._map_blocks(scorer, blocks, lambda block: len(block.data)):
            if scored.replaced:
                logger.warning(f"{name} has keys among {', '.join(FIGURES)}; they are replaced")
            yield scored.lines, scored.unknown, scored.words
            if scored.error:
                raise scored.error
            counts.update(documents=scored.documents, kept=scored.kept)

    return _with_unknown_check(results(), name)


def _with_unknown_check(blocks: Iterator[tuple[Any, int, int]], name: str) -> Iterator[Any]:
    """Each block's output. A pipe may never end, so a warning comes once there is evidence."""
    from trfkit._lm.plausibility import check_unknown

    unknown, words, warned = 0, 0, False
    for printed, more_unknown, more_words in blocks:
        unknown, words = unknown + more_unknown, words + more_words
        if words >= _WORDS_TO_JUDGE and not warned:
            warned = check_unknown(unknown, words, name)
        yield printed
    if not warned:
        check_unknown(unknown, words, name)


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
