"""Files with a token on each line, split in C: columns, CoNLL-U and CRFsuite's text format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import at_line
from trfkit._io.features import Rows
from trfkit._io.text import Block, Source, count_lines, name_of
from trfkit._native import columns as native
from trfkit._native.core import Lexicon

CONLLU_FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
MAX_SEQUENCE_BYTES = 256 << 20
DOCUMENT_MARK = re.compile(rb'(?m)^(?:"?-DOCSTART-|# newdoc\b)')

_MAX_DOCUMENT_BYTES = 4 << 20  # A longer one is taken in parts.


class TokenTable(NamedTuple):
    """Whole sequences of tokens, as places in a text."""

    text: bytes
    fields: np.ndarray  # uint32 [tokens, columns, 2]: where each field starts and ends
    starts: np.ndarray  # int64 [sequences + 1]
    lines: np.ndarray  # int64 [tokens]: line numbers

    @classmethod
    def of(cls, fields: Sequence[str], columns: int, starts: Sequence[int]) -> "TokenTable":
        """From every token's fields, one after another."""
        encoded = list(map(str.encode, fields))
        ends = np.fromiter(map(len, encoded), np.uint32, len(encoded)).cumsum(dtype=np.uint32)
        spans = np.zeros((len(encoded), 2), np.uint32)
        spans[:, 1], spans[1:, 0] = ends, ends[:-1]
        tokens = spans.reshape(-1, columns, 2)
        return cls(b"".join(encoded), tokens, np.array(starts, np.int64), np.arange(len(tokens)))

    def numbers(self, column: int, lexicon: Lexicon) -> np.ndarray:
        """A column as numbers in the lexicon, which grows."""
        return native.number(self.text, self.fields, column, lexicon)

    def column(self, column: int) -> list[str]:
        lexicon = Lexicon()
        numbers = self.numbers(column, lexicon)
        return np.array(list(lexicon), object)[numbers].tolist()

    def document_starts(self, block: Block) -> np.ndarray:
        """The sequences that begin a document, in the block that this was parsed from."""
        places = [mark.start() for mark in DOCUMENT_MARK.finditer(block.data)]
        feeds = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
        marks = block.first_line + np.searchsorted(feeds, places)
        firsts = np.union1d(0, np.searchsorted(self.lines[self.starts[:-1]], marks))
        return firsts[firsts < len(self.starts) - 1].astype(np.int64)

    def select(self, columns: Sequence[int]) -> "TokenTable":
        if list(columns) == list(range(self.fields.shape[1])):
            return self
        return self._replace(fields=self.fields.take(columns, axis=1))

    def labelled(self, labels: Lexicon, numbers: np.ndarray, column: int | None = None) -> bytes:
        """The text with each token's label in a column's place, or else after a tab."""
        replace = column is not None
        return native.write(self.text, self.fields, column or 0, labels, numbers, replace)


class Dialect(NamedTuple):
    """How a file's lines split, and into how many columns."""

    name: str
    columns: int

    def parse(self, block: Block, source: Source) -> TokenTable:
        try:
            fields, starts, lines = native.parse(block.data, *self)
        except native.BadLine as error:
            line, found = error.args
            rule = "CoNLL-U has" if self.name == "conllu" else "other lines have"
            between = "white space" if self.name == "spaces" else "tabs"
            problem = (
                f"{found} column{'s' * (found != 1)}, where {rule} {self.columns}; "
                f"give every token the same columns, separated by {between}"
            )
            raise at_line(name_of(source), block.first_line + line, problem) from None
        return TokenTable(block.data, fields, starts, lines + block.first_line)


def conllu_fields(head: bytes) -> tuple[str, ...]:
    """The usual ten, or those that a CoNLL-U Plus file lists on its first line."""
    declared = re.match(rb"\s*# *global\.columns *=(.*)", head)
    return (tuple(declared[1].decode().upper().split()) if declared else ()) or CONLLU_FIELDS


def parse_conllu(block: Block, source: Source, fields: Sequence[str] = CONLLU_FIELDS) -> TokenTable:
    masked = block.data
    if fields[0] != "ID":  # The parser tells words from other lines by an ID's first mark.
        masked = re.sub(rb"(?m)^(?:[0-9]|#(?=.*\t))", b"x", masked)
        if "ID" in fields:
            no_word = rb"(?m)^(?=(?:[^\t\n]*\t){%d}\d+[-.]\d)." % fields.index("ID")
            masked = re.sub(no_word, b"#", masked)
    table = Dialect("conllu", len(fields)).parse(Block(masked, block.first_line), source)
    return table._replace(text=block.data)


def whole_sequences(
    blocks: Iterable[Block], source: Source, separator: str = ""
) -> Iterator[Block]:
    """The text in blocks that end where a sequence does: at a row that has only separators."""
    marks = re.escape(separator.encode()) if separator.isascii() else b""
    through_last = re.compile(rb"(?s:.*\n)?[ \t\v\f%b]*\n" % marks)
    held: list[bytes] = []
    line, size = 1, 0
    for data, first_line in blocks:
        if match := through_last.match(data):
            rest = data[match.end() :]
            yield Block(b"".join([*held, data[: match.end()]]), line)
            held, size = [rest], len(rest)
            line = first_line + count_lines(data) - rest.count(b"\n")
            continue
        held.append(data)
        if (size := size + len(data)) > MAX_SEQUENCE_BYTES:
            problem = f"a sequence may hold {MAX_SEQUENCE_BYTES >> 20} MiB at most"
            raise at_line(name_of(source), line, f"{problem}; put an empty line after each")
    if size:
        yield Block(b"".join(held), line)


def whole_documents(sequences: Iterable[Block]) -> Iterator[Block]:
    """Blocks of whole sequences, joined and cut again so that they end where a document does."""
    held, line = b"", 1
    for block in sequences:
        marks = [len(held) + mark.start() for mark in DOCUMENT_MARK.finditer(block.data)]
        held += block.data
        if end := marks[-1] if marks else len(held) * (len(held) > _MAX_DOCUMENT_BYTES):
            yield Block(held[:end], line)
            held, line = held[end:], line + count_lines(held[:end])
    if held:
        yield Block(held, line)


def parse_crfsuite(
    block: Block, source: Source, attributes: Lexicon, *, grow: bool
) -> tuple[TokenTable, Rows, np.ndarray]:
    """A table whose one column is the label, the attributes, and each sequence's weight."""
    try:
        (fields, starts, lines), rows, weights = native.parse_crfsuite(block.data, attributes, grow)
    except native.BadLine as error:
        line, field = error.args
        problem = (
            f"field {field + 1} has no finite number after its colon; "
            r"write a colon that is part of a name as \:"
        )
        raise at_line(name_of(source), block.first_line + line, problem) from None
    return TokenTable(block.data, fields, starts, lines + block.first_line), Rows(*rows), weights
