"""Files with one example a line: a label, then its features."""

import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from trfkit import _checks
from trfkit._errors import at_line
from trfkit._io.text import Source, name_of, read_blocks

FORMATS = ("text", "svmlight")

_NUMBER = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL = re.compile(_NUMBER)
_PAIR = re.compile(rb"(\d+):(%b)" % _NUMBER)
_LARGEST_VALUE = 3e38


class ExampleBatch(NamedTuple):
    labels: list[str]
    features: list[Any]


def read_batches(
    source: Source, file_format: str, encoding: str, *, labelled: bool = True
) -> Iterator[ExampleBatch]:
    """The examples as they arrive. Blank lines are none."""
    is_text = _checks.choice("file_format", file_format, FORMATS) == "text"
    for data, first_line in read_blocks(source, encoding):
        batch = ExampleBatch([], [])
        for number, line in enumerate(data.split(b"\n"), first_line):
            fields = (line if is_text else line.partition(b"#")[0]).split()
            if not fields:
                continue
            try:
                if labelled:
                    label = fields.pop(0)
                    batch.labels.append(label.decode() if is_text else _svmlight_label(label))
                batch.features.append(fields if is_text else _svmlight_features(fields))
            except ValueError as error:
                raise at_line(name_of(source), number, str(error)) from None
        if is_text and first_line == 1:
            _warn_of_svmlight(batch, source)
        yield batch


def spelt(label: object) -> str:
    """A label as a file has it."""
    return repr(label + 0).removesuffix(".0") if isinstance(label, float) else str(label)


def _svmlight_label(field: bytes) -> str:
    if b":" in field or b"," in field:
        raise ValueError(f"expected one label first, not {field.decode()!r:.40}")
    # +1, 1 and 1.0 are one label.
    return spelt(float(field)) if _LABEL.fullmatch(field) else field.decode()


def _svmlight_features(fields: list[bytes]) -> dict[bytes, float]:
    features: dict[bytes, float] = {}
    for field in fields:
        if (pair := _PAIR.fullmatch(field)) and abs(value := float(pair[2])) <= _LARGEST_VALUE:
            name = pair[1].lstrip(b"0") or b"0"
            features[name] = features.get(name, 0.0) + value
        elif not field.startswith(b"qid:"):
            raise ValueError(
                f"expected INDEX:VALUE with a finite value, such as 7:0.5, not "
                f"{field.decode()!r:.40}; for named features use --format text"
            )
    return features


def _warn_of_svmlight(batch: ExampleBatch, source: Source) -> None:
    if any(batch.features) and all(_PAIR.fullmatch(f) for row in batch.features for f in row):
        logging.getLogger("trfkit").warning(
            "%s looks like svmlight, but each INDEX:VALUE is being read as a name; "
            "train with --format svmlight (file_format= in Python)",
            name_of(source),
        )
