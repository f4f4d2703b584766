"""Files as people bring them give the clean file's model, or a refusal that names the option."""

import csv
import io
import re

import numpy as np
import pytest

import trfkit
from benchmarks.maxent_data import write_task
from trfkit import MaxEnt
from trfkit._io import text

TEXTS = ["a good film", "such fine acting", "one bad film", "dull dull plot", "good plot"]
TEXTS += ["the bad acting", "fine work", "very dull work", "quite good", "so bad", "bad", "fine"]
ROWS = [("pos" if "good" in line or "fine" in line else "neg", line) for line in TEXTS]


def each(form):
    return "".join(form.format(n=n, y=y, text=line) + "\n" for n, (y, line) in enumerate(ROWS))


CLEAN = each("{y} {text}")


@pytest.fixture
def run(command, tmp_path):
    def run(job, data, *options, name="data", status=0):
        (tmp_path / name).write_text(data)
        model, data = tmp_path / "model", tmp_path / name
        arguments = (data, "-o", model, "--quiet") if job == "train" else (model, data)
        return command("maxent", job, *arguments, *options, status=status)

    return run


def assert_same(model, expected):
    assert (model.attributes_, [*model.classes_]) == (expected.attributes_, [*expected.classes_])
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "form", "options", "unaided"),
    [
        ("", "{y}\t{text}", [], None),
        ("", '{y},"{text}"', [], None),
        ("label text\n", "{y} {text}", [], None),
        ("Reviews\n\nID;Text;Label\n", "{n};{text};{y}", [], None),
        (",sentence,class\n", "{n},{text},{y}", [], None),
        ("", "{y},{text}", ["--separator", "comma"], "--separator comma"),
        ("", "{text} {y}", ["--label", -1], "--label -1"),
        ("", "{text}\t{y}", ["--separator", "tab", "--label", -1], "--separator tab"),
        ("", "{text};{y}", ["--separator", ";", "--label", -1], "--separator semicolon"),
        ("", '"{text}",{y}', ["--label", -1], "--label -1"),
        ("index,content,labels\n", "{n},{text},{y}", [], None),
        ("", "{n} {y} {text}", ["--id", 0], r"12 label\(s\) for 12 examples; .*--label"),
        ("", "{y}|{n}|{text}", ["--separator", "pipe", "--word", 2], "--separator pipe"),
        ("My film reviews\n", "{y} {text}", ["--header"], "line 1: .*--header"),
        ("stars\tbody\n", "{y}\t{text}", ["--header"], "line 1: .*--header"),
        ("body,stars\n", "{text},{y}", ["--label", "stars"], "--separator comma"),
    ],
)
def test_the_clean_files_model_or_the_options_name(run, tmp_path, header, form, options, unaided):
    data = header + each(form)
    if unaided:
        assert re.search(unaided, run("train", data, status=1).stderr)
    assert not run("train", data, *options).stderr
    expected = MaxEnt().fit([line.split() for line in TEXTS], [y for y, _ in ROWS])
    assert_same(trfkit.load(tmp_path / "model"), expected)

    # Later files need no options, with or without the header and the label.
    answers = each("{y}")
    for later in (each(form), data if "My" not in header else each(form)):
        result = run("predict", later)
        assert (result.stdout, result.stderr) == (answers, "")
        assert '"accuracy": 1.0' in run("eval", later, "--json").stdout
    unlabelled = re.sub(r"^\{y\}.|.\{y\}", "", form)
    if '"' not in form:
        assert run("predict", each(unlabelled), "--no-label").stdout == answers
    if not form.endswith(" {y}") and not form.startswith("{n} "):
        assert run("predict", CLEAN).stdout == answers


def test_a_row_of_totals_is_no_class(run):
    data = "label,height\n" + "big,1.9\nsmall,1.5\n" * 5 + "Total,17\n"
    assert (
        "line 12: the label 'Total' starts a row of totals" in run("train", data, status=1).stderr
    )


def test_labels_with_spaces(run, tmp_path):
    data = each("very {y}\t{text}")
    assert "--separator tab" in run("train", data, status=1).stderr
    run("train", data, "--separator", "tab")
    assert run("predict", data).stdout == each("very {y}")
    assert "line 2: the label is empty" in run("eval", "very pos\ta\n\tb\n", status=1).stderr


@pytest.mark.parametrize("line", ["pos pick the id, label, text, and go", "topic text"])
@pytest.mark.parametrize("after", ["neg dull\npos fine\n", ""])
def test_an_example_with_the_words_of_a_header_stays(tmp_path, line, after):
    (tmp_path / "data").write_text(data := f"neg bad\n{line}\n{after}")
    rows = [each.split() for each in data.splitlines()]
    expected = MaxEnt().fit([row[1:] for row in rows], [row[0] for row in rows])
    assert_same(model := MaxEnt().fit(tmp_path / "data"), expected)
    assert len(model.predict(tmp_path / "data")) == len(rows)


def test_the_row_after_an_open_quote_stays_at_the_end_of_a_block(run):
    run("train", CLEAN)
    assert run("predict", 'pos\t" good\nneg\tbad\n').stdout == "pos\nneg\n"


def test_a_text_of_two_usual_names_gets_its_prediction(run):
    run("train", CLEAN)
    assert len(run("predict", "review text\ngood\n", "--no-label").stdout.split()) == 2
    assert not run("predict", "Well, a good film\n", "--no-label").stderr


def test_no_header_is_remembered(run):
    data = "topic text\nother words\n"
    run("train", data, "--no-header")
    assert run("predict", data).stdout == "topic\nother\n"
    assert run("predict", data, "--header").stdout == "other\n"


def test_a_table_without_labels_is_named(run):
    run("train", CLEAN)
    assert "--no-label" in run("predict", "id,text\n1,good\n", status=1).stderr
    assert run("predict", "id,text\n1,good\n", "--no-label").stdout == "pos\n"


def test_a_byte_order_mark_on_a_later_line(run, tmp_path):
    run("train", "\ufeffyes a\nno b\n\ufeffyes c\n")
    assert trfkit.load(tmp_path / "model").classes_.tolist() == ["no", "yes"]


def test_named_columns_are_the_same_rows_in_dicts(run, tmp_path):
    run("train", "from,to,way\na,b,out\nb,a,back\n", "--label", "way")
    dicts = [{"from": "a", "to": "b"}, {"from": "b", "to": "a"}]
    assert_same(trfkit.load(tmp_path / "model"), MaxEnt().fit(dicts, ["out", "back"]))
    for later, options in [
        ("Way,To,From\n?,a,b\n", []),
        ("b,a,?\n", []),
        ("b,a\n", ["--no-label"]),
    ]:
        assert run("predict", later, *options).stdout == "back\n"
    assert "no column 'to'" in run("predict", "from,way\nb,?\n", status=1).stderr


@pytest.mark.parametrize(
    ("data", "names"),
    [
        ("hot temp:30.5 sun\ncold temp:-2 sun\n", ["temp", "sun"]),
        ("hot 30.5 1.0\ncold -2.0 1.0\n", ["0", "1"]),
        ("label,id,temp,sky\nhot,1,30.5,sun\ncold,2,-2,sun\n", ["temp", "sky:sun"]),
    ],
)
def test_values(run, tmp_path, data, names):
    if data.startswith("label"):
        assert not run("train", data).stderr
    else:
        assert "--format values" in run("train", data, status=1).stderr
        assert not run("train", data, "--format", "values").stderr
    dicts = [dict(zip(names, row, strict=True)) for row in ([30.5, 1], [-2, 1])]
    assert_same(trfkit.load(tmp_path / "model"), MaxEnt().fit(dicts, ["hot", "cold"]))


@pytest.mark.parametrize(
    ("data", "attributes"),
    [
        ("len,wid,label\n" + "1.5,1.0,a\n2.1,3.0,b\n" * 3, ["len", "wid"]),
        ("label,height\na,1.91\nb,1.52\n", ["0"]),
        ("class;age;town\na;31;Oslo\nb;45;Rome\na;28;Oslo\n", ["age", "town:Oslo", "town:Rome"]),
    ],
)
def test_columns_of_numbers_under_a_header_are_values(run, tmp_path, data, attributes):
    run("train", data, name="data.csv")
    model = trfkit.load(tmp_path / "model")
    assert (model.classes_.tolist(), model.attributes_) == (["a", "b"], attributes)


def test_a_model_of_dicts_shows_which_numbers_are_values(tmp_path):
    model = MaxEnt().fit([{"km": 2, "zip": "7"}, {"km": -1}], ["far", "near"])
    (tmp_path / "data").write_text("? km:-3\n")
    expected = model.predict_proba([{"km": -3}])
    np.testing.assert_allclose(model.predict_proba(tmp_path / "data"), expected)


@pytest.mark.parametrize("bad", ["temp:nan", "temp:1e99", "temp:30,5"])
def test_a_spoilt_value_is_refused(run, bad):
    assert "line 2" in run("train", f"a x:1\nb {bad}\n", "--format", "values", status=1).stderr


@pytest.mark.parametrize("block_bytes", [64, 101, 1 << 18])
def test_quoted_cells_may_hold_line_breaks(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    rows = [(y, f'"{line}",\n\n{line}') for y, line in ROWS * 3]
    csv.writer(saved := io.StringIO()).writerows([("label", "text"), *rows])
    (tmp_path / "data").write_text(saved.getvalue())
    expected = MaxEnt().fit([line.split() for _, line in rows], [y for y, _ in rows])
    assert_same(MaxEnt().fit(tmp_path / "data"), expected)


@pytest.mark.parametrize(
    ("data", "message", "remedy"),
    [
        (each("pos {text}"), "1 label(s) for 12 examples", "--label 0"),
        (
            CLEAN + "Pos. good\n",
            "line 13: the label 'Pos.' is a class apart from 'pos'",
            "--label 0",
        ),
        (CLEAN + "pos\u00a0good\n", r"line 13: the label 'pos\xa0good' is a class", "--label 0"),
        (CLEAN + "\n```\n", "line 14: the label '```' occurs once, with no features", "--label 0"),
        (each("{y} {text} temp={n}.5"), "NAME:NUMBER", "--format text"),
        (
            "".join(f"{n % 2} 第{n}句\n" for n in range(20)),
            "no feature occurs twice",
            "--format text",
        ),
        ("out\ta\tb\nback\tb\ta\n", "the same token in two columns", "--no-header"),
        ("a good film pos\na dull film neg\nfine pos\npoor neg\n", "last column", "--label 0"),
        (
            "".join(f"w{n} w{n + 1} x\nthe the w{n}\n" for n in range(12)),
            "13 label(s)",
            "--label 0",
        ),
        ("rare one\n" + CLEAN, "may be a header or a title", "--no-header"),
    ],
    ids=range(10),
)
def test_a_doubtful_training_file_is_refused_with_a_remedy(run, data, message, remedy):
    said = run("train", data, status=1).stderr
    assert message in said
    assert remedy in said
    assert not run("train", data, *remedy.split()).stderr


@pytest.mark.parametrize(
    ("job", "data", "message", "remedy"),
    [
        ("predict", each("{text}"), "one of the model's features", "--no-label"),
        ("predict", CLEAN.upper(), "no feature that the model knows", "--format text"),
        ("eval", each("{y}! {text}"), "never saw the labels of 100%", "--label 0"),
    ],
    ids=range(3),
)
def test_a_doubtful_later_file_is_refused_with_a_remedy(run, job, data, message, remedy):
    run("train", CLEAN)
    assert re.search(f"{message}.*{remedy[:7]}", run(job, data, status=1).stderr)
    assert not run(job, data, *remedy.split()).stderr


@pytest.mark.parametrize(
    ("data", "name"),
    [("1 |f good:1\n-1 'b |f bad\n", "Vowpal"), ("% Iris\n@RELATION iris\n@data\n1,a\n", "ARFF")],
)
def test_other_programs_formats_are_named(run, data, name):
    assert name in run("train", data, status=1).stderr


def test_training_says_what_it_understood(command, tmp_path):
    said = command("maxent", "train", "-o", tmp_path / "m", stdin="a x y\nb y\na z\n").stderr
    assert said.startswith(
        "standard input: 3 examples (text in columns separated by spaces; label: column 0); "
        "2 labels: 'a' 2, 'b' 1\n"
    )


@pytest.mark.parametrize("task", ["ppattach", "trec_qc"])
def test_the_corpora_draw_no_warning(corpora, tmp_path, caplog, task):
    MaxEnt(tolerance=1).fit(write_task(corpora / task, "train", tmp_path))
    assert not caplog.text
