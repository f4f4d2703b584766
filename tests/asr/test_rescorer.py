import copy
import json
import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import trfkit
from trfkit import InputError, NotFittedError, ParameterError, asr
from trfkit.asr._error_rates import Units, hypothesis_errors
from trfkit.asr._lists import best_rows
from trfkit.asr._weights import _Risk


def errors(rescorer, lists, references):
    return asr.ErrorRate(references, rescorer.predict(lists)).errors


def retexted(lists, change):
    texts = {utt: list(map(change, lists.texts[rows])) for utt, rows in lists._rows()}
    return asr.NBestLists(texts, lists.scores)


def planted(count, make_columns, seed=0):
    """Lists of five in which the hypothesis with the highest hidden score is right."""
    hidden, columns = make_columns(np.random.default_rng(seed).normal(size=(3, count * 5)))
    right = hidden.reshape(count, 5).argmax(1)
    lists = asr.NBestLists({f"u{at}": list("abcde") for at in range(count)}, columns)
    return lists, {f"u{at}": "abcde"[right[at]] for at in range(count)}


@pytest.mark.parametrize("models", [0, 2])
def test_the_risks_gradient_matches_finite_differences(models):
    rng = np.random.default_rng(0)
    features, parts = rng.normal(size=(3, 9)), rng.normal(size=(models, 9))
    risk = _Risk(features, rng.integers(4, size=9), np.array([0, 4, 5, 9]), parts, 1.7)
    point = rng.normal(size=3 + models)
    gradient, spare = np.zeros((2, len(point)))
    risk.evaluate(point, gradient)
    steps = 1e-6 * np.eye(len(point))
    slopes = [risk.evaluate(point + h, spare) - risk.evaluate(point - h, spare) for h in steps]
    assert gradient == pytest.approx(np.array(slopes) / 2e-6, abs=1e-7)


def test_tuning_finds_planted_weights_whatever_their_scales():
    lists, references = planted(
        500, lambda x: (x[0] - x[1], {"am": x[0] - 1e4, "cost": 1e3 * x[1], "noise": x[2]})
    )
    weights = asr.Rescorer().fit(lists, references).weights_
    found = weights["am"], 1e3 * weights["cost"], weights["noise"]
    assert found == pytest.approx((1, -1, 0), abs=0.05)


@pytest.mark.parametrize("count", [4, 200])
def test_tuning_finds_a_small_difference_between_two_columns(count):
    lists, references = planted(count, lambda x: (x[0], {"a": x[1] + x[0] / 20, "b": x[1]}))
    assert errors(asr.Rescorer().fit(lists, references), lists, references) <= count / 50


def test_an_impossible_score_does_not_set_the_scale():
    lists, references = planted(300, lambda x: (x[0] + x[1], {"am": x[0], "lm": x[1]}))
    lists.scores["am"][lists.scores["am"].argmin()] = -1e10
    assert asr.Rescorer().fit(lists, references).weights_["lm"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_useless_column_never_makes_the_tuning_lists_worse(seed, dev):
    lists, references = dev
    noisy = lists.with_scores({"noise": np.random.default_rng(seed).normal(size=len(lists.texts))})
    first_pass = asr.ErrorRate(references, lists.first_pass()).errors
    assert errors(asr.Rescorer().fit(noisy, references), noisy, references) <= first_pass


@pytest.mark.parametrize("combine", ["log-linear", "linear"])
def test_saved_weights_make_the_same_better_choices(combine, trigram, dev, held_out, tmp_path):
    models = {"good": trigram, "poor": trfkit.NgramLanguageModel(1).fit(dev[0].texts)}
    rescorer = asr.Rescorer(models, combine=combine).fit(*dev)
    lists, references = held_out
    assert errors(rescorer, *held_out) < 0.8 * asr.ErrorRate(references, lists.first_pass()).errors
    rescorer.save(tmp_path / "weights.json")
    copies = asr.Rescorer.load(tmp_path / "weights.json", models), pickle.dumps(rescorer)
    for each in copies[0], pickle.loads(copies[1]):
        assert each.predict(lists) == rescorer.predict(lists)
    with pytest.raises(InputError, match="are for the models"):
        asr.Rescorer.load(tmp_path / "weights.json", [trigram])


def test_a_linear_combination_mixes_probabilities():
    def columns(x):
        return np.log(0.8 * np.exp(x[0]) + 0.2 * np.exp(x[1])), {"p": x[0], "q": x[1]}

    lists, references = planted(1000, columns)
    rescorer = asr.Rescorer(combine="linear", lm_columns=["p", "q"]).fit(lists, references)
    assert rescorer.mixture_ == pytest.approx({"p": 0.8, "q": 0.2}, abs=0.03)
    assert errors(rescorer, lists, references) < 30


def test_lists_without_scores_fall_back_on_their_order(trigram, dev):
    bare = asr.NBestLists({utt: dev[0].texts[rows] for utt, rows in dev[0]._rows()})
    assert asr.Rescorer().predict(bare) == bare.first_pass()
    rescorer = asr.Rescorer([trigram]).fit(bare, dev[1])
    assert errors(rescorer, bare, dev[1]) < asr.ErrorRate(dev[1], bare.first_pass()).errors


@pytest.mark.parametrize("dress", [str.upper, lambda text: f'"{text.capitalize()}."'])
def test_a_model_sees_its_own_form_and_the_text_stays(dress, trigram, dev):
    dressed = retexted(dev[0], dress)
    rescorer = asr.Rescorer([trigram], fold_case=True, strip_punctuation=True).fit(dressed, dev[1])
    for plain, other in (
        (asr.Rescorer([trigram]).fit(*dev), rescorer),
        [asr.Rescorer([trigram])] * 2,
    ):
        assert other.predict(dressed) == {x: dress(y) for x, y in plain.predict(dev[0]).items()}
    words = ["The", "boat", "sails", "."] if dress is not str.upper else ["THE", "BOAT", "ZZQX"]
    lattice = asr.Lattice("u", [(at, at + 1, word, 0.0) for at, word in enumerate(words)])
    [new] = asr.Rescorer([trigram], weights={"lm1": 1}).rescore_lattices([lattice])
    assert sum(new.scores) == pytest.approx(trigram.score(" ".join(words)), abs=1e-4)


def test_a_model_that_lacks_most_words_is_refused(command, trigram_file):
    lists = "utt am text\nu -1 THE SAILOR BOAT LOADS THE\nu -1.1 THE SAILOR LOADS THE BOAT\n"
    job = "rescore", "--lm", trigram_file
    assert command(*job, stdin=lists).stdout == "u THE SAILOR LOADS THE BOAT\n"
    assert "100% of the words" in command(*job, "--as-is", stdin=lists, status=1).stderr
    assert "unknown" in command(*job, stdin="utt text\nu он был не злой человек\n", status=1).stderr


def test_saved_weights_keep_the_scores_that_they_were_tuned_on(trigram, dev, tmp_path):
    tuned = asr.Rescorer([copy.copy(trigram).set_params(as_is=True)]).fit(*dev)
    tuned.save(tmp_path / "w")
    lists = retexted(dev[0], lambda text: f"{text} zzqx")
    again = asr.Rescorer.load(tmp_path / "w", [trigram]).rescore(lists)
    assert again.scores["total"] == pytest.approx(tuned.rescore(lists).scores["total"])
    assert not trigram.as_is


def test_each_model_gets_its_own_case_and_spelling():
    models = {
        "up": trfkit.NgramLanguageModel(2).fit(["MISTER X", "X Y"]),
        "low": trfkit.NgramLanguageModel(2).fit(["mr x", "x y"]),
    }
    maps = {"up": {"mr": "mister", "[noise]": ""}, "low": {"[NOISE]": ""}}
    rescorer = asr.Rescorer(models, fold_case=True, word_maps=maps)
    scored = rescorer.add_scores(asr.NBestLists({"u": ["Mr [noise] x"]}))
    assert scored.scores["up"] == [models["up"].score("MISTER X")]
    assert scored.scores["low"] == [models["low"].score("mr x")]
    assert scored.texts == ["Mr [noise] x"]


def test_the_error_curve_passes_through_the_tuned_point(trigram, dev):
    rescorer = asr.Rescorer([trigram]).fit(*dev)
    rate = asr.ErrorRate(dev[1], rescorer.predict(dev[0])).rate
    weights, rates = rescorer.error_curve(*dev)
    assert np.interp(rescorer.weights_["lm1"], weights, rates) == pytest.approx(rate)
    assert rates[0] > rate


def test_misuse(trigram, dev, write):
    with pytest.raises(NotFittedError):
        asr.Rescorer().save(write("w", ""))
    with pytest.raises(ParameterError, match="no references"):
        asr.Rescorer().fit(dev[0])
    with pytest.raises(InputError, match="see read_nbest"):
        asr.Rescorer().fit("dev.tsv", dev[1])
    with pytest.raises(InputError, match="see read_nbest"):
        asr.Rescorer().predict("test.tsv")
    with pytest.raises(ParameterError, match="both a model and a score column"):
        asr.Rescorer({"am": trigram}).predict(dev[0])
    with pytest.raises(InputError, match="same score columns"):
        asr.Rescorer().fit(*dev).predict(dev[0].with_scores({"extra": dev[0].scores["am"]}))
    with pytest.raises(InputError, match="upgrade"):
        asr.Rescorer.load(write("w", json.dumps({"format": "trfkit-weights", "format_version": 2})))


def test_the_core_imports_neither_torch_nor_matplotlib():
    code = "import sys, trfkit.asr; sys.exit(len({'torch', 'matplotlib'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_tuner_beats_a_grid_on_librispeech(librispeech, corpora):
    model = trfkit.NgramLanguageModel(5).fit(corpora / "novels/train-1m.txt.xz")
    rescorer = asr.Rescorer([model]).fit(*librispeech["dev"])
    lists, references = librispeech["dev"]
    lm, words = model.score_batch(lists.texts), np.array([len(t.split()) for t in lists.texts])
    each = hypothesis_errors(lists, references, Units())
    grid = (
        each[best_rows(lists.scores["am"] + a * lm + b * words, lists.offsets)].sum()
        for a, b in product((0.15, 0.25, 0.35), (-0.5, 0, 0.5))
    )
    assert errors(rescorer, lists, references) < min(grid)
    lists, references = librispeech["test"]
    assert asr.ErrorRate(references, rescorer.predict(lists)).rate < 0.114  # First pass: 0.1172.
