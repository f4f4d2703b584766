"""JSON records: lines of them, or one array. They are written back as the user wrote them."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import Block

_SPREAD_OUT = rb'\s*(\[\s*[^\s"]|[\[{][ \t]*\n)'  # An array, or an indented value.
_ARRAY = r'\s*\[(?!\s*")'  # One that starts with a string is a record: ["text", {}].
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER, _ENCODER = json.JSONDecoder(), json.JSONEncoder(ensure_ascii=False)


class Record(NamedTuple):
    value: Any
    text: str  # As it was written.
    source: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"

    def fault(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def get(self, field: str) -> Any:
        """The value of a key, or of a path such as `meta.text`. None if there is none."""
        value = self.value
        for key in [field] if isinstance(value, dict) and field in value else field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def unambiguous(self) -> Any:
        """The value, unless an object in it repeats a key, of which JSON keeps only the last."""

        def check(pairs: list[tuple[str, Any]]) -> None:
            for key, count in Counter(key for key, _ in pairs).most_common(1):
                if count > 1:
                    raise self.fault(f"an object has the key {key!r:.40} twice; keep one")

        json.loads(self.text, object_pairs_hook=check)
        return self.value

    def with_keys(self, added: Mapping[str, Any], replacing: Collection[str] = ()) -> bytes:
        """The object on one line, with more keys. Its own may give way only if in `replacing`."""
        text, clashing = self.text, self.value.keys() & added.keys()
        if own := sorted(clashing.difference(replacing)):
            raise self.fault(clash(own[0]))
        if len(clashing) == 1 and text.count(name := _ENCODER.encode(min(clashing))) == 1:
            at = text.index(name)  # The other values need not be parsed again.
            end = _next(text, _DECODER.raw_decode(text, _next(text, at + len(name)))[1])
            text = text[:at].rstrip(", \t\n") + "}" if text[end] == "}" else text[:at] + text[end:]
        elif clashing:
            text = "{" + ", ".join(part for key, part in _members(text) if key not in added) + "}"
        start = text[:-1].rstrip()
        more = _ENCODER.encode(added)[1:]
        line = f"{start}{', ' * (start != '{' and bool(added))}{more}"
        line = re.sub(r"\n\s*", " ", line) if "\n" in line else line
        return line.encode(errors="backslashreplace") + b"\n"


class RecordBlock(NamedTuple):
    """Whole records that are not parsed yet, so that a thread or a worker can do that."""

    block: Block
    source: str
    is_lines: bool

    @property
    def size(self) -> int:
        return len(self.block.data)

    def parse(self, skip: Callable[[InputError], object] | None = None) -> Iterator[Record]:
        """The records. A line that is not JSON is an error, or is given to `skip`."""
        text, first = self.block.data.decode(), self.block.first_line
        if not self.is_lines:
            yield from self._values(text, first)
            return
        for number, line in enumerate(text.split("\n"), first):
            if line := line.strip():
                try:
                    record = Record(json.loads(line), line, self.source, number)
                except (RecursionError, ValueError) as error:
                    if skip is None:
                        raise self._fault(error, number) from None
                    skip(self._fault(error, number))
                else:
                    yield record

    def _values(self, text: str, first: int) -> Iterator[Record]:
        array = re.match(_ARRAY, text)
        at, counted, line = array.end() if array else 0, 0, first
        try:
            if array:
                json.loads(text)  # The loop below does not check the commas and brackets.
            while (at := _next(text, at)) < len(text) and not (array and text[at] == "]"):
                value, end = _DECODER.raw_decode(text, at)
                line, counted = line + text.count("\n", counted, at), at
                yield Record(value, text[at:end], self.source, line)
                at = end
        except (RecursionError, ValueError) as error:
            raise self._fault(error, first) from None

    def _fault(self, error: Exception, first: int) -> InputError:
        cause = getattr(error, "msg", "it is too deep or too long")
        problem = f"this is not JSON ({cause}); give one object on each line, or one array of them"
        return at_line(self.source, first + getattr(error, "lineno", 1) - 1, problem)


def record_blocks(blocks: Iterable[Block], source: str) -> Iterator[RecordBlock]:
    """JSON lines as they come. An array, or JSON that is spread over lines, is held whole."""
    filled = itertools.dropwhile(lambda block: block.data.isspace(), blocks)
    for number, block in enumerate(filled):
        if number == 0 and re.match(_SPREAD_OUT, block.data):
            whole = b"".join(part.data for part in itertools.chain([block], filled))
            yield RecordBlock(Block(whole, block.first_line), source, False)
        else:
            yield RecordBlock(block, source, True)


def read_records(blocks: Iterable[Block], source: str) -> Iterator[Record]:
    return (record for block in record_blocks(blocks, source) for record in block.parse())


def clash(key: str) -> str:
    return f"this has its own {key!r}; set the new keys apart with `prefix=`"


def _members(text: str) -> Iterator[tuple[str, str]]:
    """Each key of an object, and the text of that key with its value."""
    at = _next(text, 1)
    while text[at] != "}":
        key, end = _DECODER.raw_decode(text, at)
        end = _DECODER.raw_decode(text, _next(text, end))[1]
        yield key, text[at:end]
        at = _next(text, end)


def _next(text: str, at: int) -> int:
    """Where the next key or value starts."""
    match = _BETWEEN.match(text, at)
    return match.end() if match else at
