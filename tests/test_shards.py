"""Training from shards on disk, and from several files, gives what one file held whole does."""

import errno
import gc
import json
import os
from pathlib import Path

import numpy as np
import pytest

import trfkit
from tests.test_checkpoints import check_resuming
from trfkit import InputError, ParameterError, TaggedFile
from trfkit._data import shards

SAMPLES = Path(__file__).parents[1] / "data" / "samples"
CHUNKS, DOCUMENTS = SAMPLES / "chunks.train.txt", SAMPLES / "documents.train.jsonl"
EXACT = {"tolerance": 1e-7, "template": ["U0:%x[0,0]", "U1:%x[0,1]", "U2:%x[-1,1]", "B"]}


@pytest.fixture
def shrink(monkeypatch):
    """Call it, and a few kilobytes are too many for memory. It lists how many shards are stored."""

    def shrink():
        counts, stored = [], shards.Local.stored

        def counted(shards):
            counts.append(len(result := stored(shards)))
            return result

        monkeypatch.setattr(shards.Local, "stored", counted)
        monkeypatch.setattr("trfkit._io.text._BLOCK_BYTES", 4000)
        monkeypatch.setattr("trfkit._tagging.inputs.sequences.BATCH_TOKENS", 500)
        monkeypatch.setattr("trfkit._tagging.inputs.documents.BATCH_CHARACTERS", 2000)
        for name, size in {
            "_tagging.training.dataset.WHOLE_BYTES": 1000,
            "_tagging.training.dataset.SHARD_BYTES": 20_000,
            "_tagging.training.dataset.SHARD_BYTES_PER_WEIGHT": 0,
            "_maxent.training.WHOLE_BYTES": 1000,
            "_maxent.likelihood.SHARD_BYTES": 60_000,
            "_maxent.likelihood.SHARD_BYTES_PER_WEIGHT": 0,
        }.items():
            monkeypatch.setattr(f"trfkit.{name}", size)
        return counts

    return shrink


def cut(source, folder, count=3, between="\n\n"):
    """The file as so many in a folder, without their last line ends."""
    folder.mkdir()
    items = Path(source).read_text().rstrip().split(between)
    for number, own in enumerate(np.array_split(np.array(items, object), count)):
        (folder / f"{number}{Path(source).suffix}").write_text(between.join(own))
    return folder


def assert_alike(a, b, tolerance=5e-3):
    ours, theirs = ({w[:3]: w[3] for w in model.strongest_weights(None)} for model in (a, b))
    assert a.classes_ == b.classes_
    assert ours == pytest.approx(theirs, abs=tolerance)
    assert a.objective_ == pytest.approx(b.objective_, rel=1e-5)


def valued(count=300):
    """Only the later sequences have values, one of them negative, and hidden labels."""
    random = np.random.default_rng(0)
    words = random.integers(0, 40, (count, 8))
    X = [
        [{f"w{w}": 1, "x": w % 5 - 2 if i > 200 else 1} for w in row] for i, row in enumerate(words)
    ]
    y = (words % 3 + (random.random(words.shape) < 0.1)).astype(str).tolist()
    y[250][1], y[280][2] = None, {"0", "2"}
    return X, y, np.r_[np.zeros(70), random.integers(1, 4, count - 70)]


def examples(folder):
    """Some attributes are always twins, and some only until the last lines, which have values."""
    words = np.random.default_rng(0).integers(0, 30, (1200, 2)).tolist()
    lines = [
        f"y{(a + b // 9) % 4 if i > 300 else 3 - a % 2} a{a} A{a} b{b} B{b if i < 1100 else a} "
        f"i{i // 2} v:{1 if i < 1000 else b / 20}\n"
        for i, (a, b) in enumerate(words)
    ]
    (folder / "examples").write_text("".join(lines))
    return folder / "examples"


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        (trfkit.CRF, {"pairs": "common", "class_weight": "balanced", "allowed_transitions": "bio"}),
        (trfkit.MEMM, {"min_count": 3}),
        (trfkit.CRF, {"algorithm": "gis", "max_iterations": 3}),
    ],
)
def test_a_tagger_from_shards(shrink, kind, more):
    whole = kind(**EXACT, **more).fit(CHUNKS)
    counts = shrink()
    streamed = kind(**EXACT, **more).fit(CHUNKS)
    assert counts[0] > counts[1] > 1
    if "algorithm" in more:  # Each shard rounds its own totals.
        assert streamed.objective_ == pytest.approx(whole.objective_, rel=1e-3)
    else:
        assert_alike(streamed, whole)


def suited(kind, folder, monkeypatch):
    """Files whose labels have parts, or are split spans in documents; some are only in the last."""
    monkeypatch.setattr("trfkit._tagging.training.layout.SPANS_TO_SPLIT", 10)
    monkeypatch.setattr("trfkit._tagging.training.dataset.PRESET_TOKENS", 100)
    labels = {"parts": "N|Sg V|Sg N|Pl V|Pl A|Pl", "spans": "O B-X I-X O B-Y"}[kind].split()
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(3):
        rows = random.integers(0, 6, (150, 5 if number == 2 else 4)) + np.arange(4 + number // 2)
        (folder / str(number)).write_text(
            "".join(
                f"-DOCSTART- {labels[0]}\n\n" * (k % 30 == 0)
                + "".join(f"{'wW'[w % 4 == 0]}{w} {x}\n" for w, x in zip(row, labels, strict=False))
                + "\n"
                for k, row in enumerate(rows.tolist())
            )
        )
    return folder


def assert_suited_alike(kind, a, b):
    names = {str(weight.attribute) for weight in a.strongest_weights(None)}
    if kind == "parts":
        assert "Pl" in {weight.label for weight in a.strongest_weights(None)}
    else:
        assert all(any(mark in name for name in names) for mark in ("goes on)", "run-place"))
    assert_alike(a, b, 0.02)


@pytest.mark.parametrize("kind", ["parts", "spans"])
def test_a_tagger_that_suits_itself_from_shards(shrink, tmp_path, monkeypatch, kind):
    data, model = suited(kind, tmp_path / "data", monkeypatch), {"l2": 3, "tolerance": 1e-7}
    whole, counts = trfkit.CRF(**model).fit(data), shrink()
    assert_suited_alike(kind, trfkit.CRF(**model).fit(data), whole)
    assert min(counts) > 1


def test_values_weights_and_hidden_labels_in_some_shards(shrink, caplog):
    whole = trfkit.CRF(tolerance=1e-7, min_count=2).fit(*valued())
    warned, counts = caplog.messages, shrink()
    caplog.clear()
    assert_alike(trfkit.CRF(tolerance=1e-7, min_count=2).fit(*valued()), whole, 2e-2)
    assert caplog.messages == warned
    assert counts[1] > 1


@pytest.mark.parametrize("algorithm", ["sgd", "perceptron", "lbfgs"])
def test_stochastic_passes_reach_every_shard(shrink, algorithm):
    X, y = [[[f"w{i // 10}"]] * 6 for i in range(900)], [[i // 10 % 3] * 6 for i in range(900)]
    counts, stages = shrink(), []
    model = trfkit.CRF(algorithm=algorithm, max_iterations=8, transitions="none")
    assert model.fit(X, y, callback=lambda p: stages.append(p.stage)).score(X, y) == 1
    assert counts[1] > 1
    if algorithm == "lbfgs":
        assert "stochastic start" in stages
        optimum = trfkit.CRF(algorithm="iis", transitions="none").fit(X, y).objective_
        assert model.history_[0]["objective"] < 1.05 * optimum


@pytest.mark.parametrize(
    "settings",
    [
        {"intercept": True, "min_count": 3},
        {"pairs": "seen", "min_count": 2},
        {"l1": 0.5},
        {"algorithm": "gis", "pairs": "seen"},
    ],
)
def test_maxent_from_shards(shrink, tmp_path, settings):
    model = trfkit.MaxEnt(file_format="values", max_iterations=6, **settings)
    whole = model.fit(examples(tmp_path)).attributes_, model.coef_
    counts = shrink()
    assert model.fit(examples(tmp_path)).attributes_ == whole[0]
    np.testing.assert_allclose(model.coef_, whole[1], atol=1e-9)
    assert counts[0] > counts[1] > 1


@pytest.fixture
def maxent_is_large(monkeypatch):
    monkeypatch.setattr("trfkit._maxent.aids.SvrgWarmStart._pays", lambda _: True)


@pytest.mark.parametrize("settings", [{"intercept": True}, {"pairs": "seen"}])
@pytest.mark.parametrize("streamed", [False, True])
def test_maxents_warm_start_reaches_the_optimum(
    shrink, maxent_is_large, width, tmp_path, settings, streamed
):
    model, file, stages = trfkit.MaxEnt(file_format="values", **settings), examples(tmp_path), []
    optimum = trfkit.MaxEnt(file_format="values", max_iterations=999, **settings).fit(file)
    if streamed:
        shrink()
    model.fit(file, callback=lambda progress: stages.append(progress.stage))
    assert model.objective_ == pytest.approx(optimum.objective_, rel=2e-6)
    passes = stages.count("stochastic start") - 1  # The start is reported too.
    assert model.history_[min(passes, 12)]["objective"] < 1.001 * optimum.objective_
    assert model.n_iter_ == len(model.history_) - 1


def test_maxents_warm_start_is_for_many_examples_of_rare_attributes():
    def has_one(count=50_000, attributes=2000, **settings):
        X, stages = [[f"a{i % attributes}"] for i in range(count)], []
        model = trfkit.MaxEnt(**{"threads": 1, "tolerance": 0.1} | settings)
        model.fit(X, np.arange(count) % 2, callback=lambda progress: stages.append(progress.stage))
        return "stochastic start" in stages

    assert has_one()
    assert not has_one(49_999)
    assert not has_one(attributes=20)
    assert not any(has_one(**x) for x in ({"l2": 0.01}, {"threads": 8}, {"max_iterations": 99}))


def test_maxents_warm_start_resumes(maxent_is_large, monkeypatch, tmp_path):
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    model = trfkit.MaxEnt(file_format="values")
    check_resuming(model, [examples(tmp_path)], tmp_path, [("stochastic start", 3)])


def test_steps_that_are_too_long_are_undone(maxent_is_large, tmp_path):
    weights = np.r_[np.full(5, 200), np.ones(1195)]
    model, file = trfkit.MaxEnt(file_format="values"), examples(tmp_path)
    objectives = [line["objective"] for line in model.fit(file, None, weights).history_]
    assert objectives == sorted(objectives, reverse=True)
    optimum = model.set_params(max_iterations=999).fit(file, None, weights).objective_
    assert objectives[-1] == pytest.approx(optimum, rel=2e-6)


def test_maxent_from_several_files(command, tmp_path):
    folder, model = cut(examples(tmp_path), tmp_path / "parts", 3, "\n"), tmp_path / "model"
    (folder / "+").write_text("\n")
    found = set()
    for data in [tmp_path / "examples"], [folder], sorted(folder.iterdir()):
        command("maxent", "train", *data, "-o", model, "--format", "values")
        found.add(model.read_bytes())
    assert len(found) == 1
    (folder / "later").write_text("y1 a1\nY1 a2\n")
    said = command("maxent", "train", folder, "-o", model, "--format", "values", status=1).stderr
    assert "later, line 2: the label 'Y1'" in said


def test_maxent_finds_each_files_columns(tmp_path):
    (tmp_path / "a.csv").write_text("label,size,hue\nx,big,red\ny,small,red\n")
    (tmp_path / "b.csv").write_text("hue;size;label\nblue;big;x\nblue;small;y\n")
    model = trfkit.MaxEnt(header=True).fit(tmp_path)
    assert model.attributes_ == ["size:big", "hue:red", "size:small", "hue:blue"]
    assert model.score(tmp_path) == 1


def test_tuning_on_shards(shrink):
    whole = trfkit.CRF(l2=0.1, max_iterations=10).fit(DOCUMENTS)
    counts = shrink()
    streamed = trfkit.CRF(l2=0.1, max_iterations=10).fit(DOCUMENTS)
    assert counts[1] > 1
    assert streamed.tuned_["score"] == pytest.approx(whole.tuned_["score"], abs=0.05)


def test_errors_count_sequences_across_shards(shrink):
    shrink()
    X, y = [["a", "b"]] * 900, [["B-X", "I-X"]] * 800 + [["O", "I-X"]] * 100
    with pytest.raises(InputError, match="sequence 800 "):
        trfkit.CRF(allowed_transitions="bio").fit(X, y)
    with pytest.raises(InputError, match="sequence 899 has the weight -1"):
        trfkit.CRF().fit(X, y, [1] * 899 + [-1])
    for count in 899, 901:
        with pytest.raises(ParameterError, match="must be 900 numbers"):
            trfkit.CRF().fit(X, y, [1] * count)


@pytest.mark.parametrize("kind", ["crf", "maxent"])
def test_a_checkpoint_of_whole_data_resumes_on_shards(shrink, monkeypatch, tmp_path, kind):
    def stop(progress):
        if (progress.stage, progress.done) == ("lbfgs", 5):
            raise KeyboardInterrupt

    model, data = trfkit.CRF(), valued()
    if kind == "maxent":
        model, data = trfkit.MaxEnt(file_format="values", pairs="seen"), [examples(tmp_path)]
    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, checkpoint=tmp_path / "state", callback=stop)
    counts, seen = shrink(), []
    monkeypatch.setattr("trfkit._maxent.aids.SvrgWarmStart._pays", lambda _: True)
    model.fit(*data, checkpoint=tmp_path / "state", callback=seen.append)
    assert counts[1] > 1
    # Iteration 4 was the last to be saved. Maxent reports where it starts, and a tagger does not.
    first = next(step for step in seen if step.stage != "reading tokens")
    assert (first.stage, first.done) == ("lbfgs", 4 if kind == "maxent" else 5)


@pytest.mark.parametrize(
    ("source", "between", "options"),
    [(CHUNKS, "\n\n", []), (CHUNKS, "\n\n", ["--model", "hmm"]), (DOCUMENTS, "\n", ["--no-tune"])],
)
def test_a_tagger_from_several_files(command, tmp_path, source, between, options):
    folder, model = cut(source, tmp_path / "parts", 3, between), tmp_path / "model"
    (folder / "0").touch()
    found = set()
    for data in [source], [folder], sorted(folder.iterdir()):
        command("tagger", "train", *data, "-o", model, "--max-iterations", 3, *options)
        found.add(model.read_bytes())
    assert len(found) == 1


def test_a_folder_can_be_scored_but_not_labelled_as_one(tmp_path):
    folder, model = cut(CHUNKS, tmp_path / "parts"), trfkit.CRF(max_iterations=2).fit(CHUNKS)
    assert model.evaluate(folder).by_label == model.evaluate(CHUNKS).by_label
    with pytest.raises(InputError, match="not one file"):
        list(model.tag_file(folder))


def test_a_later_file_that_does_not_fit_is_named(tmp_path):
    folder = cut(CHUNKS, tmp_path / "parts")
    for text, message in (
        ("a DT\nb NN\n", r"odd, line 1: 2 columns"),
        (json.dumps({"text": "a", "spans": []}), "odd is read as documents"),
    ):
        (folder / "odd").write_text(text)
        with pytest.raises(InputError, match=message):
            trfkit.CRF().fit(TaggedFile(folder))


def test_a_full_disk_is_named_and_leaves_nothing(shrink, command, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shrink()
    monkeypatch.setattr(os, "write", full)
    arguments = CHUNKS, "-o", tmp_path / "model", "--temp-dir", tmp_path
    assert f"{tmp_path}: no room" in command("tagger", "train", *arguments, status=1).stderr
    gc.collect()  # As the process's end would. Windows lists a temporary file until it is closed.
    assert not [*tmp_path.iterdir()]
