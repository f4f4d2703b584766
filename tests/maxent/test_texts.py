"""The classifier of raw texts: its features, its trainer, and the files that it takes."""

import gzip
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

import trfkit
from trfkit import InputError, MaxEnt, ModelFileError, ParameterError
from trfkit._io import store
from trfkit._maxent.schema import NgramHasher

TEXTS = ["A good film.", "Such fine acting!", "good plot", "one bad film", "Dull, dull", "so bad"]
LABELS = ["pos"] * 3 + ["neg"] * 3
DOCUMENTS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]


def noisy(count, labels=3, noise=0.2):
    """Texts whose first word shows the label, but for some noise. They are sorted by label."""
    rng = np.random.default_rng(count)
    y = np.sort(rng.integers(labels, size=count))
    shown = np.where(rng.random(count) < noise, rng.integers(labels, size=count), y)
    others = rng.integers(300, size=(count, 3))
    return [f"k{k} w{a} w{b} w{c}" for k, (a, b, c) in zip(shown, others, strict=True)], y


def write_lines(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return path


def buckets(text, *lengths):
    return set(NgramHasher(*lengths).rows([text]).attributes.tolist())


@pytest.fixture
def saved(tmp_path):
    MaxEnt().fit(TEXTS, LABELS).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("The cat's hat, the cat.", ["the", "cat", "'", "s", "hat", ",", "the", "cat", "."]),
        ("我爱你 ok。Привет—мир", ["我", "爱", "你", "ok", "。", "привет", "—", "мир"]),
        ("ab\0ba\nहिन्दी", ["ab", "ba", "हिन्दी"]),
        ("", []),
    ],
)
def test_a_text_has_a_bucket_for_each_different_ngram(text, tokens):
    words = ["<", *tokens, ">"]
    ngrams = {tuple(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)}
    pairs = set(zip(words, words[2:], strict=False))
    padded = [f" {token} " for token in tokens]
    spelt = {x[i : i + n] for x in padded for n in (2, 3, 4) for i in range(len(x) - n + 1)}
    assert len(buckets(text, 3, 2, 4)) == len(ngrams) - 1 + len(pairs) + len(spelt)
    assert buckets(text, 3, 2, 4) == buckets(" ".join(tokens), 3, 2, 4)


def test_words_are_counted_and_a_long_texts_phrases_weigh_less():
    rows = NgramHasher(2, 1, 1).rows(["a b " * 39 + "c"])  # With its end, 80 words.
    words, phrases, letters = [1 + np.log(39)] * 2 + [1, 1], [0.5] * 10, [0.5] * 4
    np.testing.assert_allclose(rows.values, words + phrases + letters, rtol=1e-6)


def test_case_and_normal_form_make_no_difference():
    assert buckets("CAFE\u0301\u00a0ｎｏｉｒ") == buckets("café noir") != buckets("cafe noir")


def test_similar_words_collide_no_more_than_by_chance():
    words = [f"sku{a:04}x{b:03}" for a in range(200) for b in range(100)]
    collisions = len(words) + 1 - len(buckets(" ".join(words), 1, 0, 0))
    assert collisions < 1.5 * len(words) ** 2 / 2 / 2**21


@pytest.mark.parametrize("text", ["a" * 100_000, "é!" * 5000, "\ud800", " \n"], ids=range(4))
def test_odd_texts_get_probabilities(text):
    model = MaxEnt(ngrams=8, char_ngrams=(1, 8)).fit([*TEXTS, text], [*LABELS, "pos"])
    assert model.predict_proba([text, ""]).sum(1) == pytest.approx([1, 1])


@pytest.mark.parametrize("labels", [2, 11])
def test_dual_ascent_reaches_scikit_learns_optimum(width, labels):
    pytest.importorskip("sklearn")
    from sklearn.linear_model import LogisticRegression

    (X, y), weights = noisy(120, labels), np.arange(120) % 3
    model = MaxEnt(l2=0.05, tolerance=1e-7).fit(X, y, weights)
    offsets, columns, values = model._schema.ngrams.rows(X)
    matrix = sparse.csr_matrix((values, columns, offsets))
    np.testing.assert_allclose(matrix.multiply(matrix).sum(1), 1)
    peer = LogisticRegression(C=20 if labels == 2 else 10, fit_intercept=False, tol=1e-9)
    peer.set_params(max_iter=999).fit(matrix, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(matrix), atol=2e-3)


@pytest.mark.parametrize("algorithm", ["gis", "iis", "lbfgs"])
def test_the_other_trainers_agree(algorithm):
    X, y = noisy(150, noise=0.6)
    dual, other = MaxEnt(tolerance=1e-6).fit(X, y), MaxEnt(algorithm=algorithm).fit(X, y)
    assert (other.algorithm_, other.l2_) == (algorithm, dual.l2_)
    assert 0.9999 < other.objective_ / dual.objective_ < 1.011


def test_noise_raises_the_penalty_even_if_texts_repeat():
    clean, (X, y) = MaxEnt().fit(*noisy(600, noise=0)), noisy(600, noise=1)
    assert MaxEnt().fit(X * 3, np.tile(y, 3)).l2_ >= 16 * clean.l2_


@pytest.mark.parametrize("options", [{"l1": 0.01}, {"pairs": "seen"}, {"intercept": True}])
def test_other_models_of_texts(options):
    assert MaxEnt(**options).fit(TEXTS, LABELS).score(TEXTS, LABELS) == 1
    with pytest.raises(ParameterError, match="sdca is for"):
        MaxEnt(algorithm="sdca", **options).fit(TEXTS, LABELS)


def test_shards_that_are_sorted_by_label(monkeypatch, tmp_path):
    X, y = noisy(1500)
    documents = [{"text": text, "label": int(label)} for text, label in zip(X, y, strict=True)]
    whole, stages = MaxEnt().fit(documents), []
    for name in "_maxent.training.WHOLE_BYTES", "_io.text._BLOCK_BYTES":
        monkeypatch.setattr(f"trfkit.{name}", 8000)
    monkeypatch.setattr("trfkit._maxent.likelihood.SHARD_BYTES", 1)
    monkeypatch.setattr("trfkit._maxent.likelihood.SHARD_BYTES_PER_WEIGHT", 0)
    model = MaxEnt().fit(write_lines(tmp_path / "d", documents), callback=stages.append)
    assert (model.l2_, model.objective_) == pytest.approx((whole.l2_, whole.objective_), rel=0.01)


def test_a_run_resumes(monkeypatch, tmp_path):
    def stop(progress):
        if (progress.stage, progress.done) == ("sdca", 3):
            raise KeyboardInterrupt

    monkeypatch.setattr("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    model, data, steps = MaxEnt(tolerance=1e-4), noisy(200), []
    expected = model.fit(*data).coef_
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, checkpoint=tmp_path / "run", callback=stop)
    model.fit(*data, checkpoint=tmp_path / "run", callback=steps.append)
    assert (steps[0].stage, steps[0].done) == ("sdca", 3)
    np.testing.assert_array_equal(model.coef_, expected)


def test_every_source_gives_one_model(tmp_path):
    pd = pytest.importorskip("pandas")

    nested = [{"body": {"raw": x["text"]}, "meta": {"class": x["label"]}} for x in DOCUMENTS]
    parquet.write_table(pa.Table.from_pylist(nested), tmp_path / "nested")
    lines = write_lines(tmp_path / "parts" / "a" / "0.jsonl", DOCUMENTS).read_bytes()
    write_lines(tmp_path / "parts" / "b" / "0.jsonl", [])
    (tmp_path / "packed").write_bytes(gzip.compress(lines))
    forms = {"fasttext": "__label__{label} {text}\n", "plain": "{label} {text}\n"}
    forms["last"] = "{text} __label__{label}\n"
    for name, form in (forms | {"table.csv": '"{text}",{label}\n'}).items():
        rows = "".join(form.format(**each) for each in DOCUMENTS)
        (tmp_path / name).write_text("text,label\n" * ("." in name) + rows)
    for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        (folder := tmp_path / "classes" / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(text.replace(" ", "\n", number % 2))
    (tmp_path / "classes" / "README").write_text("About these files")
    reference = MaxEnt(tolerance=1e-8).fit(TEXTS, LABELS)
    for options, *data in [
        ({}, iter(TEXTS), LABELS),
        ({}, np.array(TEXTS), LABELS),
        ({}, pd.Series(TEXTS), LABELS),
        ({}, pd.DataFrame(DOCUMENTS)),
        ({}, pd.DataFrame({"text": TEXTS}), LABELS),
        ({}, DOCUMENTS),
        *(({}, tmp_path / name) for name in ("parts", "packed", "fasttext", "last", "classes")),
        *(({"ngrams": 2}, tmp_path / name) for name in ("plain", "table.csv")),
        ({"field": "body.raw", "label": "meta.class"}, tmp_path / "nested"),
    ]:
        MaxEnt(tolerance=1e-8, **options).fit(*data).save(tmp_path / "model")
        model = trfkit.load(tmp_path / "model")
        np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-3)
        if len(data) == 1:
            assert model.score(*data) == (1 if "field" in options else reference.score(*data)) == 1


def test_a_table_of_sentences_without_spaces_is_raw_text(tmp_path):
    rows = {"sport": "サッカーの試合は明日です", "money": "銀行が金利を下げました"}
    (file := tmp_path / "data").write_text("".join(f"{y}\t{x}\n" for y, x in rows.items()))
    assert MaxEnt().fit(file).predict(["金利", "試合"]).tolist() == ["money", "sport"]
    assert MaxEnt(file_format="text").fit(file).attributes_ == list(rows.values())
    file.write_text("sport サッカー の 試合\nmoney 銀行 の 金利\n")
    assert "金利" in MaxEnt().fit(file).attributes_


def test_dicts_with_other_keys_stay_features():
    model = MaxEnt().fit([{"text": "a b", "n": 1}, {"text": "c", "n": 2}], [0, 1])
    assert model.attributes_ == ["text:a b", "n", "text:c"]


def test_subfolders_of_examples_are_not_classes(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "part").write_text("pos good\nneg bad\n" * 3)
    assert MaxEnt().fit(tmp_path).classes_.tolist() == ["neg", "pos"]
    (tmp_path / "b" / "part").write_text("The cat\nA dog\n" * 3)
    with pytest.raises(InputError, match="such as a and b, may be classes"):
        MaxEnt().fit(tmp_path)
    assert MaxEnt(file_format="folders").fit(tmp_path).classes_.tolist() == ["a", "b"]


def test_saving_and_pickling(saved, tmp_path):
    model = MaxEnt().fit(TEXTS, LABELS)
    for copy in trfkit.load(saved), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict_proba(TEXTS), model.predict_proba(TEXTS))
    kept = store.read(saved)
    for name in "buckets", "idf":
        arrays = {**kept.arrays, name: -kept.arrays[name]}
        store.write(tmp_path / "bad", store.Contents("maxent", kept.meta, arrays))
        with pytest.raises(ModelFileError, match="damaged"):
            trfkit.load(tmp_path / "bad")


def test_a_line_loses_its_first_word_only_if_that_is_a_label(command, saved):
    def top(lines):
        return command("maxent", "predict", saved, "--top", 1, stdin=lines).stdout

    raw = top("good film\nbad film\n")
    assert raw.split()[::2] == ["pos", "neg"]
    assert (
        top("? good film\npos bad film\n")
        == top("__label__x good film\n__label__y bad film")
        == raw
    )
    assert top("id,text,label\n1,good film,?\n2,bad film,?\n") == raw
    assert "has no labels" in command("maxent", "eval", saved, stdin="good film\n", status=1).stderr


def test_predict_adds_to_documents_and_keeps_some(command, saved):
    lines = '{"n": 1.50, "text": "good"}\n{"text": "bad"}\n'
    p = trfkit.load(saved).predict_proba(["good", "bad"])[:, 1]
    printed = command("maxent", "predict", saved, stdin=lines).stdout
    assert printed.startswith('{"n": 1.50, "text": "good", "predicted": "pos", "probability": ')
    last = {"text": "bad", "predicted": "neg", "probability": pytest.approx(1 - p[1])}
    assert json.loads(printed.splitlines()[1]) == last
    for least, count in (p[1] - 1e-4, 2), (0.5, 1), (p[0] + 1e-4, 0):
        kept = command("maxent", "predict", saved, "--keep", f"pos:{least}", stdin=lines).stdout
        assert kept.splitlines() == printed.splitlines()[:count]
    assert "--prefix" in command("maxent", "predict", saved, stdin=printed, status=1).stderr
    assert (
        "_probability" in command("maxent", "predict", saved, "--prefix", "_", stdin=printed).stdout
    )
    for keep in "pos", "other:0.5", "pos:2":
        command("maxent", "predict", saved, "--keep", keep, stdin=lines, status=2)


def test_a_folder_is_answered_in_its_own_formats(command, saved, tmp_path):
    write_lines(tmp_path / "in" / "a.jsonl", DOCUMENTS)
    parquet.write_table(pa.Table.from_pylist(DOCUMENTS), tmp_path / "in" / "b.parquet")
    command("maxent", "predict", saved, tmp_path / "in", "-o", tmp_path / "out", "--keep", "neg:.5")
    rows = parquet.read_table(tmp_path / "out" / "b.parquet").to_pylist()
    assert [(row["text"], row["predicted"]) for row in rows] == [(x, "neg") for x in TEXTS[3:]]
    assert rows == list(map(json.loads, (tmp_path / "out" / "a.jsonl").read_text().splitlines()))
    found = command.json("maxent", "eval", saved, tmp_path / "in")
    assert found == {"accuracy": 1, "examples": 12, "unseen_labels": 0}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"text": None, "label": "pos"}, "line 7: .*`field=`"),
        ({"text": "x"}, "line 7: .*`label=`"),
        ({"text": "x", "label": ["pos", "neg"]}, "line 7: .*one label"),
    ],
)
def test_a_bad_document_is_named_or_skipped(tmp_path, caplog, bad, message):
    with pytest.raises(InputError, match=message):
        MaxEnt().fit(path := write_lines(tmp_path / "d.jsonl", [*DOCUMENTS, bad]))
    assert MaxEnt(skip_bad=True).fit(path).evaluate(path)["examples"] == 6
    assert "skipped 1 bad document" in caplog.text


def test_other_refusals(tmp_path):
    (tmp_path / "several").write_text("__label__a x\n__label__a __label__b y\n")
    with pytest.raises(InputError, match="line 2: 2 labels"):
        MaxEnt().fit(tmp_path / "several")
    with pytest.raises(InputError, match="both strings and numbers"):
        MaxEnt().fit(write_lines(tmp_path / "d", [*DOCUMENTS, {"text": "x", "label": 1}]))
    with pytest.raises(InputError, match=r"line 13: the label 'Pos ' .*`label='label'`"):
        MaxEnt().fit(write_lines(tmp_path / "d", [*DOCUMENTS * 2, {"text": "x", "label": "Pos "}]))
    scores = write_lines(tmp_path / "d", [{"text": "x", "label": n / 7} for n in range(12)])
    with pytest.raises(InputError, match="12 labels for 12"):
        MaxEnt().fit(scores)
    with pytest.raises(InputError, match="put a single text in a list"):
        MaxEnt(label="label").fit(scores).predict("a text")
    with pytest.raises(InputError, match=r"X\[1\] is nan"):
        MaxEnt().fit(["a", np.nan], [0, 1])
    for options in {"ngrams": 0}, {"char_ngrams": (3, 2)}, {"char_ngrams": 4}:
        with pytest.raises(ParameterError, match="ngrams"):
            MaxEnt(**options).fit(TEXTS, LABELS)
