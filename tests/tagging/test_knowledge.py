"""Gazetteers, classes, vectors and encoders teach words that training never saw."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest

import trfkit
from trfkit._tagging.features import encoder
from trfkit._tagging.features.knowledge import Gazetteers
from trfkit._tagging.inputs.batch import TokenBatch
from trfkit._words import Tokenizer

PLACES, OTHERS = ["oslo", "lima", "kyiv"], ["sang", "ran", "slept"]
X = [["oslo", "sang"], ["ran", "lima"], ["sang", "ran"], ["lima", "oslo"]]
y = [["B-LOC" if word in PLACES else "O" for word in words] for words in X]
WORD = ["U:%x[0,0]", "U"]
VECTORS = "".join(f"{w} {1 if w in PLACES else -1} 0.{len(w)}\n" for w in PLACES + OTHERS)
FILES = [
    ("gazetteer", "oslo\n\nLima \nKYIV\n"),
    ("gazetteer", "oslo\tLOC\nlima\tLOC\nkyiv\tLOC\n"),
    ("gazetteer", json.dumps({"label": "L", "pattern": [{"LOWER": {"IN": PLACES}}]})),
    ("classes", "".join(f"{word} {int(word in PLACES)}\n" for word in PLACES + OTHERS)),
    ("gazetteer", "Type\tName\nLOC\toslo\nLOC\tlima\nLOC\tkyiv\n"),
    ("gazetteer", "oslo\t71\nlima\t52\nkyiv\t9\n"),
    ("classes", "".join(f"{int(w in PLACES)}0\t{w}\t7\n" for w in [*PLACES, "", *OTHERS])),
    ("vectors", f"8 2\nab\udce4\udcb8 0.3 0.1\n{VECTORS}b 1 0.1 0.2\n"),
    ("vectors", f"7 2\n  0.3 0.1\n{VECTORS}"),
    ("vectors", VECTORS),
    ("vectors", "6 2\n" + VECTORS.replace("\n", " \n")),
]


@pytest.mark.parametrize(("kind", "text"), FILES)
def test_a_new_word_is_known_by_the_file_that_the_model_stored(kind, text, tmp_path):
    (path := tmp_path / "knowledge").write_text(text, errors="surrogateescape")
    trained = trfkit.CRF(template=WORD, l2=0.01, **{kind: path}).fit(X, y)
    trained.save(tmp_path / "model")
    path.unlink()
    for model in trfkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained)):
        assert model.predict([["Kyiv", "slept"], ["slept", "kyiv"]]) == [
            ["B-LOC", "O"],
            ["O", "B-LOC"],
        ]


def test_phrases_are_found_as_a_plain_search_finds_them():
    rng, words = np.random.default_rng(0), np.array(["a", "b", "ab", "é", "-"])
    phrases = {tuple(rng.choice(words, rng.integers(1, 5))) for _ in range(25)}
    texts = [list(rng.choice(words, size)) for size in rng.integers(0, 90, 20)]
    table = Tokenizer.standard().cut(map(" ".join, texts)).table
    source = Gazetteers.open({"x": [" ".join(phrase).upper() for phrase in phrases]})
    rows = source.rows(TokenBatch(table, table.starts), grow=False)
    expected = [set() for _ in range(table.starts[-1])]
    for first, text in zip(table.starts, texts, strict=False):
        for start, size in np.ndindex(len(text), 5):
            if start + size <= len(text) and tuple(text[start:][:size]) in phrases:
                places = ["whole"] if size == 1 else ["first", *["middle"] * (size - 2), "last"]
                for t, place in enumerate(places, first + start):
                    expected[t] |= {"gazetteer:x:any", f"gazetteer:x:{place}"}
    found = [set(map(source.name, row)) for row in np.split(rows.attributes, rows.offsets[1:-1])]
    assert found == expected
    assert sum(map(len, expected)) > 100


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("gazetteer", "\n", "has no phrase"),
        ("gazetteer", "a\tb\tc\n", "line 1: give a phrase"),
        ("gazetteer", '{"label": "X"}\n', "line 1: write a pattern"),
        ("gazetteer", "oslo,LOC\nlima,LOC\n", "no phrase of the gazetteer .*knowledge occurs"),
        ("gazetteer", "LOC\toslo\nLOC\tlima\n", "no phrase of the gazetteer"),
        ("gazetteer", "".join(f"oslo {k}\tQ{k}\n" for k in range(10)), "10 labels for 10 phrases"),
        ("classes", "a 1\nb 2\n", "no word of the training text"),
        ("vectors", "a 1.0 2.0\n", "no word of the training text"),
        ("vectors", "a 1.0\n" + "b 1.0 2.0\n" * 3, "line 2: 3 of 4 rows"),
        ("classes", "a 1\na 2\n", "has a class already"),
        ("vectors", "a 1.0 2.0\nb 1.0\n", "line 2: expected a word and 2 finite"),
        ("vectors", "a 1.0 2.0\nb 1.0 nan\n", "line 2: expected"),
        ("vectors", "3 2\na 1.0 2.0\n", "declares 3 vectors and has 1"),
    ],
)
def test_a_bad_file_is_named(kind, text, message, tmp_path):
    (path := tmp_path / "knowledge").write_text(text)
    with pytest.raises(trfkit.InputError, match=message):
        trfkit.CRF(**{kind: path}).fit(X, y)


@pytest.mark.parametrize(
    ("listed", "written"), [("Zu\u0308rich", "Zürich"), ("Zürich", "Zu\u0308rich")]
)
def test_a_gazetteer_matches_however_accents_are_written(listed, written, tmp_path):
    (path := tmp_path / "places.csv").write_text(f'"{listed}, CH";LOC\n')
    model = trfkit.CRF(gazetteer=path).fit([[written, ",", "CH", "won"]], [[*"BIIO"]])
    assert "gazetteer:LOC:first" in {weight.attribute for weight in model.strongest_weights(None)}


def test_a_model_holds_no_path_and_no_phrase(tmp_path):
    (folder := tmp_path / "client_acme").mkdir()
    files = {"template": WORD[0], "classes": "oslo 1", "vectors": VECTORS}
    files["allowed_transitions"] = "".join(
        f"{a} {b}\n"
        for a in ("<s>", "O", "B-LOC")
        for b in ("</s>", "O", "B-LOC")
        if a + b != "<s></s>"
    )
    for name, text in files.items():
        (folder / name).write_text(text)
    gazetteer = {"places": ["oslo", "acme tower"]}
    model = trfkit.CRF(gazetteer=gazetteer, **{name: folder / name for name in files}).fit(X, y)
    model.save(tmp_path / "model")
    assert b"acme" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)
    assert trfkit.load(tmp_path / "model").classes == "classes"
    assert copy.deepcopy(model).fit(X, y).objective_ == pytest.approx(model.objective_)


def test_patterns_that_cannot_be_listed_are_counted(tmp_path, caplog):
    patterns = [{"pattern": "oslo"}, {"pattern": [{"IS_DIGIT": True}]}]
    (path := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, patterns)))
    trfkit.CRF(gazetteer=path).fit(X, y)
    assert "line 2: this pattern tests more than the words" in caplog.text


def save_network(folder, seed):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *OTHERS, "oslo", "li", "##ma"]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(pieces))
    transformers.BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=4, **sizes)
    (network := transformers.BertModel(config).eval()).save_pretrained(folder)
    return network


@pytest.mark.slow
def test_an_encoders_vector_is_the_mean_of_pieces_and_layers_in_windows(tmp_path, monkeypatch):
    network = save_network(tmp_path / "net", 0)

    def by_hand(ids):
        import torch

        states = network(torch.tensor([[2, *ids, 3]]), output_hidden_states=True).hidden_states
        return torch.stack(states[1:4]).mean(0)[0, 1:-1].detach().numpy()

    def encoded(text):
        offsets = Tokenizer.standard().cut([text]).offsets.astype(np.int64)
        starts = np.array([0, len(offsets)])
        return encoder.Transformer(str(tmp_path / "net")).encode(
            [text], offsets, starts, exact=True
        )

    pieces = by_hand([6, 9, 10, 5])
    expected = np.stack([pieces[0], pieces[1:3].mean(0), pieces[3]])
    assert encoded("ran  lima sang") == pytest.approx(expected, abs=1e-5)

    monkeypatch.setattr(encoder, "_WINDOW", 10)  # Eight pieces, with a margin of one.
    ids = np.random.default_rng(0).integers(5, 8, 14).tolist()
    expected = np.concatenate([by_hand(ids[:8])[:7], by_hand(ids[6:])[1:]])
    assert encoded(" ".join(OTHERS[k - 5] for k in ids)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_model_knows_its_encoder(tmp_path):
    save_network(tmp_path / "net", 0)
    save_network(tmp_path / "other", 1)
    trained = trfkit.CRF(template=["U"], encoder=tmp_path / "net").fit(X, y)
    assert trained.predict(X) == y
    trained.save(tmp_path / "model")
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes() + pickle.dumps(trained)
    shutil.move(tmp_path / "net", tmp_path / "moved")
    model = trfkit.load(tmp_path / "model")
    with pytest.raises(trfkit.InputError, match="a folder called net; say where"):
        model.predict(X)
    with pytest.raises(trfkit.InputError, match="is not the encoder"):
        model.set_params(encoder=tmp_path / "other").predict(X)
    assert model.set_params(encoder=tmp_path / "moved").predict(X) == y
