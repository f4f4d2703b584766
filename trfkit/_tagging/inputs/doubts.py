"""Signs, in a column file's first lines, that its columns are not what they are taken for."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from trfkit._core.errors import at_line
from trfkit._io.columns import TokenTable
from trfkit._io.layout import lines_of
from trfkit._io.text import Block, split_tokens
from trfkit._metrics.spans import Scheme
from trfkit._tagging.inputs.plans import Plan

ONE_A_LINE = "put each token on a line of its own, and an empty line after each sequence"

_SENTENCE = re.compile(rb"(?m)^ *(?!# |-DOCSTART-)\S+ +\S+ +\S")
_FULL_STOP = "。".encode()  # Of scripts that have no spaces to show a sentence by.
_UNSPACED_SENTENCE = re.compile(rb"%b(?<=\S{12})" % _FULL_STOP)
_JOINED_PAIRS = re.compile(r" *(\S+/[^\s/]+ +)+\S+/[^\s/]+ *")  # As in "Ida/B-PER sang/O".
_NUMBERED = re.compile(r"[A-Za-z_#(]*[0-9]{1,18}(?:[-_.:][0-9]{1,18})*[.):]?")  # 7, 7., 2-7, s7
_JSON = re.compile(rb'\s*[\[{][\s\[{]*"[^"\n]+" *[:,\]]')
_MOST = 0.9  # Digits in no order rise or stay more than half of the time.
_SENTENCE_WORDS = 3  # Two may be a word and its label.

_log = logging.getLogger("trfkit")


def refuse_json(source: str, head: Block) -> None:
    if _JSON.match(head.data):
        problem = (
            "this is JSON, where columns are due; give a model documents with a text and its "
            "spans, or write a token on each line and an empty line after each sequence"
        )
        raise at_line(source, 1, problem)


def name_joined_pairs(source: str, head: Block) -> None:
    lines = [(number, text) for number, text in lines_of(head) if text.strip()]
    joined = [number for number, text in lines if _JOINED_PAIRS.fullmatch(text)]
    if len(joined) > len(lines) / 2:
        _log.warning(
            f"{source}, line {joined[0]}: this looks like a sentence of word/label pairs; "
            f"{ONE_A_LINE}, and give --separator / (separator= in Python)"
        )


def sentence_line(head: Block) -> int | None:
    """The first line that is a sentence, if most are."""
    lines = [(number, text) for number, text in lines_of(head) if text and text[:2] != "# "]
    sizes = {number: len(split_tokens(text)) for number, text in lines if "\t" not in text}
    longer = [number for number, size in sizes.items() if size >= _SENTENCE_WORDS]
    return longer[0] if len(longer) > len(lines) / 2 else None


def watching_for_sentences(blocks: Iterable[Block], source: str) -> Iterator[Block]:
    """The blocks of a file of single tokens, which may hold spaces. The first sentence is named."""
    blocks = iter(blocks)
    for block in blocks:
        match = b" " in block.data and _SENTENCE.search(block.data)
        if not match and _FULL_STOP[:1] in block.data:  # One byte is found faster than three.
            match = _UNSPACED_SENTENCE.search(block.data)
        if match:
            line = block.first_line + block.data.count(b"\n", 0, match.start())
            _log.warning(
                f"{source}, line {line}: a whole line is tagged as one token; {ONE_A_LINE}"
            )
        yield block
        if match:
            break
    yield from blocks


def check_training_columns(plan: Plan, table: TokenTable) -> None:
    assert plan.label is not None
    words, labels = table.column(plan.inputs[0]), table.column(plan.label)
    if len(words) < 2:
        return
    place, first = f"{plan.source}, line {table.lines[0]}", plan.inputs[0]
    _name_left_out(plan, table)
    if _mark_spans(words) and not _mark_spans(labels):
        is_swapped = True
    else:  # There are far more words than labels, in all but the smallest files.
        is_swapped = len({*labels}) > max(2 * len({*words}), 0.15 * len(words), 10)
    if _rises(words) and (words[0].isdigit() or not is_swapped):
        _log.warning(
            f"{place}: the words in column {first} count {', '.join(words[:3]):.30}; name the "
            f"words' column with --word {first + 1}, and a sentence's number with --id "
            "(word= and id= in Python)"
        )
    elif (
        sum(w.count(" ") == x.count(" ") > 0 for w, x in zip(words, labels, strict=True))
        > len(words) / 2
    ):
        _log.warning(f"{place}: a whole sentence is taken for one token; {ONE_A_LINE}")
    elif all(len(label) > 2 and label[0] == label[-1] == "'" for label in labels):
        _log.warning(
            f"{place}: single quotes are kept as part of a cell, as in the label {labels[0]:.30}; "
            "save the file with double quotes, or with none"
        )
    elif is_swapped:
        _log.warning(
            f"{place}: column {first} is taken for the words, but looks like labels; if it holds "
            f"them, give --label {first} (label={first} in Python)"
            + ", or --format crfsuite if attributes follow"
            * (len(plan.inputs) > 1)
        )


def has_no_label(plan: Plan, table: TokenTable, known: Collection[str]) -> bool:
    """Whether the column that tagging would pass over as labels seems to hold words."""
    if plan.label is None or not known:
        return False
    cells = table.column(plan.label)
    is_filler = len({*cells}) == 1 and (len(cells) > 1 or cells[0] in ("_", "?", plan.missing))
    return bool(cells) and not is_filler and {*"|".join(cells).split("|"), *cells}.isdisjoint(known)


def _name_left_out(plan: Plan, table: TokenTable) -> None:
    """Columns before the one that a header calls the word, unless they are numbers or ids."""
    assert plan.layout is not None
    if "word" not in plan.layout.options.columns:
        for column in sorted({*range(plan.inputs[0])} - {plan.label, *plan.layout.unused}):
            if not all(re.search(r"\d", cell) for cell in table.column(column)):
                _log.warning(
                    f"{plan.source}: column {column} stands before the word, and is left out; move "
                    "it after the word to use it, or give --word to say that this is meant"
                )


def _mark_spans(cells: list[str]) -> bool:
    scheme = Scheme.of(list(dict.fromkeys(cells)))
    return scheme.describes_spans and any(scheme.type_names)


def _rises(words: list[str]) -> bool:
    """Whether they are numbers that mostly rise, as those of tokens or sentences do."""
    if not all(map(_NUMBERED.fullmatch, words)):
        return False
    numbers = [[*map(int, re.findall("[0-9]+", word))] for word in words]
    rising = sum(a <= b or b == numbers[0] for a, b in pairwise(numbers))
    return any(a < b for a, b in pairwise(numbers)) and rising >= _MOST * (len(words) - 1)
