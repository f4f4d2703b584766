"""Documents in and out, as JSON lines and as Parquet."""

import datetime
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trfkit import InputError
from trfkit._data.answering import answer_documents
from trfkit._io import documents
from trfkit._io.text import TextFile


def text_of(record):
    if not isinstance(text := record.get("meta.text"), str):
        raise record.fault("no text")
    return text


def opened(path, skip_bad=False):
    file = TextFile(path, skip_bad=skip_bad)
    reader = documents.DocumentReader(text_of, ["meta.text"], skip_bad)
    return reader, file, file.format([*documents.FORMATS, "text"], "text")


def items(path, skip_bad=False):
    reader, *file = opened(path, skip_bad)
    return [item for block in reader.items(*file) for item in block]


def answered(path, skip_bad=False, **options):
    def sizes(texts):
        return {"size": np.array([len(text) or np.nan for text in texts], float)}

    return b"".join(answer_documents(*opened(path, skip_bad), sizes, 2, **options))


def parquet(path, texts):
    columns = {
        "n": pa.array(range(len(texts)), pa.uint16()),
        "day": pa.array([datetime.date(2020, 1, 2)] * len(texts), pa.date32()),
        "view": pa.array(map(str, texts), pa.string_view()),
        "meta": pa.array([{"text": x} for x in texts], pa.struct([("text", pa.string())])),
    }
    pq.write_table(table := pa.table(columns), path, row_group_size=70)
    return table


def test_parquet_comes_through_with_its_types_over_many_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "_MAX_BLOCK_ROWS", 30)
    monkeypatch.setattr(documents, "_ROW_GROUP_BYTES", 500)
    table = parquet(path := tmp_path / "any name", texts := ["é" * (n % 5) for n in range(200)])
    assert items(path) == texts
    data = answered(path, keep=lambda columns: columns["size"] != 2, prefix="my_")
    found = pq.ParquetFile(io.BytesIO(data))
    assert found.num_row_groups > 1
    kept = [n for n in range(200) if n % 5 != 2]
    assert found.read().drop_columns("my_size") == pa.concat_tables(table.slice(n, 1) for n in kept)
    assert found.read()["my_size"].to_pylist() == [n % 5 or None for n in kept]


@pytest.mark.parametrize("texts", [[], ["a"]])
def test_parquet_with_nothing_kept_still_has_its_columns(tmp_path, texts):
    parquet(tmp_path / "d", texts)
    data = answered(tmp_path / "d", keep=lambda columns: columns["size"] < 0)
    assert pq.read_table(io.BytesIO(data)).column_names == ["n", "day", "view", "meta", "size"]


def test_faults_of_parquet_are_named(tmp_path):
    parquet(path := tmp_path / "d", ["a"] * 99 + [None, "b"])
    with pytest.raises(InputError, match=r"d, row 100: no text.*`skip_bad=True`"):
        items(path)
    (again := tmp_path / "again").write_bytes(answered(path, skip_bad=True))
    assert pq.read_table(again)["n"].to_pylist() == [*range(99), 100]
    with pytest.raises(InputError, match="its own 'size'"):
        answered(again)
    again.write_bytes(again.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        items(again)


@pytest.mark.parametrize(
    "bad", [b'{"meta": {"te', b"7", b'{"meta": {"text": "caf\xe9"}}', b'{"meta": {"text": "\0"}}']
)
def test_a_bad_line_stops_the_run_or_is_counted(tmp_path, caplog, bad):
    good = b'{"n":1e400,"meta":{"text":""}}\n'
    (path := tmp_path / "d.jsonl").write_bytes(good + bad + b"\n" + good + bad)
    with pytest.raises(InputError, match=r"d\.jsonl, line 2: "):
        items(path)
    assert answered(path, skip_bad=True) == (good[:-2] + b', "size": null}\n') * 2
    assert f"skipped 2 bad documents; the first is {path}, line 2" in caplog.text


def test_only_documents_can_be_skipped(tmp_path):
    (tmp_path / "d").write_bytes(b"caf\xe9\n")
    with pytest.raises(InputError, match="line 1: this is not utf-8 text, and only documents"):
        list(opened(tmp_path / "d", skip_bad=True)[1].blocks)
