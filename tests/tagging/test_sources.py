"""A new kind of feature needs nothing of the trainers, the decoders or the model file."""

import pickle

import numpy as np
import pytest

import trfkit
from trfkit._io.features import Rows
from trfkit._tagging.features import combined
from trfkit._tagging.features.source import FeatureSource

VECTORS = {"oslo": [1.5, 0, 0], "lima": [1, 0.25, 0], "sang": [-1, 0.5, 0], "ran": [-0.5, 0, 0]}
VECTORS |= {"kyiv": [1.25, 0, 0], "slept": [-1, 0, 0], "ada": [0, 0, 2]}
X = [["oslo", "sang"], ["ran", "lima"], ["sang", "ran", "oslo"], ["lima"]]
y = [["LOC", "O"], ["O", "LOC"], ["O", "O", "LOC"], ["LOC"]]
WORD = ["U:%x[0,0]", "B"]


class WordVectors(FeatureSource):
    def __init__(self, words, table):
        self.words, self.table = words, table

    @classmethod
    def open(cls, argument):
        return cls(list(argument), np.array(list(argument.values()), np.float32))

    def __len__(self):
        return self.table.shape[1]

    def rows(self, batch, *, grow):
        vectors = self.table[[self.words.index(word) for word in batch.tokens.column(0)]]
        offsets = np.append(0, np.count_nonzero(vectors, 1).cumsum())
        return Rows(offsets, np.nonzero(vectors)[1].astype(np.int32), vectors[vectors != 0])

    def name(self, attribute):
        return f"vector:{attribute}"

    def state(self):
        return {"words": self.words}, {"table": self.table}

    @classmethod
    def restore(cls, meta, arrays):
        return cls(meta["words"], arrays["table"])


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(combined.KINDS, "vectors", WordVectors)


def with_vectors(model):
    model.vectors = VECTORS
    return model


def as_dicts(sequences):
    """The same features, written out."""
    return [
        [
            {f"U:{word}": 1} | {f"vector:{k}": x for k, x in enumerate(VECTORS[word]) if x}
            for word in words
        ]
        for words in sequences
    ]


def weights(model):
    return {weight[:3]: weight.weight for weight in model.strongest_weights(None)}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (trfkit.CRF, {"tolerance": 1e-9}),
        (trfkit.CRF, {"tolerance": 1e-9, "l1": 0.6}),
        (trfkit.CRF, {"algorithm": "perceptron"}),
        (trfkit.MEMM, {"tolerance": 1e-9}),
    ],
)
def test_a_source_trains_as_its_features_written_out_do(kind, options):
    model = with_vectors(kind(template=WORD, **options)).fit(X, y)
    plain = kind(**options).fit(as_dicts(X), y)
    assert weights(model) == pytest.approx(weights(plain), abs=1e-3)
    assert model.predict([["kyiv", "slept"], ["slept", "kyiv"]]) == [["LOC", "O"], ["O", "LOC"]]
    assert model.explain(["kyiv"], 0).reasons[0][0] == "vector:0"


def test_more_data_brings_new_attributes_of_every_source():
    model, plain = with_vectors(trfkit.CRF(template=WORD)), trfkit.CRF()
    for words, labels in (X, y), ([["ada", "slept"]], [["PER", "O"]]):
        model.partial_fit(words, labels)
        plain.partial_fit(as_dicts(words), labels)
    assert weights(model)["vector:2", None, "PER"] > 0
    assert weights(model) == pytest.approx(weights(plain), abs=1e-3)


def test_a_source_is_stored_in_the_model(tmp_path, monkeypatch):
    model, path = with_vectors(trfkit.CRF(template=WORD)).fit(X, y), tmp_path / "model"
    model.save(path)
    (tmp_path / "text").write_text("kyiv\nslept\n")
    for copy in trfkit.load(path), pickle.loads(pickle.dumps(model)):
        assert weights(copy) == weights(model)
        assert b"".join(copy.tag_file(tmp_path / "text")) == b"kyiv\tLOC\nslept\tO\n"
    monkeypatch.delitem(combined.KINDS, "vectors")
    with pytest.raises(trfkit.ModelFileError, match="later release"):
        trfkit.load(path)


def test_a_source_needs_words():
    with pytest.raises(trfkit.ParameterError, match="vectors reads columns"):
        with_vectors(trfkit.CRF()).fit(as_dicts(X), y)
