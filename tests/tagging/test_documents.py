"""Raw text: its tokens, the tools' layouts, spans that do not fit, and what is printed."""

import json
import logging
import pickle
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trfkit
from trfkit._tagging.inputs.tagged_file import open_input
from trfkit._words import Tokenizer

TEXT = "😀 Ada Lovelace saw 東京."
TRIPLES = [[2, 14, "PER"], [19, 21, "LOC"]]
SPANS = [{"start": a, "end": b, "label": label} for a, b, label in TRIPLES]
IN_UTF16 = [[a + 1, b + 1, label] for a, b, label in TRIPLES]
VALUES = [
    {"start": a, "end": b, "text": TEXT[a - 1 : b - 1], "labels": [x]} for a, b, x in IN_UTF16
]
RESULTS = [{"value": value, "type": "labels"} for value in VALUES]


def tokens(text, tokenizer=None):
    return [text[a:b] for a, b in (tokenizer or Tokenizer.standard()).cut([text]).offsets.tolist()]


def found(model, text):
    return [[x["start"], x["end"], x["label"]] for x in model.annotate([text])[0]["spans"]]


def write(path, documents):
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return path


@pytest.fixture(scope="module")
def model():
    return trfkit.CRF().fit([{"text": TEXT, "spans": SPANS}] * 3)


@given(st.text("aZ1,.:;'\"_ \n-é\u0301\u200dאב🙂👩🇫🇷カタ中ไ", max_size=14))
def test_tokens_end_at_unicodes_word_boundaries(text):
    words = pytest.importorskip("uniseg.wordbreak").words
    if not any(space + mark in text for space in " \n" for mark in "\u0301\u200d"):
        assert tokens(text) == [word for word in words(text) if not word.isspace()]


def test_emoji_marks_and_unspaced_scripts():
    text = "e\u0301te\u0301 👩\u200d👩\u200d👧🇫🇷🇩🇪 中文 Levi's 3.5"
    assert tokens(text) == [
        "e\u0301te\u0301",
        "👩\u200d👩\u200d👧",
        "🇫🇷",
        "🇩🇪",
        "中",
        "文",
        "Levi's",
        "3.5",
    ]


@given(st.lists(st.text(max_size=20) | st.just(f"\ud83d {TEXT}"), max_size=4))
def test_offsets_slice_the_original_text(model, texts):
    for text, document in zip(texts, model.annotate(texts), strict=True):
        assert document["text"] == text
        assert all(text[x["start"] : x["end"]] == x["text"] != "" for x in document["spans"])


@pytest.mark.parametrize(
    "document",
    [
        {"text": TEXT, "spans": [*SPANS, {**SPANS[0], "label": "X", "answer": "reject"}]},
        {"id": 1, "text": TEXT, "label": TRIPLES},
        {"id": 1, "data": TEXT, "label": IN_UTF16},
        {
            "text": TEXT,
            "entities": [{"start_offset": a, "end_offset": b, "label": x} for a, b, x in IN_UTF16],
        },
        {"text": TEXT, "ents": SPANS, "tokens": []},
        [TEXT, {"entities": TRIPLES}],
        {"data": {"body": TEXT}, "annotations": [{"result": []}, {"result": RESULTS}]},
        {"text": TEXT, "ner": VALUES},
    ],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_each_tools_layout(document, as_array, tmp_path, caplog):
    rejected = {"text": TEXT, "spans": [{**SPANS[0], "label": "X"}], "answer": "reject"}
    path = write(tmp_path / "export", documents := [document] * 3 + [rejected])
    if as_array:
        path.write_text(json.dumps(documents, indent=1))
    model = trfkit.CRF().fit(path)
    assert sorted(model.classes_) == ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]
    assert found(model, TEXT) == TRIPLES
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_spans_that_do_not_fit_are_named_and_count_as_missed(model, caplog):
    spans = [{"start": 3, "end": 14, "label": "PER"}, SPANS[1], {**SPANS[1], "end": 20}]
    result = model.evaluate([{"text": TEXT, "spans": spans}])
    assert (result.precision, result.recall) == pytest.approx((1 / 2, 1 / 3))
    assert "1 of 3 spans start or end inside a token" in caplog.text
    assert "'da Lovelace' (PER, 3 to 14)" in caplog.text
    assert "1 of 3 spans overlap" in caplog.text


def test_the_tokeniser_follows_the_spans_and_is_saved(tmp_path):
    trained = trfkit.CRF().fit([{"text": "Ada's notes", "label": [[0, 3, "PER"]]}] * 3)
    trained.save(tmp_path / "model")
    for model in trfkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained)):
        assert found(model, "Ada's notes") == [[0, 3, "PER"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "ab", "spans": [{"start": 0, "end": 9, "label": "X"}]}', "has 2 characters"),
        ('{"text": "ab", "spans": [{"start": 1, "end": 1, "label": "X"}]}', "must end after"),
        ('{"text": "ab", "spans": [{"start": 0, "end": 2}]}', "needs two whole numbers"),
        (
            '{"text": "a b", "spans": [{"start": 0, "end": 1, "label": "X", "text": "b"}]}',
            "has 'a'",
        ),
        ('{"body": "ab"}', 'no string under "text"'),
        ('{"text": "ab"', "not JSON"),
    ],
)
def test_a_bad_document_is_named(line, message, command, tmp_path):
    (path := tmp_path / "in.jsonl").write_text(
        json.dumps({"text": TEXT, "spans": SPANS}) + f"\n{line}\n"
    )
    error = command("tagger", "train", path, "-o", tmp_path / "model", status=1).stderr
    assert "line 2" in error
    assert message in error


def test_tag_keeps_other_keys_and_gives_the_spans_probabilities(model, command, tmp_path):
    model.save(saved := tmp_path / "model")
    path = write(tmp_path / "in.jsonl", [{"id": 7, "text": TEXT, "spans": []}, {"text": ""}])
    first, empty = map(json.loads, command("tagger", "tag", saved, path).stdout.splitlines())
    assert (first["id"], empty) == (7, {"text": "", "spans": []})
    expected = [span.probability for span in model.predict_confidence([tokens(TEXT)])[0].spans]
    assert [span["confidence"] for span in first["spans"]] == pytest.approx(expected, abs=1e-6)
    raw = command("tagger", "tag", saved, "--format", "raw", stdin=f"{TEXT}\n\n").stdout
    assert list(map(json.loads, raw.splitlines())) == [
        {"text": TEXT, "spans": first["spans"]},
        empty,
    ]


def test_on_the_page_a_users_text_stays_text(command, tmp_path):
    text, label = "<script>x</script> &amp; Ada", '"><img src=x>'
    trfkit.CRF().fit([{"text": text, "label": [[25, 28, label]]}] * 3).save(saved := tmp_path / "m")
    page = command("tagger", "tag", saved, "--format", "raw", "--html", stdin=text).stdout
    tags, shown, parser = {}, [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update({tag: dict(attributes)})
    parser.handle_data = shown.append
    parser.feed(page.partition("<body>")[2])
    assert set(tags) == {"p", "mark"}
    assert tags["mark"]["data-label"] == label
    assert "".join(shown).strip() == text


def test_a_tagger_of_words_annotates_each_token():
    model = trfkit.CRF().fit([["Ada", "wrote"]], [["NOUN", "VERB"]])
    assert found(model, " Ada  wrote") == [[1, 4, "NOUN"], [6, 11, "VERB"]]


@pytest.mark.slow
def test_tuning_finds_more_of_the_sparse_entities(corpora):
    train, dev = (
        trfkit.TaggedFile(corpora / f"wnut17/{x}.conll.xz").read() for x in ("train", "dev")
    )
    train, halves = [part[:800] for part in train], [[part[k::2] for part in dev] for k in (0, 1)]
    plain = trfkit.CRF().fit(*train)
    tuned = trfkit.CRF(tune=True, l2=0.4).fit(*train, X_dev=halves[0][0], y_dev=halves[0][1])
    assert plain.tuned_ is None
    assert tuned.tuned_["l2"] == 0.4
    assert tuned.tuned_["score"] == pytest.approx(tuned.evaluate(*halves[0]).f1, abs=0.02)
    assert tuned.evaluate(*halves[1]).f1 > plain.evaluate(*halves[1]).f1 + 0.05


def test_cross_validation_does_not_see_what_it_holds_out():
    """Each entity is a word that occurs once, among others like it, so none can be foreseen."""
    words = [f"{number:03}" for number in range(400)]
    X = [words[k::100] for k in range(100)]
    y = [["B-X" if k * k // 7 % 4 == place else "O" for place in range(4)] for k in range(100)]
    model = trfkit.CRF(template=["U:%x[0,0]", "U"], tune=True).fit(X, y)
    assert model.tuned_["score"] < 0.5


@pytest.mark.parametrize(
    "document",
    [
        {"text": TEXT, "ents": [], "spans": {"sc": SPANS}},
        {"text": TEXT, "entities": [], "label": TRIPLES},
        {
            "body": TEXT,
            "annotation_id": 1,
            "created_at": "",
            "who": VALUES[:1],
            "where": VALUES[1:],
        },
    ],
)
def test_no_list_of_spans_hides_another(document, model, tmp_path):
    assert model.evaluate(write(tmp_path / "in.jsonl", [document])).f1 == 1


def test_a_document_with_no_list_of_spans_is_ambiguous(model, tmp_path):
    path = write(tmp_path / "in", [{"text": TEXT, "spans": SPANS}, {"text": f"{TEXT} "}])
    with pytest.raises(trfkit.InputError, match=r"line 2.*unannotated='skip'"):
        model.evaluate(path)
    for treatment, precision in ("skip", 1), ("empty", 0.5):
        assert model.evaluate(trfkit.TaggedFile(path, unannotated=treatment)).precision == precision
    accepted = [{"text": TEXT, "spans": SPANS}, {"text": f"{TEXT} ", "answer": "accept"}]
    assert model.evaluate(accepted).precision == 0.5


def spans_read(documents, file=None):
    """The texts and labels of the spans that training would get."""
    source = open_input(file or documents)
    return [
        [(each.text[span.start : span.end], span.label) for span in each.spans]
        for batch in source._corpus.batches(merge=True)
        for each in batch
    ]


LINES = "Hé 😀\r\nall\r\nsee Mira Sen in Oslo."


@pytest.mark.parametrize("quoted", [False, True])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, -1), (1, 1), (1, 0)])
@pytest.mark.parametrize(
    "length",
    [
        len,
        lambda text: len(text.encode()),
        lambda text: len(text.encode("utf-16-le")) // 2,
        lambda text: len(text.replace("\r", "")),
    ],
)
def test_offsets_are_settled_by_the_spans(length, before, after, quoted):
    documents = []
    for text in LINES, "Then Mira Sen left Oslo for good":
        spans = []
        for name in "Mira Sen", "Oslo":
            start = length(text[: text.index(name)])
            span = {"start": start + before, "end": start + len(name) + after, "label": "X"}
            spans.append(span | {"text": name} if quoted else span)
        documents.append({"text": text, "spans": spans})
    assert spans_read(documents) == [[("Mira Sen", "X"), ("Oslo", "X")]] * 2


def studio(data, **value):
    return {"data": data, "annotations": [{"result": [{"value": value | {"labels": ["PER"]}}]}]}


@pytest.mark.parametrize(
    "document",
    [
        {"text": "I saw Mira Sen", "tokens": ["I", "saw", "Mira", "Sen"], "ents": [[2, 4, "PER"]]},
        studio(
            {"source": "Mira Sen's page", "ner": "I, Mira Sen"}, start=3, end=11, text="Mira Sen"
        ),
        {"text": "Mira Sen left", "label": [[0, 4, "B-PER"], [5, 8, "I-PER"], [9, 13, "O"]]},
        {"text": "Mira Sen", "spans": [], "entities": [[0, 8, "PER"]]},
        {"text": "Mira Sen", "entities": [{"start": 0, "end": 8, "entity": "PER", "value": "M"}]},
        {"text": "Mira Sen", "entities": [{"start": 0, "end": 8, "entity_group": "PER"}]},
        {"classes": ["PER"], "annotations": [["Mira Sen", {"entities": [[0, 8, "PER"]]}], None]},
    ],
)
def test_other_layouts(document, tmp_path):
    assert spans_read(None, write(tmp_path / "in", [document])) == [[("Mira Sen", "PER")]]


@pytest.mark.parametrize(
    ("document", "cause", "option"),
    [
        (studio({"text": "/data/upload/1/note.txt"}, start=1, end=5), "path or URL", None),
        (
            {"text": "Miranda left", "spans": [[2, 5, "X"]]},
            "inside a word",
            {"offsets": "characters"},
        ),
        ({"text": "😀在東京的人", "label": [[3, 5, "X"]]}, "UTF-16", {"offsets": "utf-16"}),
        (
            {"text": "a b", "spans": [[0, 1, "X"]], "ents": [[2, 3, "X"]]},
            "differ",
            {"label": "ents"},
        ),
    ],
)
def test_what_the_spans_leave_open_is_refused(document, cause, option, tmp_path):
    with pytest.raises(trfkit.InputError, match=cause):
        spans_read(None, path := write(tmp_path / "in", [document]))
    assert not option or spans_read(None, trfkit.TaggedFile(path, **option))[0]


def test_copies_of_a_text_share_their_spans(tmp_path):
    for k, spans in enumerate([TRIPLES[:1], [], TRIPLES[1:]]):
        write(tmp_path / f"user{k}", [{"text": TEXT, "entities": spans}])
    model = trfkit.CRF().fit(tmp_path)
    assert found(model, TEXT) == TRIPLES
    rivals = model.log_probability([{"text": TEXT, "spans": spans} for spans in (SPANS, [])])
    assert rivals[0] > rivals[1]


def test_a_model_of_raw_text_reads_plain_lines_and_keeps_a_users_bytes(model, command, tmp_path):
    model.save(saved := tmp_path / "model")
    assert (
        json.loads(command("tagger", "tag", saved, stdin=TEXT).stdout) == model.annotate([TEXT])[0]
    )
    own = '"x":1e400, "n": 0.12345678901234567890123, "text": "\\u00e9"'
    tagged = command("tagger", "tag", saved, stdin=f'{{"spans": [1], {own}}}').stdout
    assert tagged.startswith(f'{{{own}, "spans": [')


@pytest.mark.parametrize("labels", ["I-P I-P O I-P", "I-P E-P O E-P", "B-P E-P O S-P"])
def test_spans_are_coded_in_the_models_scheme(labels):
    model = trfkit.CRF().fit([["Ada", "L", "wrote", "Bob"]] * 9, [labels.split()] * 9)
    assert model.score([{"text": "Ada L wrote Bob", "label": [[0, 5, "P"], [12, 15, "P"]]}]) == 1


def test_training_on_keeps_only_the_tuning_that_still_fits():
    documents = [{"text": f"{TEXT} {k}", "spans": SPANS} for k in range(20)]
    model = trfkit.CRF(algorithm="perceptron", warm_start=True).fit(documents)
    assert model.fit(documents).tuned_["l2"] == 0
    assert model.set_params(algorithm="lbfgs").fit(documents).tuned_ is None
    with pytest.raises(trfkit.ParameterError, match="leave out `gazetteer="):
        model.set_params(gazetteer={"names": ["ada"]}).fit(documents)
