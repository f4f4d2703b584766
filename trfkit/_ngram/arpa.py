"""ARPA files: read as the many programs that write them lay them out, and written sorted."""

import logging
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ModelFileError, at_line
from trfkit._io.text import Block, Source, is_stream, name_of, read_blocks
from trfkit._lm.tokenizers import open_segmenter
from trfkit._lm.vocabulary import BEGIN, END, UNKNOWN, Vocabulary
from trfkit._native.core import Lexicon
from trfkit._native.ngram import MAX_ORDER, format_arpa, parse_arpa
from trfkit._ngram.tables import BackoffTables, NgramListing

# ARPA has no field for these, and other readers pass over comments.
_CHARACTER_LEVEL = b"# trfkit: character-level model"
_TOKENIZED = b"# trfkit: a model of tokens, cut by "
_ROWS_AT_ONCE = 1 << 15
_HEADING = re.compile(rb"^[ \t]*(\\\S*)[ \t]*\n", re.MULTILINE)
_COUNT = re.compile(rb"\s*ngram\s+(\d{1,9})\s*=\s*(\d{1,18})\s*")
_MISSING_UNKNOWN = -100 * math.log(10)  # As in KenLM.
_FAULTS = {  # By trf_arpa_fault.
    1: "expected a log probability, {order} word(s) and perhaps a back-off weight",
    2: "the log probability must be a number of at most 0",
    3: "the back-off weight must be a finite number, after {order} word(s)",
    4: "this n-gram has a word that the unigrams do not list",
    5: "this word is listed twice",
}
_REMEDY = "correct the line, or export the model again"

logger = logging.getLogger(__name__)


def read_arpa(
    path: Source, encoding: str | None, tokenizer: Source | None
) -> tuple[Vocabulary, BackoffTables]:
    """Read an ARPA file, which is UTF-8 unless `encoding` says otherwise."""
    reader = _ArpaReader(name_of(path), tokenizer)
    for block in _blocks(path, encoding):
        for heading, piece in _pieces(block):
            if heading is None:
                reader.take_lines(piece)
            elif reader.take_heading(heading, piece.first_line):
                return reader.vocabulary, reader.tables
    raise reader.unfinished()


def _blocks(path: Source, encoding: str | None) -> Iterator[Block]:
    try:
        yield from read_blocks(path, encoding or "utf-8")
    except InputError as error:
        # In other commands, that option is about the text and not the model.
        where = ". `trfkit lm import` takes that option" if "`encoding=`" in str(error) else ""
        if is_stream(path):
            where += ". Only ARPA can come through a pipe: give any other model by its file's name"
        raise ModelFileError(f"{error}{where}") from None


def _pieces(block: Block) -> Iterator[tuple[bytes | None, Block]]:
    """The block's headings, and the runs of lines between them."""
    data, line = block
    start = 0
    for match in _HEADING.finditer(data) if b"\\" in data else ():
        yield None, Block(data[start : match.start()], line)
        line += data.count(b"\n", start, match.start())
        yield match[1], Block(match[0], line)
        start, line = match.end(), line + 1
    yield None, Block(data[start:], line)


class _Section(NamedTuple):
    contexts: np.ndarray  # Slots, or -1 where the order below does not list the context.
    unlisted: np.ndarray  # The words of those contexts.
    words: np.ndarray
    weights: np.ndarray
    lines: np.ndarray


class _ArpaReader:
    """Takes the file in order: a preamble, the counts after \\data\\, then each order's rows."""

    def __init__(self, name: str, tokenizer: Source | None) -> None:
        self._name, self._line, self._tokenizer = name, 1, tokenizer
        self._order = -1  # Of the section being read; 0 for the counts.
        self._characters = False
        self._intermediate = False  # IRSTLM's iARPA, which leaves the lower orders to be mixed in.
        self._declared: list[tuple[int, int]] = []  # Each order's count, and the line that says it.
        self._rows: list[_Section] = []
        self._lexicon = Lexicon()  # In the file's order at first, and then in the model's.
        self.tables = BackoffTables()

    def error(self, problem: str, remedy: str = _REMEDY, line: int | None = None) -> InputError:
        return ModelFileError(*at_line(self._name, line or self._line, f"{problem}; {remedy}").args)

    def unfinished(self) -> InputError:
        if self._order < 0:
            return ModelFileError(f"{self._name} is not an ARPA file: it has no line \\data\\")
        return self.error("the file stops before \\end\\, so it may be cut short", "copy it again")

    def take_lines(self, block: Block) -> None:
        if self._order < 0:
            self._take_preamble(block)
        elif self._order == 0:
            self._take_counts(block)
        else:
            self._take_rows(block)
        self._line = max(1, block.first_line + block.data.count(b"\n") - 1)

    def take_heading(self, heading: bytes, line: int) -> bool:
        """Whether this heading ends the model."""
        self._line = line
        if self._order < 0:
            self._order += heading == b"\\data\\"
            return False
        if not self._declared:
            raise self.error("no counts follow \\data\\", "add lines such as 'ngram 1=9000'")
        if self._order:
            self._finish_order()
        self._order += 1
        last = self._order > len(self._declared)
        expected = "\\end\\" if last else f"\\{self._order}-grams:"
        if heading != expected.encode():
            raise self.error(f"expected {expected}, given the counts after \\data\\")
        return last

    def _take_preamble(self, block: Block) -> None:
        self._characters |= _CHARACTER_LEVEL in block.data
        if _TOKENIZED + b"words\n" in block.data:
            self._tokenizer = self._tokenizer or "words"
        if _TOKENIZED in block.data and not self._tokenizer:
            remedy = "give it to `trfkit lm import` or `from_arpa`, with `tokenizer=`"
            raise self.error(
                "this model is of pieces, and ARPA cannot hold their tokeniser", remedy
            )
        variant = block.data.split(maxsplit=1)[:1] if block.first_line == 1 else []
        self._intermediate |= variant == [b"iARPA"]
        if variant == [b"qARPA"]:
            remedy = "give the ARPA file that `quantize-lm` read"
            raise self.error("this is IRSTLM's quantised format", remedy)

    def _take_counts(self, block: Block) -> None:
        for line, text in enumerate(block.data.split(b"\n"), block.first_line):
            if not text.strip():
                continue
            order, match = len(self._declared) + 1, _COUNT.fullmatch(text)
            if not match or int(match[1]) != order:
                raise self.error(f"expected 'ngram {order}=COUNT' or \\1-grams:", line=line)
            if order > MAX_ORDER:
                raise self.error(f"the order may be {MAX_ORDER} at most", "use a lower one", line)
            self._declared.append((int(match[2]), line))

    def _take_rows(self, block: Block) -> None:
        order = self._order
        words, weights, lines, fault = parse_arpa(*block, order, self._lexicon)
        if fault:
            raise self.error(_FAULTS[fault[0]].format(order=order), line=fault[1])
        slots = np.zeros(len(words), np.int32)
        if order > 1:
            slots = self.tables.native.locate(words, order - 1)
            if self._intermediate:
                lower = self.tables.backed_off(words)
                weights[:, 0] = np.logaddexp(weights[:, 0], lower).clip(max=0)
        unlisted = words[np.flatnonzero(slots < 0), :-1]
        self._rows.append(_Section(slots, unlisted, words[:, -1].copy(), weights, lines))

    def _finish_order(self) -> None:
        rows = _Section(*map(np.concatenate, zip(*self._rows, strict=True)))
        self._rows = []
        count, line = self._declared[self._order - 1]
        if len(rows.words) != count:
            problem = f"{count} {self._order}-grams are declared, but {len(rows.words)} are listed"
            raise self.error(problem, "correct the count, or export the model again", line)
        if self._order == len(self._declared):
            self._drop_backoffs(rows)
        if self._order == 1:
            self._add_unigrams(rows.weights)
            return
        if len(rows.unlisted):
            self._list_contexts(rows)
        try:
            self.tables.add(rows.contexts, rows.words, rows.weights)
        except InputError:
            keys = rows.contexts.astype(np.int64) << 32 | rows.words
            repeated = np.delete(rows.lines, np.unique(keys, return_index=True)[1])
            if not len(repeated):
                raise
            raise self.error("this n-gram is listed twice", line=repeated[0]) from None

    def _drop_backoffs(self, rows: _Section) -> None:
        """Zero the back-off weights of the longest n-grams, from which nothing backs off."""
        if len(weighted := np.flatnonzero(rows.weights[:, 1])):
            logger.warning(
                f"{self._name}, line {rows.lines[weighted[0]]}: back-off weights on the longest "
                f"n-grams are not used, and suggest that the {self._order + 1}-grams were cut off; "
                "export the whole model, or estimate one of this order"
            )
        rows.weights[:, 1] = 0

    def _list_contexts(self, rows: _Section) -> None:
        """Add the contexts that pruning took out, which moves every other to a new slot."""
        words = self.tables.ngrams(self._order - 1, rows.contexts)
        words[rows.contexts < 0] = rows.unlisted
        self.tables = self.tables.with_contexts(rows.unlisted)
        rows.contexts[:] = self.tables.native.locate(words, self._order - 1)

    def _add_unigrams(self, weights: np.ndarray) -> None:
        """Number the words as models do, with the sentence markers last."""
        listed = self._lexicon
        for marker in (BEGIN, END):
            if listed.find(marker) < 0:
                remedy = f"estimate the model with sentences wrapped in {BEGIN} and {END}"
                if listed.find(marker.upper()) >= 0:
                    remedy = f"write its {BEGIN.upper()} and {END.upper()} in lower case"
                raise self.error(f"the unigrams above lack {marker}", remedy)
        words = [word for word in listed if word not in (BEGIN, END)]
        unknown = next((word for word in (UNKNOWN, "<UNK>") if listed.find(word) >= 0), None)
        if unknown is None:
            logger.warning(f"{self._name} lacks {UNKNOWN}; unknown words get probability 1e-100")
            weights = np.vstack([weights, np.array([_MISSING_UNKNOWN, 0], np.float32)])
            listed.add(UNKNOWN)
            words.append(UNKNOWN)
        spelt = (UNKNOWN if word == unknown else word for word in words)
        self.vocabulary = Vocabulary(
            spelt, self._characters, open_segmenter(self._tokenizer or "spaces")
        )
        self._lexicon = Lexicon([*words, END, BEGIN])
        numbers = np.arange(len(self._lexicon), dtype=np.int32)
        in_order = weights[[listed.find(word) for word in self._lexicon]]
        self.tables.add(np.zeros_like(numbers), numbers, in_order)


def arpa_text(vocabulary: Vocabulary, tables: BackoffTables) -> Iterator[bytes]:
    lexicon = Lexicon([*vocabulary.words, END, BEGIN])
    # KenLM refuses a model of order 1, but takes one with no bigrams.
    counts = tables.counts if tables.order > 1 else [*tables.counts, 0]
    if vocabulary.characters:
        yield _CHARACTER_LEVEL + b"\n"
    if vocabulary.segmenter:
        yield b"%b%b\n" % (_TOKENIZED, vocabulary.segmenter.kind.encode())
    yield b"\\data\\\n"
    yield from (b"ngram %d=%d\n" % pair for pair in enumerate(counts, 1))
    listings: list[NgramListing] = []
    for listing in tables.listings():
        listings.append(listing)
        yield b"\n\\%d-grams:\n" % len(listings)
        yield from _lines(lexicon, listings)
    if tables.order == 1:
        yield b"\n\\2-grams:\n"
    yield b"\n\\end\\\n"


def _lines(lexicon: Lexicon, listings: list[NgramListing]) -> Iterator[bytes]:
    """The section for the last of the listings."""
    count = len(listings[-1].words)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
        weights, words = listings[-1].weights[rows], np.empty((len(rows), len(listings)), np.int32)
        for column, listing in reversed(list(enumerate(listings))):
            words[:, column], rows = listing.words[rows], listing.contexts[rows]
        yield format_arpa(lexicon, words, weights)
