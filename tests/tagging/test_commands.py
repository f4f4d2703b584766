"""`trfkit tagger`, on files as users save them."""

import gzip

import pytest

import trfkit

CLEAN = "#tag N B-X\nruns V O\n\nthe D B-X\n# N I-X\nends V O\n"
CONLLU = """\
# text = don't go
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\t{}\tVB\t_\t3\taux\t_\t_
2\tn't\tnot\t{}\tRB\t_\t3\tadvmod\t_\t_
2.1\tyou\tyou\tPRON\t_\t_\t_\t_\t_\t_
3\tgo\tgo\t{}\tVB\t_\t0\troot\t_\t_

"""


@pytest.fixture
def train(command, tmp_path):
    def run(text, *options, name="train.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        command("tagger", "train", tmp_path / name, "-o", tmp_path / "model", *options)
        return tmp_path / "model"

    return run


@pytest.fixture(scope="module")
def chunker(command, samples, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagger") / "model"
    figures = command.json("tagger", "train", samples[0], "-o", path)
    assert {"objective", "iterations", "features"} <= figures.keys()
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n\n", "\n\n \t\n\n"),
        CLEAN.replace("\n", " \n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   "),
        "-DOCSTART- -X- O\n\n" + CLEAN.replace("the", "-DOCSTART- -X- O\nthe"),
    ],
)
def test_variants_give_the_clean_files_model(train, command, text):
    expected = trfkit.load(train(CLEAN)).strongest_weights(None)
    model = train(text)
    assert trfkit.load(model).strongest_weights(None) == expected
    assert command.json("tagger", "eval", model, stdin=text)["tokens"] == 5
    tagged = command("tagger", "tag", model, stdin=text).stdout
    assert len(tagged.splitlines()) == len(text.splitlines())


def test_compressed_and_other_encodings(train, command, tmp_path):
    text = CLEAN.replace("runs", "été")
    expected = trfkit.load(train(text)).strongest_weights(None)
    packed = train(gzip.compress(text.encode()), name="train.txt.gz")
    assert trfkit.load(packed).strongest_weights(None) == expected
    for encoding in "utf-16", "latin-1":
        model = train(text.encode(encoding), "--encoding", encoding)
        assert trfkit.load(model).strongest_weights(None) == expected
        error = command("tagger", "eval", model, tmp_path / "train.txt", status=1).stderr
        assert "train.txt, line" in error
        assert "--encoding" in error


def test_only_ascii_white_space_separates(train, command):
    tokens = ["New York", "a\xa0b", "c\x85d", "e\u2028f", "\u3000", "plain"]
    text = "".join(f"{token}\tL{k}\n" for k, token in enumerate(tokens))
    bare = "".join(f"{token}\n" for token in tokens)
    assert command("tagger", "tag", train(text), stdin=bare).stdout == text


def test_tag_takes_input_with_or_without_labels(train, command):
    model = train(CLEAN)
    assert command("tagger", "tag", model, stdin="the D\n# N\n").stdout == "the D\tB-X\n# N\tI-X\n"
    assert command("tagger", "tag", model, stdin="runs V B-X\n").stdout == "runs V B-X\tO\n"
    assert command("tagger", "tag", model, stdin="").stdout == ""
    assert "line 1" in command("tagger", "tag", model, stdin="the\n", status=1).stderr


def test_conllu_is_filled_in_and_presets_read_only_its_forms(train, command):
    gold = CONLLU.format("AUX", "PART", "VERB")
    model = train(gold, name="train.conllu")
    names = " ".join(
        weight.attribute or "" for weight in trfkit.load(model).strongest_weights(None)
    )
    assert not any(leak in names for leak in ["VB", "not", "you", "root", "don't"])
    blank = CONLLU.format(*"___")
    assert command("tagger", "tag", model, stdin=blank).stdout == gold
    assert command("tagger", "tag", model, stdin="go\n").stdout == "go\tVERB\n"
    assert trfkit.load(train(gold, "--label", "xpos", name="t.conllu")).classes_ == ["VB", "RB"]


def test_crfsuites_text_format(train, command):
    text = "@weight:2\nA\tw\\:1\tsize:2.5\nB\\:b\tw\\:2\n\nB\\:b\tw\\:2\tsize:-1\n"
    model = train(text, "--format", "crfsuite")
    X = [[{"w:1": 1, "size": 2.5}, {"w:2": 1}], [{"w:2": 1, "size": -1}]]
    same = trfkit.CRF().fit(X, [["A", "B:b"], ["B:b"]], [2, 1])
    assert trfkit.load(model).strongest_weights(None) == same.strongest_weights(None)
    assert command.json("tagger", "eval", model, stdin=text)["accuracy"] == 1


def test_a_segmenter_reads_raw_text(train, command):
    model = train("我们 爱 北京\n他们 在 上海\n" * 3, "--template", "segment")
    assert command("tagger", "tag", model, stdin="他们爱北京\n\n").stdout == "他们 爱 北京\n\n"
    assert command.json("tagger", "eval", model, stdin="我们 在 上 海\n")["recall"] == 0.5


def test_missing_labels_and_pins(train, command):
    model = train(CLEAN + "\nruns V ?\nthe D B-X|O\n", "--missing", "?")
    assert trfkit.load(model).classes_ == ["B-X", "O", "I-X"]
    options = "--pinned", "--missing", "?"
    tagged = command("tagger", "tag", model, *options, stdin="the D O\nruns V ?\n").stdout
    assert tagged == "the D O\tO\nruns V ?\tO\n"


def test_an_unseen_label_is_an_error_of_the_tagger(train, command):
    figures = command.json("tagger", "eval", train(CLEAN), stdin="#tag N B-NEW\nruns V O\n")
    assert (figures["accuracy"], figures["recall"]) == (0.5, 0)


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        ("", [], 1, "no tokens"),
        ("a\nb\n", [], 1, "one column"),
        ("a A B\nb A\n", [], 1, "line 2"),
        ("a A\n\nb A B\n", [], 1, "line 3"),
        (CLEAN, ["--l2", "-1"], 2, "l2"),
        (CLEAN, ["--model", "hmm", "--l1", "1"], 2, "--l1"),
        (CLEAN, ["--algorithm", "gis", "--l1", "1"], 2, "L1"),
        (CLEAN, ["--label", "9"], 2, "label"),
    ],
)
def test_mistakes_leave_the_old_model(train, command, text, options, status, message):
    before = (model := train(CLEAN)).read_bytes()
    result = command("tagger", "train", "-", "-o", model, *options, stdin=text, status=status)
    assert message in result.stderr
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    "options",
    [
        "--model memm",
        "--model hmm",
        "--l1 0.1",
        "--algorithm pa --algorithm-option variant=2 --max-iterations 5",
        "--class-weight balanced --allowed-transitions bio",
    ],
)
def test_models_and_trainers(command, samples, tmp_path, options):
    command("tagger", "train", samples[0], "-o", tmp_path / "model", *options.split())
    assert command.json("tagger", "eval", tmp_path / "model", samples[1])["f1"] > 0.8


def test_dev_and_warm_start(command, samples, chunker, tmp_path):
    start = "tagger", "train", samples[0], "-o", tmp_path / "model"
    stopped = command.json(*start, "--dev", samples[1], "--patience", 1)
    assert stopped["stop_reason"] == "early_stopping"
    resumed = command.json(*start, "--warm-start", chunker)
    # The saved weights are rounded to 32 bits, which moves an optimum's objective a little.
    assert resumed["objective"] <= trfkit.load(chunker).objective_ * (1 + 1e-7)


def test_confidence_and_nbest_columns(command, chunker, samples):
    model, file = trfkit.load(chunker), trfkit.TaggedFile(samples[1])
    sure, ranked = model.predict_confidence(file)[0], model.predict_nbest(file, 2)[0]
    output = command("tagger", "tag", chunker, samples[1], "--confidence", "--nbest", 2).stdout
    label, token, _, sequence, _, _, second, chance = output.split("\n")[0].split("\t")[-8:]
    assert (label, second) == (sure.labels[0], ranked[1][0][0])
    expected = sure.token_probabilities[0], sure.probability, ranked[1][1]
    assert tuple(map(float, (token, sequence, chance))) == pytest.approx(expected, rel=1e-5)


def test_a_large_input_is_tagged_alike_on_any_threads(command, chunker, samples):
    once = command("tagger", "tag", chunker, samples[1]).stdout
    text = samples[1].read_text() * 150
    assert command("tagger", "tag", chunker, "--threads", 3, stdin=text).stdout == once * 150


def test_tables_weights_and_explanations(command, chunker, samples, tmp_path):
    pytest.importorskip("matplotlib")
    options = "--by-label", "--confusion", "--plot", tmp_path / "confusion.png"
    assert "right \\ predicted" in command("tagger", "eval", chunker, samples[1], *options).stdout
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")
    weights = command.json("tagger", "weights", chunker, "-n", 3, "--label", "B-NP")["weights"]
    assert [weight["label"] for weight in weights] == ["B-NP"] * 3
    assert command.json("tagger", "explain", chunker, 0, "the DT", "dog NN")["label"] == "B-NP"
