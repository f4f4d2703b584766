"""Column files and treebanks as people bring them: the clean result, or a named cause."""

import json
import logging

import numpy as np
import pytest

import trfkit
from trfkit import CRF, TaggedFile
from trfkit._tagging.inputs.batch import ColumnSpec, Schema
from trfkit._tagging.inputs.tagged_file import open_input

SEQUENCES = [[("Ida", "B-PER"), ("Lund", "I-PER"), ("sang", "O")], [("#", "O"), ("Oslo", "B-LOC")]]
WORDS = "Ida\nLund\nsang\n\n#\nOslo\n"
TREE = """\
1\tDogs\tdog\t{}\t_\tCase=Nom|Number=Plur\t2\tnsubj\t_\t_
2\tbark\tbark\t{}\t_\t_\t0\troot\t_\tSpaceAfter=No

"""
GOLD_TREE = TREE.format("NOUN", "VERB")


def written(row, between="\n", above=""):
    """`row` formats a token from its word, its label, its number and its sequence's number."""
    return above + between.join(
        "".join(row.format(w=w, l=label, n=n, s=s) + "\n" for n, (w, label) in enumerate(tokens, 1))
        for s, tokens in enumerate(SEQUENCES, 1)
    )


CLEAN = written("{w}\t{l}")


@pytest.fixture
def train(command, tmp_path):
    """Gives the model's path, and the warnings."""

    def run(text, *options, name="train.txt"):
        (tmp_path / name).write_text(text)
        model = tmp_path / "model"
        result = command("tagger", "train", tmp_path / name, "-o", model, "--quiet", *options)
        return model, result.stderr

    return run


def weights(path):
    return trfkit.load(path).strongest_weights(None)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (written("{w},{l}"), ""),
        (written("{w};{l}", ";\n"), ""),
        (written('"{w}"\t"{l}"'), ""),
        (written("{w} {l}", above="# Source: a novel\n"), ""),
        (written("{w}\t{l}", above="Token\tTAG\n"), ""),
        (written("{w} {l}", above="word label\n"), ""),
        (written("{l},{w}", ",\n", "label,word\n"), ""),
        (written("{w}\t{l}", above="Wort\tKlasse\n"), "--header"),
        (written("{l}\t{w}"), "--label 0"),
        (written("{l}\t{w}"), "--word 1"),
        (written("{n} {w} {l}"), "--word 1"),
        (written("{n} {w} {l}"), "--id 0"),
        (written("{n},{w},{l}", above="id,token,ner\n"), ""),
        (written("{s},{w},{l}", "", "sentence_id,words,labels\n"), ""),
        (written("{n},s{s},{w},{l}", "", ",Sentence #,Word,Tag\n"), ""),
        ("Sentence #,Word,Tag\nS1,Ida,B-PER\n,Lund,I-PER\n,sang,O\nS2,#,O\n,Oslo,B-LOC\n", ""),
        (written("{w}/{l}/{s}", ""), "--separator / --id 2 --label 1"),
    ],
)
def test_a_layout_gives_the_clean_files_model(train, command, text, options):
    expected = weights(train(CLEAN)[0])
    model, warnings = train(text, *options.split())
    assert (weights(model), warnings) == (expected, "")
    figures = command.json("tagger", "eval", model, *options.split(), stdin=text)
    assert (figures["f1"], figures["sequences"], figures["tokens"]) == (1, 2, 5)
    assert command("tagger", "tag", model, stdin=WORDS).stdout == CLEAN


def test_the_model_remembers_the_columns(train, command):
    model, _ = train(numbered := written("{n} {w} {l}"), "--word", 1)
    for text in numbered, CLEAN:
        assert command.json("tagger", "eval", model, stdin=text)["f1"] == 1
    for row in "{n} {w}", "{w} {l}", "{n} {w} {l}":
        tagged = command("tagger", "tag", model, stdin=written(row))
        assert (tagged.stdout, tagged.stderr) == (written(row + "\t{l}"), "")
    assert command("tagger", "tag", model, stdin="R2 O\nOslo O\n").stdout.endswith("\tB-LOC\n")


def test_a_sentence_with_no_spaces_is_refused(train, command):
    model, _ = train(CLEAN)
    assert "line 2" in command("tagger", "tag", model, stdin="他\n他们在上海。\n", status=1).stderr
    assert not command("tagger", "tag", model, stdin="他们在上海\n。\n").stderr


@pytest.mark.parametrize("template", ["default", "pos", "ner", "chunk", "conll2000", None])
def test_any_preset_takes_the_label_first(train, template):
    options = ("--template", template) if template else ("--model", "hmm")
    expected = weights(train(written("{w} N{n} {l}"), *options)[0])
    assert weights(train(written("{l} {w} N{n}"), *options, "--label", 0)[0]) == expected


@pytest.mark.parametrize(
    ("text", "options", "parts"),
    [
        (written("{l}\t{w}"), "", ["line 1", "--label 0"]),
        (written("{n} {w} {l}"), "", ["line 1", "count 1, 2, 3", "--word 1"]),
        (written("{s}-{n} {w} {l}"), "", ["line 1", "count 1-1, 1-2, 1-3", "--word 1"]),
        (written("{n}. {w} {l}"), "", ["--word 1"]),
        (written("{s} {w} {l}", ""), "", ["--id"]),
        (written("s{s} {w} {l}", ""), "", ["--id"]),
        ("Ida/N sang/V\nBo/N ran/V\n", "", ["line 1", "word/label pairs"]),
        (written("'{w}','{l}'"), "", ["line 1", "single quotes"]),
        ("Report\nA\tf\nB\tg\n", "--format crfsuite", ["line 1", "no attribute"]),
        ("A\tf\nB f g\n", "--format crfsuite", ["line 2", "put tabs"]),
        ("B:x\tf\nO\tg\n", "--format crfsuite", ["line 1", "'B:x' at its colon"]),
        ("Ida sang too\tB-PER O O\nin Oslo\tO B-LOC\n", "", ["line 1", "a whole sentence"]),
        ("Ida_NNP sang_VBD\nBo_NNP ran_VBD\n", "", ["word/label pairs"]),
        ("Ida|N|B-PER sang|V|O\n", "", ["word/label pairs"]),
        ("Ida sang\tB-PER O\nBo ran\tB-PER O\n", "", ["a whole sentence"]),
        ("(S (NP (NNP Ida)) (VBD sang))\n" * 2, "", ["a whole sentence"]),
        ("Wort\tArt\nIda\tNE\nsang\tV\n", "", ["line 1", "--header"]),
        (
            """tokens,tags\n"['Ida', 'sang']","['B-PER', 'O']"\n['Bo'],['O']\n""",
            "",
            ["a whole sentence"],
        ),
        ("T1\tPER 0 4\tMira\nT2\tLOC 9 13\tOslo\n", "", ["brat"]),
    ],
)
def test_columns_that_cannot_be_meant_are_refused(command, tmp_path, text, options, parts):
    start = "tagger", "train", "-o", tmp_path / "model", *options.split()
    error = command(*start, stdin=text, status=1).stderr
    assert all(part in error for part in parts), error
    if "if this is meant" in error:
        command(*start, "--word", 0, "--label", -1, stdin=text)


@pytest.mark.parametrize(
    ("text", "options", "parts"),
    [
        (CLEAN + "Sund\tB-\n", "--label 1", ["line 7", "'B-' is outside"]),
        ("Names in a novel\n\n" + CLEAN, "", ["line 1", "title"]),
        (CLEAN + "too\to\n", "--label 1", ["line 7", "'o' is outside the IOB2"]),
        (CLEAN + "too\t0\n", "--label 1", ["line 7", "'0' is outside"]),
        (CLEAN + "Per\tPER-B\n", "--label 1", ["line 7", "'PER-B' is outside"]),
        (CLEAN + "Sund\tE-LOC\n", "--label 1", ["line 7", "'E-LOC' is outside"]),
    ],
)
def test_what_is_implausible_is_named(train, text, options, parts):
    _, warnings = train(text, *options.split())
    assert all(part in warnings for part in ["Warning", *parts]), warnings


def test_training_says_what_it_understood(command, tmp_path):
    text = written("{s},{w},N,{l}", "", "sentence,word,pos,ner\n")
    said = command("tagger", "train", "-o", tmp_path / "m", "--template", "ner", stdin=text).stderr
    assert "commas, under the header sentence, word, pos, ner" in said
    assert "label: column 'ner'; word: column 'word'; id: column 'sentence'; more input" in said
    assert "sequences: 2; tokens: 5; labels: 4 (B-PER, I-PER, O, B-LOC); spans in IOB2" in said
    assert "the preset ner never reads column 1 of the input" in said


@pytest.mark.parametrize("second", ["NOUN", [0.5, 1.0]])
def test_input_that_no_template_reads_is_named(caplog, second):
    CRF(template="ner").fit([[("Ida", second), ("sang", second)]], [["B-PER", "O"]])
    assert "never reads column 1" in caplog.text


@pytest.mark.parametrize("kind", [CRF, trfkit.HMM])
def test_the_samples_raise_no_warning(caplog, samples, kind):
    kind().fit(TaggedFile(samples[0])).evaluate(TaggedFile(samples[1]), strict=True)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("above", ["", "# sent_id = 1\n# text = Dogs bark\n"])
def test_a_treebank_is_known_by_its_lines(train, command, tmp_path, above):
    model, warnings = train(above + GOLD_TREE, name="train.conll")
    assert (trfkit.load(model).classes_, warnings) == (["NOUN", "VERB"], "")
    command("tagger", "train", "-o", model, stdin=above + GOLD_TREE)
    tagged = command("tagger", "tag", model, stdin=above + TREE.format("_", "_")).stdout
    assert tagged == above + GOLD_TREE


def test_a_treebank_may_be_read_as_plain_columns(train, tmp_path):
    (template := tmp_path / "template").write_text("U:%x[0,1]\n")
    model, warnings = train(GOLD_TREE, "--template", template, "--label", 3, "--format", "columns")
    assert {weight.attribute for weight in weights(model)} == {"U:Dogs", "U:bark"}
    assert not warnings


@pytest.mark.parametrize(
    ("fields", "rows", "label"),
    [
        ("ID FORM UPOS NE:TYPE", "1-2\t#3.5\t_\t_\n1\t#\t{}\t*\n2\t3.5\t{}\t*\n", None),
        ("ID FORM UPOS NE:TYPE", "1\t#\tX\t{}\n2\t3.5\tX\t{}\n", "ne:type"),
        ("FORM ID NE", "#3.5\t1-2\t_\n#\t1\t{}\n3.5\t2\t{}\n", None),
    ],
)
def test_conllu_plus_follows_its_columns(train, command, tmp_path, fields, rows, label):
    text = f"# global.columns = {fields}\n# text = #3.5\n{rows}\n"
    model, _ = train(text.format("A", "B"), *(["--label", label] if label else []))
    assert TaggedFile(tmp_path / "train.txt", label=label).read() == ([["#", "3.5"]], [["A", "B"]])
    tagged = command("tagger", "tag", model, stdin=text.format("_", "_")).stdout
    assert tagged == text.format("A", "B")


@pytest.mark.parametrize(
    ("text", "options", "label"),
    [
        (GOLD_TREE, ["--label", "FEATS"], "Case=Nom|Number=Plur"),
        ("Dogs Case=Nom|Number=Plur\nbark _\n", [], "Case=Nom|Number=Plur"),
        ("Dogs Nom\\|Plur\nbark _\n", [], "Nom|Plur"),
    ],
)
def test_a_label_with_bars_stays_whole(train, text, options, label):
    assert trfkit.load(train(text, *options, "--missing", "?")[0]).classes_ == [label, "_"]


def test_crfsuites_labels_may_hold_colons(train):
    model, _ = train("B\\:y\tg\n:\th\n", "--format", "crfsuite")
    assert trfkit.load(model).classes_ == ["B:y", ":"]


def test_several_fields_are_one_label(train, command, tmp_path):
    model, _ = train(GOLD_TREE, "--label", "FEATS", "--label", "upos")
    assert trfkit.load(model).classes_ == ["NOUN Case=Nom|Number=Plur", "VERB _"]
    blank = TREE.format("_", "_").replace("Case=Nom|Number=Plur", "_")
    assert command("tagger", "tag", model, stdin=blank).stdout == GOLD_TREE


def test_predictions_are_scored_in_the_field_that_was_tagged(command, tmp_path):
    (gold := tmp_path / "gold").write_text(GOLD_TREE)
    start = "tagger", "eval", gold, "--predictions", "-", "--json"
    result = command(*start, stdin=GOLD_TREE.replace("Nom", "Acc"))
    assert ('"accuracy": 0.5' in result.stdout, result.stderr) == (
        True,
        "the field scored: FEATS\n",
    )


def test_a_model_of_words_passes_over_other_columns(train, command):
    model, _ = train(CLEAN)
    wider = written("{w} NNP {l}")
    assert command("tagger", "tag", model, stdin=wider).stdout == written("{w} NNP {l}\t{l}")
    for options in [], ["--word", 0, "--label", 2]:
        assert command.json("tagger", "eval", model, *options, stdin=wider)["f1"] == 1
    for row in "{n} {w} {l}", "{w} {l}\tO":  # The words are not first; the labels are not last.
        assert "--word" in command("tagger", "eval", model, stdin=written(row) * 2, status=1).stderr


@pytest.mark.parametrize(
    "record",
    [
        {"id": "7", "tokens": ["Ida", "sang"], "pos_tags": [1, 2], "ner_tags": ["B-PER", "O"]},
        {"ner": ["B-PER", "O"], "sentence": ["Ida", "sang"]},
        {"toks": ["Ida", "sang"], "bio": ["B-PER", "O"]},
        {"text": "Ida sang", "tags": ["B-PER", "O"], "words": ["Ida", "sang"]},
    ],
)
def test_json_lists_of_tokens_and_tags(train, command, record):
    model, _ = train(line := json.dumps(record) + "\n")
    assert weights(model) == CRF().fit([["Ida", "sang"]], [["B-PER", "O"]]).strongest_weights(None)
    assert command.json("tagger", "eval", model, stdin=line)["f1"] == 1
    tagged = command("tagger", "tag", model, stdin=line).stdout
    assert json.loads(tagged) == record | {"predicted": ["B-PER", "O"]}


@pytest.mark.parametrize("mark", ["-DOCSTART- O\n", "-DOCSTART- O\n\n"])
def test_batches_may_hold_whole_documents(tmp_path, monkeypatch, mark):
    monkeypatch.setattr("trfkit._io.text._BLOCK_BYTES", 50)
    (path := tmp_path / "data").write_text(f"{mark}{CLEAN}\n{CLEAN}\n" * 5)
    spec = ColumnSpec(Schema(1, 1), 1, False, by_document=True)
    batches = [job(spec) for job in open_input(path).jobs(spec, None, grow=False)]
    sizes = [np.diff(x.document_starts, append=len(x.starts) - 1) for x in batches]
    assert np.concatenate(sizes).tolist() == [4] * 5


def test_figures_in_misc_keep_conllu_valid(train, command):
    model, _ = train(GOLD_TREE)
    options = "--confidence", "--nbest", 1, "--misc"
    once = command("tagger", "tag", model, *options, stdin=GOLD_TREE).stdout
    assert command("tagger", "tag", model, *options, stdin=once).stdout == once
    row = once.split("\n")[1].split("\t")
    assert row[:9] == GOLD_TREE.split("\n")[1].split("\t")[:9]
    [misc] = (dict(item.split("=") for item in cell.split("|")) for cell in row[9:])
    [sure] = trfkit.load(model).predict_confidence([["Dogs", "bark"]])
    assert (misc["SpaceAfter"], misc["Best1"]) == ("No", "VERB")
    assert float(misc["Confidence"]) == pytest.approx(sure.token_probabilities[1], rel=1e-5)
    assert "--misc" in command("tagger", "tag", model, "--misc", stdin="a\n", status=2).stderr


@pytest.mark.parametrize("row", ["{w}\t{l}", "{w} {l}"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Ida Lund sang in Oslo\n", "each token on a line"),
        ("Ida sang, once\nLund sang, too\n", "each token on a line"),
        ("Ida sang\n", "each token on a line"),
        ('{"body": "Ida"}\n', 'no string under "text"'),
    ],
)
def test_tag_names_sentences_and_json(train, tmp_path, row, text, cause):
    model = trfkit.load(train(written(row))[0])
    (tmp_path / "input").write_text(text)
    with pytest.raises(trfkit.InputError, match=f"line 1.*{cause}"):
        list(model.tag_file(tmp_path / "input"))


@pytest.mark.parametrize("text", ["1,000\n", "a|b\nc|d\n", '"\n', "[\n", ",\n", ";\n;\n", "|\n"])
def test_a_token_with_a_mark_stays_one_token(train, command, text):
    tagged = command("tagger", "tag", train(CLEAN)[0], stdin=text)
    assert [line.rpartition("\t")[0] for line in tagged.stdout.splitlines()] == text.splitlines()
    assert not tagged.stderr


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        written("{w} {l}"),
        written("{w} {l}", above="word label\n"),
        written("{l},{s},{w}", "", "label,sentence,word\n"),
    ],
)
def test_what_tag_prints_is_scored_as_eval_scores_it(train, command, text):
    model, _ = train(CLEAN.replace("I-PER", "O"))
    tagged = command("tagger", "tag", model, stdin=text).stdout
    found = command.json("tagger", "eval", "--predictions", "-", stdin=tagged)
    assert found.items() < command.json("tagger", "eval", model, stdin=text).items()
    assert (found["accuracy"], found["f1"], found["sequences"]) == (0.8, 0.5, 2)


def test_predictions_in_any_columns(command):
    def scored(text, *options):
        return command("tagger", "eval", "--predictions", "-", "--json", *options, stdin=text)

    assert '"accuracy": 0.5' in scored("B-X B-X\nO B-X\n").stdout
    text = "a B-X B-X 0.9\nb O B-X 0.8\n"
    assert '"precision": 0.5' in scored(text, "--predicted", 2).stdout
    assert '"recall": 0.5' in scored(text, "--predicted", 1, "--label", 2).stdout
    sure = text.replace("\n", " 0.9\n")  # As with --confidence, where two figures may be equal.
    assert (
        "--predicted"
        in command("tagger", "eval", "--predictions", "-", stdin=sure, status=1).stderr
    )
    assert '"recall": 0.5' in scored("token,prediction,tag\na,B-X,B-X\nb,O,B-X\n").stdout


def test_predictions_in_a_file_of_their_own(command, tmp_path):
    (gold := tmp_path / "gold").write_text(GOLD_TREE)
    start = "tagger", "eval", gold, "--predictions", "-"
    for text in TREE.format("NOUN", "NOUN"), "Dogs NOUN\nbark NOUN\n", "NOUN\nNOUN\n":
        assert command.json(*start, stdin=text)["accuracy"] == 0.5
    for text in "Dogs NOUN\nbite NOUN\n", "NOUN\n", "NOUN\n\nNOUN\n":
        assert "gold, line 2" in command(*start, stdin=text, status=1).stderr
    assert "--predictions" in command("tagger", "eval", gold, status=1).stderr


def test_strict_scoring_names_the_gold_spans_that_it_drops(command):
    text = "".join(f"w {label} {label}\n" for label in ["I-PER", "I-PER", "O", "I-LOC", "B-LOC"])
    start = "tagger", "eval", "--predictions", "-", "--strict"
    assert "2 such, of 3" in command(*start, "--scheme", "iob2", stdin=text).stderr
    figures = command.json(*start, stdin=text)
    assert sum(scores["support"] for scores in figures["by_span_type"].values()) == 3


def test_a_stray_label_leaves_the_spans(train, command):
    model, _ = train(CLEAN + "too\to\n", "--label", 1)
    result = command("tagger", "eval", model, "--json", stdin=CLEAN + "too\t0\n")
    assert '"f1": 1.0, "mean_confidence"' in result.stdout
    assert "line 7: the label '0'" in result.stderr
    [sure] = trfkit.load(model).predict_confidence([["Ida", "Lund", "sang"]])
    assert [span[:3] for span in sure.spans] == [(0, 2, "PER")]


def test_a_template_has_an_encoding_of_its_own(command, tmp_path):
    (template := tmp_path / "template").write_text("# Entités\nUé:%x[0,0]\n", "latin-1")
    start = "tagger", "train", "-o", tmp_path / "model", "--template", template
    assert "--template-encoding" in command(*start, stdin=CLEAN, status=1).stderr
    command(*start, "--template-encoding", "latin-1", stdin=CLEAN)
    assert "Ué:Ida" in {weight.attribute for weight in weights(tmp_path / "model")}


def test_one_sentence_among_tokens_is_named(train, command):
    text = WORDS * 30_000 + "Ida sang twice in Oslo\n"
    assert "line 180001" in command("tagger", "tag", train(CLEAN)[0], stdin=text, status=1).stderr


def test_a_title_that_could_be_a_token_is_refused(command, tmp_path):
    text = "Corpus\n" + CLEAN
    error = command("tagger", "train", "-o", tmp_path / "model", stdin=text, status=1).stderr
    assert "line 1: 1 column, where other lines have 2" in error
