"""CRFsuite's model files, in both directions."""

import random
import struct
from pathlib import Path

import numpy as np
import pytest

import trfkit
from trfkit._io import crfsuite
from trfkit.compat import pycrfsuite


def opened(package, path):
    tagger = package.Tagger()
    tagger.open(path)
    return tagger


@pytest.fixture(scope="module")
def own_bytes(fit, train):
    return Path(fit(pycrfsuite, train)[1]).read_bytes()


@pytest.mark.parametrize("c1", [0, 0.5, 1e4])
def test_their_model_loads_with_the_same_tags_and_marginals(width, real, fit, train, test, c1):
    _, path = fit(real, train, c1=c1)
    theirs, model = opened(real, path), trfkit.load(path)
    X = [*test[0], [{"never": "seen"}] * 3, [{}]]
    assert model.classes_ == theirs.labels()
    assert model.predict(X) == [theirs.tag(xseq) for xseq in X]
    for xseq, marginals in zip(X, model.predict_marginals(X), strict=True):
        theirs.set(xseq)
        expected = [[theirs.marginal(y, t) for y in model.classes_] for t in range(len(xseq))]
        np.testing.assert_allclose(marginals, expected, atol=5e-6)


@pytest.mark.parametrize("c1", [0, 0.5, 1e4])
def test_crfsuite_tags_with_our_model(real, fit, train, test, c1):
    _, path = fit(pycrfsuite, train, c1=c1)
    theirs, ours = opened(real, path), opened(pycrfsuite, path)
    for xseq, yseq in zip(*test, strict=True):
        assert theirs.tag(xseq) == ours.tag(xseq)
        assert theirs.probability(yseq) == pytest.approx(ours.probability(yseq), rel=1e-4)


def test_crfsuite_finds_every_name_in_a_rewritten_file(real, fit):
    """Names of every length, for each tail of the hash, and enough of them to collide."""
    X = [[["x" * size, f"é{size}"] for size in range(1, 40)], [[str(n)] for n in range(2000)]]
    y = [["abc"[t % 3] for t in range(len(xseq))] for xseq in X]
    data = Path(fit(real, (X, y), max_iterations=3)[1]).read_bytes()
    rewritten = crfsuite.serialize(crfsuite.parse(data, "it"))
    original, copy = real.Tagger(), real.Tagger()
    original.open_inmemory(data)
    copy.open_inmemory(rewritten)
    assert vars(copy.info()) == vars(original.info())
    for name in original.info().attributes:
        original.set([[name]])
        copy.set([[name]])
        assert copy.marginal("a", 0) == original.marginal("a", 0) != pytest.approx(1 / 3)


def test_awkward_names_survive(fit):
    names = [":", "a b", "\\", "", "中", "a\nb", "a --> b", "x" * 100_000]
    X, y = [[[name]] for name in names], [[name] for name in names]
    _, path = fit(pycrfsuite, (X, y))
    assert trfkit.load(path).predict(X) == y
    assert set(opened(pycrfsuite, path).info().state_features) == {(x, x) for x in names}


def test_commands_take_their_model(command, real, fit, tmp_path):
    X, y = [[["w=a", "first"], {"w=b": 2.0}], [["w=b", "first"], ["w=a"]]], [["A", "B"], ["B", "A"]]
    _, path = fit(real, (X, y), c2=0.01)
    (data := tmp_path / "data.txt").write_text("A\tw=a\tfirst\nB\tw=b:2\n\nA\tw=b\tfirst\nA\tw=a\n")
    assert command.json("info", path)["kind"] == "crf"
    assert command.json("tagger", "eval", path, data)["accuracy"] == 0.75
    tagged = command("tagger", "tag", path, data).stdout
    assert [line.split("\t")[-1] for line in tagged.splitlines() if line] == list("ABBA")


def test_a_loaded_model_saves_and_trains_on(fit, train, test, tmp_path):
    trainer, path = fit(pycrfsuite, train)
    model = trfkit.load(path)
    model.save(tmp_path / "native.model")
    assert trfkit.load(tmp_path / "native.model").predict(test[0]) == model.predict(test[0])
    model.set_params(warm_start=True, min_count=0).fit(*train)
    optimum = trainer.logparser.last_iteration["loss"]
    assert model.objective_ == pytest.approx(optimum, rel=1e-4)
    assert model.n_iter_ < len(trainer.logparser.iterations) / 4


def patched(data, at, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, at, value)
    return bytes(changed)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a CRFsuite model"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: patched(data, 12, "<I", 101), "version 101"),
        (lambda data: patched(data, 24, "<I", 2**32 - 1), "damaged"),
        (lambda data: patched(data, 32, "<I", 2**32 - 1), "damaged"),
        (lambda data: patched(data, 64, "<I", 10**6), "does not exist"),
        (lambda data: patched(data, 72, "<d", np.nan), "impossible"),
        (lambda data: data.replace("ö".encode(), b"\xf6\xf6"), "not UTF-8"),
    ],
)
def test_damage_is_named(own_bytes, damage, message):
    with pytest.raises(trfkit.ModelFileError, match=message):
        pycrfsuite.Tagger().open_inmemory(damage(own_bytes))


def test_any_changed_byte_is_refused_or_harmless(own_bytes, test):
    rng, tagger, refused = random.Random(0), pycrfsuite.Tagger(), 0
    for at in [*range(100), *rng.sample(range(len(own_bytes)), 300)]:
        try:
            tagger.open_inmemory(patched(own_bytes, at, "B", own_bytes[at] ^ rng.randint(1, 255)))
        except trfkit.ModelFileError:
            refused += 1
        else:
            assert len(tagger.tag(test[0][0])) == len(test[0][0])
    assert refused > 50
