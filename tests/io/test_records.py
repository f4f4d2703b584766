import json

import pytest

from trfkit import InputError
from trfkit._io.records import read_records, record_blocks
from trfkit._io.text import Block

OBJECTS = [{"text": "a, ] b", "meta": {"id": 1}}, {"text": "中\n{"}]


def read(text):
    return list(read_records([Block(f"{text}\n".encode(), 1)], "data"))


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("\n\n".join(map(json.dumps, OBJECTS)), [1, 3]),
        (json.dumps(OBJECTS), [1, 1]),
        (json.dumps(OBJECTS, indent=1), [2, 8]),
        ("\n".join(json.dumps(each, indent=1) for each in OBJECTS), [1, 7]),
    ],
    ids=["lines", "array", "indented array", "as jq prints them"],
)
def test_every_layout_gives_the_records_and_their_lines(text, lines):
    records = read(text)
    assert [(record.value, record.line) for record in records] == [
        *zip(OBJECTS, lines, strict=True)
    ]
    assert [record.get("meta.id") for record in records] == [1, None]
    written = b"".join(record.with_keys({"n": 1}) for record in records).splitlines()
    assert list(map(json.loads, written)) == [each | {"n": 1} for each in OBJECTS]


def test_the_users_numbers_and_spelling_are_written_back():
    own = r'"x":1e400, "n" : 0.12345678901234567890123, "s":"\u00e9"'
    [record] = read(f'{{"spans": [{{"a": "}}"}}], {own}}}')
    assert record.with_keys({"spans": []}, ["spans"]).decode() == f'{{{own}, "spans": []}}\n'
    assert read("{}")[0].with_keys({"a": 1}) == b'{"a": 1}\n'
    with pytest.raises(InputError, match="line 1: this has its own 'x'"):
        record.with_keys({"x": 0})


@pytest.mark.parametrize("text", ['{"a": 1}\n{"a": ', '[{"a": 1}\n{"a": 2}]', '[\n{"a": 1},,{}]'])
def test_bad_json_is_refused_with_its_line(text):
    with pytest.raises(InputError, match="data, line 2: this is not JSON"):
        read(text)


def test_bad_lines_may_be_skipped():
    [block], faults = record_blocks([Block(b'{"a": 1}\n{\n{"a": 2}\n', 1)], "data"), []
    assert [record.line for record in block.parse(faults.append)] == [1, 3]
    assert len(faults) == 1
