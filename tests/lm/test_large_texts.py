"""Texts in many shards, which wait on disk. Sizes are made tiny, so that a small text will do."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import trfkit
from trfkit import NgramLanguageModel, TRFLanguageModel
from trfkit._data import spool
from trfkit._data.shards import end_to_end
from trfkit._lm import counting, shards
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._ngram import tables
from trfkit._trf import settings
from trfkit._trf.lengths import Lengths
from trfkit._trf.training import held_out

SAMPLES = Path(__file__).parents[2] / "data" / "samples"
TEXT, VALID = SAMPLES / "text.train.txt", SAMPLES / "text.valid.txt"


@pytest.fixture
def cramp(monkeypatch):
    def apply():
        monkeypatch.setattr(shards, "SHARD_TOKENS", 2000)
        monkeypatch.setattr(shards, "_SLICES", 4)
        monkeypatch.setattr(counting, "BLOCK_RECORDS", 1500)
        monkeypatch.setattr(counting, "_PIECE_RECORDS", 1)
        monkeypatch.setattr(tables, "_section", lambda *_: 2500)
        monkeypatch.setattr(spool.Allowance, "_take", lambda *_: False)

    return apply


@pytest.fixture
def folder(tmp_path):
    lines = TEXT.read_text().splitlines()
    (tmp_path / "text" / "b").mkdir(parents=True)
    parts = {"a": lines[:700], "b/1": lines[700:710], "b/2": [], "c": lines[710:], ".hidden": ["x"]}
    for name, part in parts.items():
        (tmp_path / "text" / name).write_text("\n".join(part))
    return tmp_path / "text"


def noise(words, sentences=1500):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 12, sentences)
    return Corpus.from_lengths(rng.zipf(1.5, lengths.sum()) * 7919 % words, lengths)


def rows_of(corpus):
    return [tuple(row.tolist()) for row in np.split(corpus.words, corpus.offsets[1:-1])]


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("has_places", [False, True])
@pytest.mark.parametrize(
    ("words", "placements"),
    [
        (3, [[0]]),
        (2, [[1, 0]]),
        (65_535, [[3, 2, 1, 0]]),
        (70_000, [[3, 1, 0], [2, 1, 0]]),
        (70_000, [[*range(9, -1, -1)]]),
    ],
)
def test_counts_equal_a_dictionarys(cramp, words, placements, is_padded, has_places):
    cramp()
    corpus, expected, places = noise(words), Counter(), {}
    for number, distances in enumerate(placements):
        place = number * corpus.tokens
        for row in rows_of(corpus):
            line = (words, *row, words)
            for at in range(1, len(line)):
                if is_padded or at >= max(distances):
                    expected[key := tuple(line[max(at - d, 0)] for d in distances)] += 1
                    places.setdefault(key, place)
                place += 1
    maps = [None] * len(placements[0])
    pattern = counting.Pattern(words, placements, maps, is_padded, has_places)
    blocks = list(
        counting.count(ShardedText.of(corpus), pattern, Workspace.of(None, 2), lambda b: b)
    )
    symbols, counts, found = map(np.concatenate, zip(*blocks, strict=True))
    keys = list(map(tuple, symbols.tolist()))
    assert list(zip(keys, counts.tolist(), strict=True)) == sorted(expected.items())
    assert found.tolist() == ([places[key] for key in keys] if has_places else [])
    contexts = [{tuple(row[:-1]) for row in block.symbols.tolist()} for block in blocks]
    assert sum(map(len, contexts)) == len(set().union(*contexts))


def test_a_count_past_its_type_is_refused():
    format = counting.RecordFormat([5], False)
    with pytest.raises(trfkit.InputError, match="2,147,483,647"):
        format.sort(np.full((2, 1), 2**30, np.uint64))


def test_shards_keep_every_sentence(cramp):
    cramp()
    corpus, rng = noise(500), np.random.default_rng(0)
    numbers = rng.permutation(500) // 2
    text, rows = ShardedText.of(corpus).renumbered(numbers), rows_of(corpus.renumbered(numbers))
    assert len(text.sizes) > 4
    assert text.word_counts(250).tolist() == np.bincount(numbers[corpus.words], None, 250).tolist()
    shuffled = rows_of(Corpus.concatenate(list(text.shuffled(rng))))
    assert sorted(shuffled) == sorted(rows)
    assert shuffled != rows
    assert text.sample(3000, rng).tokens == pytest.approx(3000, rel=0.2)
    rest, taken = text.split(np.array([1400, 3]))
    assert rows_of(taken) == [rows.pop(3), rows.pop(1399)]
    assert rows_of(Corpus.concatenate(list(rest))) == rows


def test_a_checkpoint_knows_a_text_in_shards_as_it_would_the_whole(cramp):
    cramp()
    corpus = noise(500)
    offsets = end_to_end(shard.offsets for shard in ShardedText.of(corpus))
    assert b"".join(array.tobytes() for array in offsets) == corpus.offsets.tobytes()


@pytest.mark.parametrize("sentences", [1, 2, 700, 5000])
def test_the_longest_normalised_length_is_the_quantile(sentences):
    lengths = np.random.default_rng(0).integers(100, 130, sentences) ** 3 // 9000
    found = Lengths.count(np.bincount(lengths))
    assert found.longest == np.ceil(np.quantile(lengths, settings.NORMALIZED_SHARE))
    assert (found.counts.sum(), found.mean) == (sentences, pytest.approx(lengths.mean()))


@pytest.mark.parametrize(
    "options", [{}, {"order": 1}, {"prune": (0, 1, 2)}, {"order": 9, "characters": True}]
)
def test_kneser_ney_on_disk_gives_the_same_file(cramp, folder, tmp_path, options):
    NgramLanguageModel(threads=1, **options).fit(TEXT).save(tmp_path / "whole")
    cramp()
    model = NgramLanguageModel(threads=3, memory_limit=1, **options).fit(folder)
    model.save(tmp_path / "parts")
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    assert model.perplexity(VALID) == trfkit.load(tmp_path / "whole").perplexity(VALID)


def test_workers_count_their_own_files_though_one_dies(folder, tmp_path, monkeypatch):
    loopback = pytest.importorskip("benchmarks.loopback")
    model = NgramLanguageModel(tokenizer="spaces")  # Or the client would look at the first file.
    model.fit(TEXT).save(tmp_path / "local")
    monkeypatch.setattr("trfkit._lm.text.TextFile", None)  # So the client can read nothing.
    with loopback.Loopback() as cluster:
        cluster.scale(2)
        count = counting.count  # By then the files have been read.
        monkeypatch.setattr(counting, "count", lambda *a: cluster.kill_worker() or count(*a))
        with trfkit.use_cluster(cluster.address):
            model.fit(folder).save(tmp_path / "remote")
        assert len(cluster.workers) == 1
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "local").read_bytes()


def test_a_word_that_changes_under_the_workers_is_noticed(folder, monkeypatch):
    def change_then_count(*arguments):
        for file in (folder / "a", folder / "c"):
            file.write_text(file.read_text().replace("the ", "eht "))
        cluster.kill_worker()
        return count(*arguments)

    loopback, count = pytest.importorskip("benchmarks.loopback"), counting.count
    monkeypatch.setattr(counting, "count", change_then_count)
    with loopback.Loopback() as cluster:
        cluster.scale(2)
        with trfkit.use_cluster(cluster.address), pytest.raises(trfkit.InputError, match="changed"):
            NgramLanguageModel().fit(folder)


@pytest.mark.slow
def test_a_trf_from_shards_has_the_same_features_and_is_as_good(cramp, folder, monkeypatch):
    options = {"classes": 8, "max_iterations": 20}
    whole = TRFLanguageModel(**options).fit(TEXT, VALID)
    cramp()
    monkeypatch.setattr(settings, "SAMPLE_TOKENS", 6000)
    parts = TRFLanguageModel(**options).fit(folder, VALID)
    for name, array in whole._fitted.field.tree.arrays().items():
        np.testing.assert_array_equal(parts._fitted.arrays[name], array)
    assert parts.check_["outcome"] != "failed"
    assert parts.perplexity(VALID) == pytest.approx(whole.perplexity(VALID), rel=0.02)


def test_the_command_takes_files_and_folders(command, folder, tmp_path):
    train = "lm", "train", "--model", "kn", "-o"
    command(*train, tmp_path / "one", TEXT)
    parts = folder / "a", folder / "b", folder / "c"
    if os.name == "posix":  # On Windows, making a link takes a privilege.
        (folder / "b" / "loop").symlink_to(folder / "b")
    command(*train, tmp_path / "many", *parts, "--memory-limit", 0.3, "--temp-dir", tmp_path)
    assert (tmp_path / "many").read_bytes() == (tmp_path / "one").read_bytes()
    assert "input folder" in command(*train, folder / "a", folder, status=2).stderr
    assert (
        "at least" in command(*train, tmp_path / "m", TEXT, "--memory-limit", 0.01, status=1).stderr
    )
    assert "absent" in command(*train, tmp_path / "m", TEXT, tmp_path / "absent", status=1).stderr
    (folder / "b" / "2").write_bytes(b"fine\ncaf\xe9\n")
    assert f"b{os.sep}2, line 2" in command(*train, tmp_path / "m", folder, status=1).stderr
    (tmp_path / "empty").mkdir()
    assert "no files" in command(*train, tmp_path / "m", tmp_path / "empty", status=1).stderr


@pytest.mark.parametrize(
    "fault", [pytest.param("full disk", marks=pytest.mark.unix("limit on a file's size")), "kill"]
)
def test_a_fault_leaves_the_earlier_model(tmp_path, fault):
    NgramLanguageModel(1).fit(["earlier"]).save(tmp_path / "model")
    script = (
        "import os, trfkit._cli, trfkit._data.spool as s; s.Allowance._take = lambda *_: False;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9); trfkit._cli.main()"
    )
    arguments = "lm", "train", TEXT, "--model", "kn", "-o", tmp_path / "model"
    if fault == "full disk":
        script = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (50_000, 50_000)); {script}"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments, "--temp-dir", tmp_path],
        capture_output=True,
        text=True,
    )
    assert abs(done.returncode) == (9 if fault == "kill" else 1)
    assert (f"{tmp_path}: no room" in done.stderr) == (fault == "full disk")
    assert fault == "kill" or os.listdir(tmp_path) == ["model"]
    assert "earlier" in trfkit.load(tmp_path / "model")


def test_a_large_text_holds_out_whole_passages(cramp, monkeypatch):
    cramp()
    monkeypatch.setattr(settings, "HELD_OUT_TOKENS", 320)
    numbered = Corpus.from_rows(np.arange(4000, dtype=np.int32)[:, None])
    rest, held, *_ = held_out.for_tuning(ShardedText.of(numbered), None, 0, 1)
    assert (
        np.count_nonzero(np.diff(Corpus.concatenate(list(rest)).words) > 1)
        == settings.HELD_OUT_PASSAGES
    )
    assert (held.tokens, len(rest) + len(held)) == (320, 4000)


@pytest.mark.slow
def test_the_preset_of_a_very_large_text_trains_and_compacts(monkeypatch):
    monkeypatch.setattr(settings, "LARGE_TEXT", 1000)
    monkeypatch.setattr(settings, "VERY_LARGE_TEXT", 2000)
    model = TRFLanguageModel(classes=8, max_iterations=20).fit(TEXT, VALID)
    assert set(settings.FURTHER_FEATURES) <= set(model._describe()["templates"])
    stages = Counter(entry["stage"] for entry in model.history_)
    assert (stages["reference model"], stages["smoothing"]) == (3, 1)
    assert model.check_["outcome"] != "failed"
    whole = model.perplexity(VALID)
    assert model.compact().perplexity(VALID) == pytest.approx(whole, rel=0.02)
