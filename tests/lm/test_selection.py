"""`lm select`."""

import io
import json
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import trfkit
from trfkit._io.folders import DATA
from trfkit._selection import HASHER

LINES = (DATA / "samples/text.train.txt").read_text().splitlines()
SAMPLE = [line for line in LINES[:400] if "sailor" in line]
POOL = [*LINES[400:700], *(f"q{n} zz{n}" for n in range(30))]


def selected(path, keep, **reading):
    trfkit.select_text(path, output := io.BytesIO(), like=SAMPLE, keep=keep, **reading)
    return output.getvalue()


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool").write_text("\n\n".join(POOL))
    return tmp_path / "pool"


def test_the_order_is_that_of_the_formula(pool, monkeypatch):
    monkeypatch.setattr("trfkit._io.text._BLOCK_BYTES", 500)

    def ngrams(line):
        return HASHER.rows([line]).attributes.tolist()

    ours = Counter(x for line in SAMPLE for x in ngrams(line))
    theirs = Counter(x if x in ours else None for line in POOL for x in ngrams(line))
    scale = ours.total() / theirs.total()
    ratios = {x: (ours[x] + 1) / (theirs[x] * scale + 1) for x in ours}
    unknown = [*ours.values()].count(1) / (theirs[None] * scale + 1)

    def merit(line):
        own = [math.log((1 + ratios.get(x, unknown)) / 2) for x in ngrams(line)]
        return sum(own) / (len(own) + 250 * (sum(own) > 0))

    best = selected(pool, 20).decode().splitlines()
    assert [*map(merit, best)] == pytest.approx(sorted(map(merit, POOL), reverse=True)[:20])
    assert np.mean(["sailor" in line for line in best]) > 0.9
    assert b"zz" not in selected(pool, 0.5)
    assert selected(pool, 0.1).count(b"\n") == 33
    assert sorted(selected(pool, 999).decode().splitlines()) == sorted(POOL)
    assert selected(pool, 0.0001) == b""


def test_documents_come_out_as_they_went_in(pool, tmp_path, command):
    best = selected(pool, 7).decode().splitlines()
    (folder := tmp_path / "folder").mkdir()
    for name, part in ("a", POOL[:100]), ("b", POOL[100:]):
        pq.write_table(pa.table({"body": part}), folder / name)
    assert pq.read_table(io.BytesIO(selected(folder, 7, field="body")))["body"].to_pylist() == best
    written = {text: f'{{"n":1e400,"body":{json.dumps(text)}}}' for text in POOL}
    (like := tmp_path / "like").write_text("\n".join(SAMPLE))
    options = "--like", like, "--keep", 7, "--field", "body", "--skip-bad"
    result = command("lm", "select", *options, stdin="\n".join([*map(written.get, POOL), "{"]))
    assert result.stdout.splitlines() == [written[text] for text in best]
    assert "Kept 7 of 330" in result.stderr
    (folder / "c").write_text("the sailor\n")
    assert "another format" in command("lm", "select", folder, *options, status=1).stderr


def test_refusals(pool, tmp_path):
    for keep in 0, 1.5, -1, "all":
        with pytest.raises(trfkit.ParameterError, match="keep"):
            selected(pool, keep)
    with pytest.raises(trfkit.InputError, match="holds no words"):
        trfkit.select_text(pool, io.BytesIO(), like=[" "], keep=1)
    pool.write_text("\n")
    with pytest.raises(trfkit.InputError, match="holds no text"):
        selected(pool, 1)
