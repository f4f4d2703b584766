"""Adapting learns a new text's words, and keeps the old model's."""

import pytest

import trfkit
from tests.released import zoo
from trfkit import NgramLanguageModel, TRFLanguageModel
from trfkit._io.folders import DATA

OLD = (DATA / "samples/text.train.txt").read_text().splitlines()[:200]
NEW = [f"The {who} wears {what}!" for who in ("sailor", "model") for what in ("Jeans", "denim")] * 9
MODELS = {
    "ngram": lambda: NgramLanguageModel(3),
    "pieces": lambda: NgramLanguageModel(3, tokenizer="pieces:60"),
    "characters": lambda: NgramLanguageModel(4, characters=True),
    "trf": lambda: TRFLanguageModel(classes=4, max_iterations=8, threads=1),
}


@pytest.mark.parametrize("kind", MODELS)
def test_new_words_are_learnt_in_the_models_form(command, tmp_path, kind):
    (old := MODELS[kind]().fit(OLD)).save(tmp_path / "old")
    arguments = "lm", "adapt", tmp_path / "old", "-o", tmp_path / "new", "--max-iterations", 8
    command(*arguments, stdin="\n".join([*NEW, "?", "!"]))
    new = trfkit.load(tmp_path / "new")
    assert new.score("the model wears jeans") > new.score("the model wears jeenz") + 5
    assert new.score("The MODEL wears denim.") == new.score("the model wears denim")
    assert new.perplexity(NEW) < old.perplexity(NEW) / 3
    assert new.perplexity(OLD) < NgramLanguageModel(3).fit(NEW).perplexity(OLD) / 3


def test_one_line_is_enough_and_a_mixture_adapts_again():
    old = NgramLanguageModel(2).fit(OLD)
    twice = trfkit.adapt(trfkit.adapt(old, ["blue jeans"]), ["red socks"], valid=OLD)
    assert [word in twice for word in ("sailor", "jeans", "socks")] == [True] * 3
    assert twice.weights_ == pytest.approx([0.96, 0.02, 0.02], abs=0.01)
    assert "jeans" not in old
    with pytest.raises(trfkit.InputError, match="no words"):
        trfkit.adapt(old, ["", "..."])


@pytest.mark.parametrize(("name", "level"), [("trf", "word"), ("trf-compact", "sentence")])
def test_an_earlier_releases_trf_adapts(command, tmp_path, name, level):
    arguments = zoo.FOLDERS[1] / f"{name}.model", "-o", tmp_path / "new", "--max-iterations", 8
    assert command.json("lm", "adapt", *arguments, stdin="blue jeans\n" * 20)["level"] == level
    new = trfkit.load(tmp_path / "new")
    assert new.score("blue jeans") > new.score("blue jeenz") + 5
