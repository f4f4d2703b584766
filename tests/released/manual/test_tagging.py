"""tagging.md, raw-text.md, knowledge.md and tables.md."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import trfkit
from trfkit import CRF, HMM, MEMM, TaggedFile

X = [["Ada", "Lovelace", "wrote"], ["She", "met", "Babbage"], ["Ada", "met", "Babbage"]] * 3
y = [["B-PER", "I-PER", "O"], ["O", "O", "B-PER"], ["B-PER", "O", "B-PER"]] * 3
ROWS = [list(zip(words, labels, strict=True)) for words, labels in zip(X, y, strict=True)]
TREEBANK = (
    "# text = Dogs bark\n1\tDogs\tdog\tNOUN\tNNS\t_\t2\tnsubj\t_\t_\n"
    "2\tbark\tbark\tVERB\tVBP\t_\t0\troot\t_\t_\n\n"
) * 3
OTHER_PROGRAMS = Path(__file__).parents[2] / "tagging" / "text_models"


def columns(layout="{}\t{}\n"):
    return "".join("".join(layout.format(*row) for row in rows) + "\n" for rows in ROWS)


def cells(output):
    return [line.split("\t") for line in output.splitlines() if line]


@pytest.fixture(scope="module")
def fitted():
    return CRF(l2=0.1).fit(X, y)


@pytest.fixture
def names(write, run):
    write("names.txt", columns())
    run("tagger train names.txt -o names.model")


@pytest.fixture
def chunks(write, sample):
    sentences = "".join(sample("chunks.train.txt")).split("\n\n")
    write("train.txt", "\n\n".join(sentences[:40]) + "\n\n")
    write("test.txt", "\n\n".join(sentences[40:50]) + "\n\n")


def test_the_commands(chunks, run, write):
    run("tagger train train.txt -o chunks.model --template chunk --threads 1 --seed 1 --quiet")
    assert "B-NP" in run("tagger eval chunks.model test.txt --by-label --confusion")
    scores = run("tagger eval chunks.model test.txt --json")
    assert 0.9 < scores["f1"] <= 1
    tagged = run("tagger tag chunks.model test.txt")
    assert [row[0] for row in cells(tagged)] == list(
        filter(None, Path("test.txt").read_text().splitlines())
    )
    assert "B-NP" in run("tagger weights chunks.model -n 10 --label B-NP")
    assert "I-NP" in run("tagger explain chunks.model 1 'the DT' 'dog NN'")
    write("tagged.txt", tagged)
    assert run("tagger eval --predictions tagged.txt --json")["f1"] == scores["f1"]
    assert run("tagger eval --predictions tagged.txt test.txt --strict --json")["f1"] > 0.9
    assert run("info chunks.model --json")["kind"] == "crf"

    model = CRF(template="chunk").fit(TaggedFile("train.txt"))
    assert model.evaluate(TaggedFile("test.txt")).f1 == pytest.approx(scores["f1"], abs=0.03)
    assert model.evaluate([TaggedFile("test.txt"), TaggedFile("train.txt")]).f1 > 0.9
    assert TaggedFile("tagged.txt").evaluate().f1 == scores["f1"]
    assert TaggedFile("test.txt").evaluate(TaggedFile("tagged.txt")).f1 == scores["f1"]


@pytest.mark.parametrize("preset", ["default", "pos", "ner", "documents", "chunk", "conll2000"])
def test_the_presets(preset, chunks, run):
    run(f"tagger train train.txt -o model --template {preset}")
    assert run("tagger eval model train.txt --json")["accuracy"] > 0.9


def test_segmentation(write, run):
    write("words.txt", "我们 去 公园\n今天 我们 去\n" * 5)
    run("tagger train words.txt -o model --template segment")
    assert run("tagger tag model", "我们去公园\n") == "我们 去 公园\n"
    assert trfkit.load("model").segment(["今天我们去"]) == [["今天", "我们", "去"]]


def test_conllu(write, run):
    write("train.conllu", TREEBANK)
    write("blank.conllu", TREEBANK.replace("NNS", "_").replace("VBP", "_"))
    run("tagger train train.conllu -o upos.model")
    assert list(trfkit.load("upos.model").classes_) == ["NOUN", "VERB"]
    run("tagger train train.conllu -o xpos.model --label XPOS")
    assert run("tagger tag xpos.model blank.conllu") == TREEBANK
    assert "\tConfidence=0." in run("tagger tag xpos.model blank.conllu --confidence --misc")
    write("wrong.conllu", TREEBANK.replace("VERB", "NOUN"))
    line = "tagger eval --predictions wrong.conllu train.conllu --label UPOS --json"
    assert run(line)["accuracy"] == 0.5


def test_crfsuites_text(write, run):
    write("features.txt", "B-LOC\tword\\:Lima\tsize:2\nO\tword\\:sleeps\n\n" * 3)
    run("tagger train features.txt -o model --format crfsuite")
    tagged = run("tagger tag model features.txt --format crfsuite")
    assert [row[-1] for row in cells(tagged)] == ["B-LOC", "O"] * 3
    assert trfkit.load("model").predict([[{"word": "Lima"}]]) == [["B-LOC"]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("word,tag\n" + columns("{},{}\n"), ""),
        ("\ufeff" + columns().replace("\n", "\r\n"), "--no-header --separator tab"),
        ("-DOCSTART- O\n\n" + columns("{} {}\n"), "--separator space"),
        ("Wort;Art\n" + columns('"{}";{}\n'), "--header --separator semicolon"),
        ("Art|Wort\n" + columns("{1}|{0}\n"), "--word Wort --label Art --separator pipe"),
        (columns("x,{1},{0}\n"), "--word -1 --label 1 --separator comma"),
        (columns("{}~{}\n"), "--separator '~'"),
        ("".join(f"{n},{w},{t}\n" for n, r in enumerate(ROWS) for w, t in r), "--id 0 --word 1"),
    ],
)
def test_tables(text, options, write, run):
    write("table", text)
    run(f"tagger train table -o model {options}")
    assert trfkit.load("model").predict(X) == y
    assert run(f"tagger eval model table {options} --json")["accuracy"] == 1


def test_a_tagged_file_has_each_option(write):
    rows = "".join(f"{t};{n};{w}é\n" for n, rows in enumerate(ROWS) for w, t in rows)
    write("table", "a;b;c\n" + rows, "latin-1")
    options = {"separator": "semicolon", "header": True, "word": "c", "label": 0, "id": "b"}
    data = TaggedFile("table", encoding="latin-1", missing="?", **options)
    assert CRF().fit(data).predict([["Adaé", "meté", "Babbageé"]]) == [y[2]]


def test_folders(write, run):
    write("news/a.txt", columns())
    write("news/.hidden", "{")
    write("more.txt", columns())
    Path("news/deep").mkdir()
    Path("news/deep/b.txt.gz").write_bytes(gzip.compress(columns().encode()))
    run("tagger train news/ more.txt -o model --temp-dir .")
    run("tagger tag model news/ -o tagged/")
    assert Path("tagged/a.txt").read_text() == columns("{0}\t{1}\t{1}\n")
    assert gzip.decompress(Path("tagged/deep/b.txt.gz").read_bytes()).decode() == columns(
        "{0}\t{1}\t{1}\n"
    )
    assert CRF().fit(TaggedFile("news")).evaluate(TaggedFile("news")).f1 == 1


@pytest.mark.parametrize(
    "token",
    [
        lambda word: word,
        lambda word: {"word": word, "length": len(word) / 9},
        lambda word: [word, word[0]],
    ],
)
def test_kinds_of_token(token):
    tokens = [[token(word) for word in words] for words in X]
    model = CRF(l2=0.1).fit(iter(tokens), y)
    model.save("model")
    assert trfkit.load("model").predict(tokens) == y
    assert pickle.loads(pickle.dumps(model)).predict(tokens) == y


def test_tuples_matrices_and_numbers_for_labels():
    pairs = [[(word, word[0]) for word in words] for words in X]
    assert CRF(template=["U:%x[0,0]/%x[0,1]", "B"], l2=0.1).fit(pairs, y).predict(pairs) == y
    for matrix in np.eye(3), sparse.csr_matrix(np.eye(3)):
        model = CRF(pairs="all", l2=0.1).fit([matrix], [[2, 0, 1]])
        assert model.predict([matrix]) == [[2, 0, 1]]


def test_a_template_file(write, run):
    settings = "@l2 0.1\n@pairs all\n@plateau 0.001\n@edges wapiti\n@keys names\n"
    lines = [
        *("Ué:%x[0,0]", "U1:%x[@1,0]/%x[@-1,0]", 'U2:%t[0,0,"^A"]', 'U3:%m[0,0,"^."]'),
        *("U4:%X[0,0]", 'U5:%M[0,0,".$"]', "U6:%lower[-1,0]", "U7:%prefix[0,0,2]"),
        *("U8:%suffix[0,0,2]", "U9:%shape[0,0]/%shape[0,0,2]", "Ua:%beyond[1,0]", "Ub:%x[0,*]"),
        *("B", "Bw:%x[0,0]", "*both:%x[0,0]"),
    ]
    write("own", settings + "\n".join(lines), "latin-1")
    write("names.txt", columns("{} x {}\n"))
    run("tagger train names.txt -o model --template own --template-encoding latin-1")
    weights = run("tagger weights model -n 9999")
    for attribute in "Ué:Ada", "U3:B", "U4:ada", "U7:lo", "U8:ce", "U9:Xx/Xxx", "Bw:met":
        assert attribute in weights
    own = CRF(template=["@task segmentation", "@l2 0.1", "U:%x[0,0]", "B"])
    assert own.fit(TaggedFile(write("words.txt", "ab c\nc ab\n"))).segment(["cab"]) == [["c", "ab"]]


def test_other_programs_models(run):
    shutil.copytree(OTHER_PROGRAMS, ".", dirs_exist_ok=True)
    for name in "crfpp", "wapiti-crf", "wapiti-memm":
        theirs = Path(f"{name}.tagged").read_text().splitlines()
        ours = cells(run(f"tagger tag {name}.model tokens.txt"))
        assert len(ours) == sum(bool(line) and not line.startswith("# ") for line in theirs)
        assert {row[-1] for row in ours} <= set(trfkit.load(f"{name}.model").classes_)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("lbfgs", {"memory": 10, "plateau": 1e-5, "period": 10, "sgd_passes": 20}),
        ("owlqn", {}),
        *((name, {"plateau": 0, "period": 10}) for name in ("cg-prp", "cg-fr", "steepest")),
        *((name, {"plateau": 0.01, "period": 10}) for name in ("iis", "gis")),
        ("sgd", {"rate": 0.1, "period": 10}),
        ("perceptron", {"averaging": True}),
        ("pa", {"c": 1, "variant": 1, "error_sensitive": True, "averaging": True}),
        ("arow", {"variance": 1, "gamma": 1, "averaging": True}),
        ("max-margin", {"rate": 0.1, "period": 10, "averaging": True}),
    ],
)
def test_the_trainers(algorithm, options):
    model = CRF(algorithm=algorithm, algorithm_options=options, threads=1, seed=1).fit(X, y)
    assert model.predict(X) == y
    assert model.history_
    assert model.stop_reason_ in {"converged", "plateau", "precision", "max_iterations"}


@pytest.mark.parametrize(
    "options",
    [
        "--l1 0.01 --l2 0.1 --tolerance 1e-3 --max-iterations 50",
        "--pairs all --transitions none",
        "--pairs common --transitions all --min-count 2",
        "--pairs seen --class-weight balanced --allowed-transitions bio",
        "--dev names.txt --patience 3 --no-tune",
        "--algorithm lbfgs --algorithm-option sgd_passes=2 --checkpoint run",
        "--warm-start names.model",
        "--model memm",
        "--model hmm --smoothing 0.1",
        "--model hmm --emissions bernoulli --template ner",
    ],
)
def test_the_options_of_training(options, names, run):
    run(f"tagger train names.txt -o model {options}")
    assert trfkit.load("model").predict(X) == y


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_the_arguments_of_training(kind):
    seen = []
    model = kind(
        l1=0.01, l2=0.1, pairs="all", transitions="seen", min_count=1, class_weight={"B-PER": 2}
    ).set_params(allowed_transitions="bio", patience=2, tune=False, warm_start=True)
    model.fit(X, y, sample_weight=[2] * len(X), X_dev=X, y_dev=y, callback=seen.append)
    assert model.stop_reason_ == "early_stopping"
    assert model.predict(X) == y
    assert isinstance(seen[-1], trfkit.Progress)
    assert all(hasattr(seen[-1], name) for name in ("stage", "done", "total", "metrics"))
    assert kind(tolerance=1e-3).fit(X, y, checkpoint="run").stop_reason_ == "converged"
    model = kind(l2=0.1).fit(X, y).partial_fit([["in", "Oslo"]] * 5, [["O", "B-LOC"]] * 5)
    assert model.predict([["in", "Oslo"], X[0]]) == [["O", "B-LOC"], y[0]]


def test_missing_labels(write, run):
    assert CRF().fit([*X, X[0]], [*y, [None, {"I-PER", "O"}, "O"]]).predict(X) == y
    write("partial.txt", columns() + "Ada\t?\nLovelace\tI-PER|O\nwrote\tO\n")
    run("tagger train partial.txt -o model --missing '?'")
    assert set(trfkit.load("model").classes_) == {"B-PER", "I-PER", "O"}
    pinned = run("tagger tag model --pinned --missing '?'", "Ada\tO\nmet\t?\nBabbage\t?\n")
    assert [row[-1] for row in cells(pinned)] == ["O", "O", "B-PER"]


def test_the_hmm():
    model = HMM(smoothing=0.01).fit(X, y)
    assert (model.predict(X), model.stop_reason_) == (y, "counted")
    assert np.all(np.asarray(model.log_likelihood(X)) < 0)
    assert len(HMM(states=2).fit(X).classes_) == 2
    lists = [[[word] for word in words] for words in X]
    assert HMM(emissions="bernoulli").fit(lists, y).predict(lists) == y


def test_decoding(fitted):
    [marginals] = fitted.predict_marginals(X[:1])
    assert [fitted.classes_[i] for i in marginals.argmax(1)] == y[0]
    assert marginals.sum(1) == pytest.approx(1, abs=1e-5)
    [ranked] = fitted.predict_nbest(X[:1], 27)
    assert ranked[0][0] == y[0]
    assert sum(probability for _, probability in ranked) == pytest.approx(1, abs=1e-4)
    assert np.exp(fitted.log_probability(X, y)[0]) == pytest.approx(ranked[0][1], abs=1e-4)
    assert len(fitted.predict_confidence(X)) == len(X)
    assert fitted.strongest_weights()
    assert fitted.explain(X[0], 0)
    assert np.shape(fitted.transitions_) == (3, 3)
    assert fitted.predict(X[:1], pinned=[["O", {"O", "B-PER"}, None]])[0][0] == "O"
    only = [(None, "O"), ("O", "O"), ("O", None)]
    assert fitted.predict(X[:1], allowed_transitions=only) == [["O"] * 3]
    assert fitted.predict(X, allowed_transitions="bio") == y
    model = CRF(allowed_transitions="bioes").fit(X[:1], [["B-PER", "E-PER", "S-X"]])
    assert model.predict(X[:1]) == [["B-PER", "E-PER", "S-X"]]


def test_decoding_from_the_shell(names, run, write):
    assert {len(row) for row in cells(run("tagger tag names.model names.txt --nbest 2"))} == {7}
    assert {len(row) for row in cells(run("tagger tag names.model names.txt --confidence"))} == {6}
    write("pairs", "<s> O\nO O\nO </s>\n")
    tagged = run("tagger tag names.model - --allowed-transitions pairs", "Ada\nLovelace\n")
    assert tagged.split() == ["Ada", "O", "Lovelace", "O"]


def test_evaluation(fitted, names, run):
    scores = fitted.evaluate(X, y)
    assert (scores.accuracy, scores.precision, scores.recall, scores.f1) == (1, 1, 1, 1)
    assert set(scores.by_label) == {"B-PER", "I-PER", "O"}
    assert set(scores.by_span_type) == {"PER"}
    assert np.trace(scores.confusion) == 27
    scores.plot_confusion("python.svg")
    run("tagger eval names.model names.txt --plot shell.svg")
    assert Path("python.svg").exists()
    assert Path("shell.svg").exists()


@pytest.mark.parametrize(
    ("scheme", "labels"),
    [
        ("io", "X X O X"),
        ("iob2", "B-X I-X O B-X"),
        ("iob1", "I-X I-X O I-X"),
        ("ioe2", "I-X E-X O E-X"),
        ("ioe1", "I-X I-X O I-X"),
        ("bioes", "B-X E-X O S-X"),
        ("suffix", "X-B X-I O X-B"),
    ],
)
def test_the_schemes(scheme, labels, write, run):
    predicted = [*labels.split()[:3], "O"]
    rows = zip(predicted, "abcd", labels.split(), strict=True)
    write("tagged", "".join(" ".join(row) + "\n" for row in rows))
    options = f"--word 1 --label 2 --predicted 0 --strict --scheme {scheme}"
    scores = run(f"tagger eval --predictions tagged {options} --json")
    assert (scores["precision"], scores["recall"]) == (1, 0.5)


def test_raw_text(write, sample, run):
    write("train.jsonl", "".join(sample("documents.train.jsonl", 30)))
    write("test.jsonl", "".join(sample("documents.test.jsonl", 30)))
    run("tagger train train.jsonl -o roles.model --tune --dev test.jsonl")
    assert trfkit.load("roles.model").tuned_
    assert run("tagger eval roles.model test.jsonl --json")["f1"] > 0.7
    text = "The teachers read the poem in the hall."
    tagged = json.loads(run("tagger tag roles.model", json.dumps({"id": 7, "text": text}) + "\n"))
    assert tagged["id"] == 7
    assert [span["text"] for span in tagged["spans"]] == ["The teachers", "the hall"]
    raw = run("tagger tag roles.model --format raw --html page.html", text + "\n")
    assert json.loads(raw)["spans"] == tagged["spans"]
    assert "the hall" in Path("page.html").read_text()


def test_annotate(fitted):
    documents = [{"text": "Ada wrote", "spans": [{"start": 0, "end": 3, "label": "PER"}]}]
    [found] = CRF().fit(documents).annotate(["Ada wrote again"])
    assert 0 < found["spans"][0].pop("confidence") <= 1
    assert found == {
        "text": "Ada wrote again",
        "spans": [{"start": 0, "end": 3, "label": "PER", "text": "Ada"}],
    }
    assert fitted.annotate(["Ada Lovelace wrote"])[0]["spans"][0]["text"] == "Ada Lovelace"


SPAN = {"start": 0, "end": 3}


@pytest.mark.parametrize(
    "document",
    [
        {"text": "Ada wrote", "spans": [SPAN | {"label": "PER"}], "answer": "accept"},
        {"data": "Ada wrote", "label": [[0, 3, "PER"]]},
        {"text": "Ada wrote", "entities": [{"start_offset": 0, "end_offset": 3, "label": "PER"}]},
        {"text": "Ada wrote", "ents": [SPAN | {"label": "PER"}]},
        {"text": "Ada wrote", "spans": {"sc": [SPAN | {"label": "PER"}]}},
        ["Ada wrote", {"entities": [[0, 3, "PER"]]}],
        {
            "data": {"text": "Ada wrote"},
            "annotations": [{"result": [{"value": SPAN | {"labels": ["PER"]}}]}],
        },
        {"text": "Ada wrote", "label": [SPAN | {"text": "Ada", "labels": ["PER"]}]},
    ],
)
def test_the_exports_of_annotation_tools(document, write):
    for path in write("a.jsonl", json.dumps(document)), write("a.json", json.dumps([document])):
        [found] = CRF().fit(TaggedFile(path)).annotate(["Ada wrote"])
        assert [(span["text"], span["label"]) for span in found["spans"]] == [("Ada", "PER")]


def test_outside_knowledge(write, run):
    """Only the knowledge links the new word to those of training."""
    write("train.txt", "Oslo\tB-LOC\n\nRome\tB-LOC\n\nbread\tO\n\nmilk\tO\n\nsoup\tO\n\n" * 3)
    write("own", "@l2 0.1\nUbias\n")
    write("phrases.txt", "oslo\tPLACE\nrome\tPLACE\nlima\tPLACE\n")
    write("patterns.jsonl", '{"label": "FOOD", "pattern": [{"LOWER": "bread"}]}\n')
    groups = {"oslo": 1, "rome": 1, "lima": 1, "bread": 0, "milk": 0, "soup": 0, "rice": 0}
    write("classes.txt", "".join(f"{word}\t{n}\n" for word, n in groups.items()))
    write("words.vec", "7 2\n" + "".join(f"{w} {n} {1 - n}\n" for w, n in groups.items()))
    new, right = [["Lima"], ["rice"]], [["B-LOC"], ["O"]]
    for option in (
        "--gazetteer phrases.txt --gazetteer patterns.jsonl",
        "--classes classes.txt",
        "--vectors words.vec",
    ):
        run(f"tagger train train.txt -o model --template own {option} --no-tune")
        assert trfkit.load("model").predict(new) == right
    for knowledge in (
        {"gazetteer": {"places": ["oslo", "rome", "lima"]}},
        {"classes": groups},
        {"vectors": {word: [n, 1 - n] for word, n in groups.items()}},
    ):
        assert CRF(template="own", **knowledge).fit(TaggedFile("train.txt")).predict(new) == right
