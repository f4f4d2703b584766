import subprocess
import sys

import pytest

import trfkit

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

TEXT = "Ada  Lovelace met Babbage."


def pipeline(model, folder, **config):
    model.save(folder / "model")
    nlp = spacy.blank("en")
    nlp.add_pipe("trfkit", config={"model": str(folder / "model"), **config})
    return nlp


@pytest.fixture(params=["documents", "tokens"])
def names(request):
    if request.param == "documents":
        return trfkit.CRF().fit([{"text": TEXT, "label": [[0, 13, "PER"], [18, 25, "PER"]]}])
    words = ["Ada", "Lovelace", "met", "Babbage", "."]
    return trfkit.CRF().fit([words], [["B-PER", "I-PER", "O", "B-PER", "O"]])


def test_entities_are_set_beside_those_that_are_there(names, tmp_path):
    nlp = pipeline(names, tmp_path)
    empty, doc = nlp.pipe(["", TEXT])
    assert not empty.ents
    assert [(x.text, x.label_) for x in doc.ents] == [("Ada  Lovelace", "PER"), ("Babbage", "PER")]
    assert all(0.5 < score < 1 for score in doc.spans["trfkit"].attrs["scores"])
    nlp.add_pipe("entity_ruler", first=True).add_patterns([{"label": "X", "pattern": "Ada"}])
    assert [x.label_ for x in nlp(TEXT).ents] == ["X", "PER"]
    assert nlp.pipe_labels["trfkit"] == ["PER"]


def test_spacys_own_json_trains_a_model(names, tmp_path):
    model = trfkit.CRF().fit([pipeline(names, tmp_path)(TEXT).to_json()])
    assert [x["text"] for x in model.annotate([TEXT])[0]["spans"]] == ["Ada  Lovelace", "Babbage"]


@pytest.mark.parametrize(("config", "attribute"), [({}, "tag_"), ({"sets": "pos"}, "pos_")])
def test_tags_are_set(config, attribute, tmp_path):
    model = trfkit.CRF().fit([["Ada", "wrote"]], [["PROPN", "VERB"]])
    doc = pipeline(model, tmp_path, **config)("Ada  wrote")
    assert [getattr(token, attribute) for token in doc] == ["PROPN", "", "VERB"]


def test_spacy_scores_the_component(names, tmp_path):
    nlp = pipeline(names, tmp_path)
    example = spacy.training.Example.from_dict(nlp.make_doc(TEXT), {"entities": [(18, 25, "PER")]})
    scores = nlp.evaluate([example])
    assert (scores["ents_p"], scores["ents_r"]) == (0.5, 1)
    assert scores["ents_per_type"]["PER"]["f"] == scores["ents_f"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("sets", ["tag", "pos"])
def test_spacy_scores_tags(sets, tmp_path):
    model = trfkit.CRF().fit([["Ada", "wrote"]], [["PROPN", "VERB"]])
    nlp = pipeline(model, tmp_path, sets=sets)
    right = {"tags": ["NOUN", "VERB"], "pos": ["NOUN", "VERB"]}
    example = spacy.training.Example.from_dict(nlp.make_doc("Ada wrote"), right)
    assert nlp.evaluate([example])[f"{sets}_acc"] == 0.5


def test_a_saved_pipeline_ignores_what_is_now_at_the_models_path(names, tmp_path):
    pipeline(names, tmp_path, sets="ents").to_disk(tmp_path / "pipeline")
    for replace in (
        lambda path: path.write_text("notes"),
        trfkit.CRF().fit([["Ada"]], [["PROPN"]]).save,
        trfkit.CRF().fit([["Ada"]], [["B-X"]]).save,
    ):
        (tmp_path / "model").unlink()
        replace(tmp_path / "model")
        nlp = spacy.load(tmp_path / "pipeline")
        assert nlp.pipe_labels["trfkit"] == ["PER"]
        assert [span.label_ for span in nlp(TEXT).ents] == ["PER", "PER"]


def test_a_saved_pipeline_holds_the_model_and_needs_no_import(tmp_path):
    nlp = pipeline(trfkit.CRF().fit([{"text": TEXT, "label": [[18, 25, "PER"]]}]), tmp_path)
    nlp.to_disk(tmp_path / "pipeline")
    data = nlp.to_bytes()
    (tmp_path / "model").unlink()
    copy = spacy.util.load_model_from_config(nlp.config).from_bytes(data)
    assert [span.text for span in copy(TEXT).ents] == ["Babbage"]
    code = f"import spacy; print(spacy.load({str(tmp_path / 'pipeline')!r})({TEXT!r}).ents)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(Babbage,)\n"
