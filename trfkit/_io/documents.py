"""Documents, as JSON lines or Parquet: read in blocks, and written back with more fields."""

import io
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.records import Record, RecordBlock, clash, record_blocks
from trfkit._io.text import TextFile, as_damage, is_stream, lines_of

Item = TypeVar("Item")
Columns = Mapping[str, np.ndarray]  # A value for each document. NaN stands for none.
# Documents as they will be written: an array of lines, or an Arrow table.
Written = Any

FORMATS = "jsonl", "parquet"
_BLOCK_BYTES, _MAX_BLOCK_ROWS = 1 << 19, 2048  # Of Parquet.
_ROW_GROUP_BYTES = 8 << 20
_JSON = json.JSONEncoder(ensure_ascii=False)

logger = logging.getLogger(__name__)


class _Row(Record):
    """A row of Parquet. Its `line` is its number, from 1."""

    __slots__ = ()

    @property
    def place(self) -> str:
        return f"{self.source}, row {self.line}"


class ParquetBlock(NamedTuple):
    table: Any
    columns: list[str]  # Those that become Python's values.
    source: str
    first_row: int

    @property
    def size(self) -> int:
        return self.table.get_total_buffer_size()

    def parse(self, skip: object = None) -> Iterator[Record]:
        with as_damage(self.source):
            rows = self.table.select(self.columns).to_pylist()
        return (_Row(row, "", self.source, n) for n, row in enumerate(rows, self.first_row))


class _LineBlock(RecordBlock):
    """Plain lines, each of which is a document with only a text."""

    __slots__ = ()

    def parse(self, skip: object = None) -> Iterator[Record]:
        lines = lines_of(self.block)
        return (Record({"text": line}, line, self.source, n) for n, line in lines if line.strip())


class Parsed(NamedTuple):
    """A block's good documents, what was read from each, and the faults of the others."""

    block: RecordBlock | ParquetBlock
    records: list[Record]
    items: list[Any]
    faults: list[InputError]

    def written(self, added: Columns) -> Written:
        """The good documents as they came, with these fields after their own."""
        if isinstance(self.block, RecordBlock):
            return np.fromiter(self._lines(added), object, len(self.records))
        places = np.array([row.line for row in self.records], np.int64) - self.block.first_row
        table = taken(self.block.table, places) if self.faults else self.block.table
        for name, column in added.items():
            if name in table.column_names:
                raise InputError(f"{self.block.source}: {clash(name)}")
            table = table.append_column(name, _arrow().array(column, from_pandas=True))
        return table

    def _lines(self, added: Columns) -> Iterator[bytes]:
        """The lines that `Record.with_keys` would write, made faster a column at a time."""
        members = [
            [f", {name}: {value}" for value in _as_json(column)]
            for name, column in zip(map(_JSON.encode, added), added.values(), strict=True)
        ]
        for record, *own in zip(self.records, *members, strict=False):
            if not added.keys().isdisjoint(record.value):
                raise record.fault(clash(min(added.keys() & record.value)))
            line = re.sub(r"\n\s*", " ", record.text) if "\n" in record.text else record.text
            yield f"{line[:-1]}{''.join(own)}{line[-1]}\n".encode(errors="backslashreplace")


class Faults:
    """The bad documents of one file: the first is an error, unless they are to be skipped."""

    def __init__(self, skip_bad: bool) -> None:
        self.count, self._first, self._skip_bad = 0, "", skip_bad

    def add(self, faults: Sequence[InputError]) -> None:
        if faults and not self._skip_bad:
            raise InputError(f"{faults[0]}; or leave out such documents with `skip_bad=True`")
        self._first = self._first or "".join(map(str, faults[:1]))
        self.count += len(faults)

    def report(self) -> None:
        if self.count:
            documents = "bad document" + "s" * (self.count > 1)
            logger.warning(f"skipped {self.count:,} {documents}; the first is {self._first}")


class DocumentReader(Generic[Item]):
    """`read` takes what a job needs from a record's `fields`, or raises its `fault`.

    Open the file with the same `skip_bad`, and give it with its format, one of `FORMATS` or "text".
    """

    def __init__(
        self, read: Callable[[Record], Item], fields: Sequence[str], skip_bad: bool = False
    ) -> None:
        self.read, self.fields, self.skip_bad = read, fields, skip_bad

    def items(self, file: TextFile, format: str) -> Iterator[list[Item]]:
        """What is read from each document, a block at a time."""
        faults = Faults(self.skip_bad)
        for parsed in map(self.parse, self.blocks(file, format, all_fields=False)):
            faults.add(parsed.faults)
            if parsed.items:
                yield parsed.items
        faults.report()

    def blocks(
        self, file: TextFile, format: str, *, all_fields: bool = True
    ) -> Iterator[RecordBlock | ParquetBlock]:
        """The file in unparsed blocks, so that a thread or a worker can parse them."""
        if format == "parquet":
            return _parquet_blocks(file, self.fields, all_fields)
        if format == "text":
            return (_LineBlock(block, file.name, True) for block in file.blocks)
        return record_blocks(file.blocks, file.name)

    def parse(self, block: RecordBlock | ParquetBlock) -> Parsed:
        """Read a block's documents. Unless bad ones are skipped, this stops at the first."""
        parsed = Parsed(block, [], [], [])
        for record in block.parse(parsed.faults.append):
            if parsed.faults and not self.skip_bad:
                break
            try:
                parsed.items.append(self.read(record))
                parsed.records.append(record)
            except InputError as fault:
                parsed.faults.append(fault)
        return parsed


def text_of(field: str, document: Record) -> str:
    if isinstance(text := document.get(field), str):
        return text
    if not isinstance(document.value, dict):
        raise document.fault("this is not a JSON object; give one on each line")
    keys = [key for key, value in document.value.items() if isinstance(value, str)]
    raise document.fault(
        f"this document has no string under {field!r}; name its text with `field=` (it has "
        f"strings under {keys!r:.200})"
    )


def _as_json(column: np.ndarray) -> list[str]:
    if column.dtype.kind in "iuf" and column.ndim == 1:
        return json.dumps(column.tolist())[1:-1].replace("NaN", "null").split(", ")
    return list(map(_JSON.encode, column.tolist()))


def taken(part: Written, places: np.ndarray) -> Written:
    """The documents at these places."""
    try:
        return part.take(places)
    except NotImplementedError:  # Arrow can slice its columns of views, but not take from them.
        rows = [part.slice(0, 0), *(part.slice(place, 1) for place in places.tolist())]
        return _arrow().concat_tables(rows).combine_chunks()


def joined(parts: Sequence[Written]) -> Written:
    """Documents of one format as one part."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if any(part.schema != parts[0].schema for part in parts):
        raise InputError("the Parquet files differ in their columns; give those that are alike")
    return _arrow().concat_tables(parts)


def file_bytes(parts: Iterable[Written], format: str) -> Iterator[bytes]:
    """A file of these documents, in pieces."""
    if format != "parquet":
        yield from (b"".join(lines) for lines in parts if len(lines))
        return
    arrow, parts, sink, waiting = _arrow(), iter(parts), _Sink(), []
    first = next(parts)
    with arrow.parquet.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        for table in itertools.chain([first], parts):
            if len(table):
                waiting.append(table)
            if sum(each.get_total_buffer_size() for each in waiting) >= _ROW_GROUP_BYTES:
                writer.write_table(arrow.concat_tables(waiting))
                waiting.clear()
                yield sink.drain()
        if waiting:
            writer.write_table(arrow.concat_tables(waiting))
    yield sink.drain()


class _Sink(io.BytesIO):
    """A file that gives up what has been written. Arrow counts the bytes for itself."""

    def drain(self) -> bytes:
        data = self.getvalue()
        self.truncate(self.seek(0))
        return data


def _parquet_blocks(
    file: TextFile, fields: Sequence[str], all_fields: bool
) -> Iterator[ParquetBlock]:
    """The file's rows in blocks. There is at least one, so that the columns are known."""
    if is_stream(file.source):
        raise InputError(f"Parquet cannot be read from a pipe, as {file.name} is; give its file")
    arrow = _arrow()
    # Without these options, Arrow would hold a whole row group, which may be the whole file.
    streaming = {"pre_buffer": False, "buffer_size": _BLOCK_BYTES}
    with open(file.source, "rb") as opened, as_damage(file.source):
        parquet = arrow.parquet.ParquetFile(opened, **streaming)
        names, meta = parquet.schema_arrow.names, parquet.metadata
        wanted = dict.fromkeys(field if field in names else field.split(".")[0] for field in fields)
        # If a field is missing, the message will list the others.
        columns = list(wanted) if wanted.keys() <= set(names) else names
        size = sum(meta.row_group(k).total_byte_size for k in range(meta.num_row_groups))
        rows = int(np.clip(_BLOCK_BYTES * meta.num_rows // max(size, 1), 1, _MAX_BLOCK_ROWS))
        batches = parquet.iter_batches(rows, None, None if all_fields else columns, False)
        first = 1
        for table in (arrow.Table.from_batches([batch]) for batch in batches):
            yield ParquetBlock(table, columns, file.name, first)
            first += len(table)
        if first == 1:
            yield ParquetBlock(parquet.schema_arrow.empty_table(), columns, file.name, first)


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow; install trfkit with its `parquet` extra") from None
    return pyarrow
