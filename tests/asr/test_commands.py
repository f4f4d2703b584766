import io
import json

import pytest

from trfkit import asr
from trfkit._cli.output import printable

PNG = b"\x89PNG"


@pytest.fixture
def tuning(samples):
    return "--tune-on", samples / "dev.nbest.tsv", "--tune-ref", samples / "dev.ref"


def test_tune_report_and_apply_later(command, samples, trigram_file, tuning, tmp_path):
    lists, ref = samples / "test.nbest.tsv", samples / "test.ref"
    best, weights, table, plot = (tmp_path / n for n in ("b.trn", "w.json", "t.tsv", "p.png"))
    outputs = "-o", best, "--save-weights", weights, "--output-lists", table, "--plot", plot
    report = command.json("rescore", lists, "--lm", trigram_file, *tuning, "--ref", ref, *outputs)
    assert report["oracle_wer"] <= report["wer"] < report["first_pass_wer"]
    assert report["difference_interval"][1] < 0
    assert {"am", "kn", "word_count"} <= report["weights"].keys()
    assert command.json("wer", ref, best)["errors"] == report["errors"]
    assert asr.read_nbest(table).first_pass() == asr.read_transcripts(best)
    assert plot.read_bytes().startswith(PNG)
    later = "--lm", trigram_file, "--weights", weights, "--output-format", "trn"
    assert command("rescore", *later, stdin=lists.read_text()).stdout == best.read_text()


def test_arpa_files_and_columns_stand_in_for_a_model(
    command, samples, trigram, trigram_file, tuning, dev, held_out, write, tmp_path
):
    def columns(option, lists):
        keys = [
            f"{utt}-{rank}"
            for utt, rows in lists._rows()
            for rank, _ in enumerate(lists.texts[rows], 1)
        ]
        for name, scorer in ("kn", trigram.score_batch), ("unknown", trigram.count_unknown):
            lines = map("{} {}\n".format, keys, scorer(lists.texts))
            yield f"{option}={name}={write(name + option, ''.join(lines))}"

    command("lm", "export", trigram_file, "-o", tmp_path / "kn.arpa.gz")
    ways = (
        ("--lm", trigram_file),
        ("--lm", tmp_path / "kn.arpa.gz"),
        (*columns("--scores", held_out[0]), *columns("--tune-scores", dev[0])),
    )
    printed = {command("rescore", samples / "test.nbest.tsv", *tuning, *w).stdout for w in ways}
    assert len(printed) == 1


def test_weights_by_hand(command):
    lists = "utt am lm text\nu -1 -9 a\nu -2 -1 b\n"
    assert command("rescore", "--weight", "lm=0.1", stdin=lists).stdout == "u a\n"
    assert command("rescore", "--weight", "lm=0.2", stdin=lists).stdout == "u b\n"
    assert "typo" in command("rescore", "--weight", "typo=1", stdin=lists, status=2).stderr


def test_the_report_aligns_the_rescored_words(command, write):
    lists = "utt rank am text\nu 1 -2 a b\nu 2 -1 a c\n"
    details = "--weight", "am=1", "--alignments", "--confusions", 3
    assert "--ref" in command("rescore", *details, stdin=lists, status=2).stderr
    details += "--ref", write("ref", "u a b")
    report = command.json("rescore", *details, stdin=lists)
    assert report["alignments"] == {"u": [["a", "a"], ["b", "c"]]}
    assert report["confusions"] == [["b", "c", 1]]
    assert "hyp  a  c" in command("rescore", *details, stdin=lists).stdout


def test_mistakes_leave_files_alone(command, samples, write):
    lists = write("lists.tsv", text := (samples / "test.nbest.tsv").read_text())
    assert "also an input" in command("rescore", lists, "-o", lists, status=2).stderr
    assert "--tune-ref" in command("rescore", lists, "--tune-on", lists, status=2).stderr
    best = write("best", "earlier")
    result = command("rescore", lists, "--ref", samples / "dev.ref", "-o", best, status=1)
    assert "synthetic-test-000 (and 99 more) is missing" in result.stderr
    assert (lists.read_text(), best.read_text()) == (text, "earlier")


def test_wer_shows_alignments_confusions_and_a_comparison(command, write):
    ref, hyp = write("ref", "u [b]a c\nv d\n"), write("hyp", "v\nu [b]a x y\n")
    report = command.json("wer", ref, hyp, "--baseline", ref, "--alignments", "--confusions", 5)
    assert (report["wer"], report["errors"], report["words"], report["difference"]) == (1, 3, 3, 1)
    assert report["alignments"]["v"] == [["d", None]]
    assert ["d", None, 1] in report["confusions"]
    assert "ref  [b]a" in command("wer", ref, hyp, "--alignments", "--confusions", 5).stdout
    assert command.json("wer", ref, "--unit", "char", stdin="u [b]a x\nv d\n")["cer"] == 1 / 7


def test_confidence_of_lists(command, samples, trigram_file, held_out, tmp_path):
    model, det, calibration = (tmp_path / name for name in ("model", "d.png", "c.png"))
    dev, test = ((samples / f"{p}.nbest.tsv", samples / f"{p}.ref") for p in ("dev", "test"))
    command("confidence", "train", *dev, "--lm", trigram_file, "-o", model)
    assert command.json("info", model)["kind"] == "confidence"
    lines = map(json.loads, command("confidence", "apply", model, test[0]).stdout.splitlines())
    words = {line["utt"]: [asr.Word(**word) for word in line["words"]] for line in lines}
    pictures = "--det", det, "--calibration", calibration
    report = command.json("confidence", "eval", model, *test, *pictures)
    expected = asr.ConfidenceQuality(held_out[1], words)
    assert report["eer"] == pytest.approx(expected.equal_error_rate, abs=1e-3)
    assert report["nce"] == pytest.approx(expected.normalized_cross_entropy, abs=1e-3)
    assert det.read_bytes()[:4] == calibration.read_bytes()[:4] == PNG
    result = command("confidence", "apply", model, test[0], "-o", tmp_path / "w.ctm", status=1)
    assert "CTM needs times" in result.stderr
    assert not (tmp_path / "w.ctm").exists()
    assert "kind confidence" in command("confidence", "apply", trigram_file, status=1).stderr


def test_confidence_of_lattices(command, write, tmp_path):
    for number in range(40):
        nodes = "N=3 L=3\nI=0 t=0\nI=1 t=0.5\nI=2 t=1.25\n"
        links = f"J=0 S=0 E=1 W=a l=0\nJ=1 S=0 E=1 W=b l=-{1 + number}e-1\nJ=2 S=1 E=2 W=c l=0\n"
        folder = write(f"lattices/u{number:02}.slf", nodes + links).parent
    ref = write("ref", "".join(f"u{n:02} {'b' if n < 10 else 'a'} c\n" for n in range(40)))
    command("confidence", "train", folder, ref, "-o", tmp_path / "model")
    ctm = command("confidence", "apply", tmp_path / "model", folder, "--output-format", "ctm")
    rows = [line.rsplit(" ", 1) for line in ctm.stdout.splitlines()]
    assert [row[0] for row in rows[:2]] == ["u00 1 0.000 0.500 a", "u00 1 0.500 0.750 c"]
    assert float(rows[0][1]) < 0.5 < float(rows[-2][1])
    result = command("confidence", "consensus", folder, "--sausages", tmp_path / "s.jsonl")
    assert result.stdout.startswith("u00 a c\n")
    first = json.loads((tmp_path / "s.jsonl").read_text().splitlines()[0])
    assert [list(rivals) for rivals in first["slices"]] == [["a", "b"], ["c"]]


def test_wer_normalises_and_reports_speakers(command, write):
    ref = write("ref", "<s> Red fox. </s> (a-1)\nboat. (b-1)\n")
    hyp, options = "red fox (a-1 -4102)\n", ["--fold-case", "--missing-as-deletions"]
    assert "--missing-as-deletions" in command("wer", ref, stdin=hyp, status=1).stderr
    assert "--strip-punctuation" in command("wer", ref, *options, stdin=hyp, status=1).stderr
    options += ["--strip-punctuation", "--by-speaker"]
    report = command.json("wer", ref, *options, stdin=hyp)
    assert {name: it["wer"] for name, it in report["speakers"].items()} == {"a": 0, "b": 1}
    assert (report["missing"], report["words"]) == (1, 3)
    options += ["--utt2spk", write("utt2spk", "a-1 both\nb-1 both\n")]
    assert "both     33.33" in command("wer", ref, *options, stdin=hyp).stdout


def test_one_recording_gives_no_interval(command, write):
    files = write("ref", "u1 a b c\n"), "-", "--baseline", write("old", "u1 a x y\n")
    assert "no interval from so few" in command("wer", *files, stdin="u1 a b y\n").stdout
    report = command.json("wer", *files, stdin="u1 a b y\n")
    assert report["difference"] == -1 / 3
    assert (
        report["interval"] is report["difference_interval"] is report["probability_better"] is None
    )


def test_tuning_says_what_it_read(command, samples, tuning, dev, write):
    said = command("rescore", samples / "test.nbest.tsv", *tuning).stderr
    assert f"{len(dev[0])} lists, {len(dev[0].texts):,} hypotheses, the scores am" in said
    assert "Warning" not in said
    shouted = {utterance: text.upper() for utterance, text in dev[1].items()}
    training = "confidence", "train", tuning[1], (ref := write("ref", "")), "-o", ref.with_name("m")
    for references, cause, job in (
        (
            dict.fromkeys(dev[1], "x"),
            "the references of this speech",
            ("rescore", tuning[1], *tuning[:3], ref),
        ),
        (shouted, "--fold-case", ("rescore", tuning[1], *tuning[:3], ref)),
        (shouted, "--fold-case", training),
        (dev[0].first_pass(), "no errors", training),
    ):
        asr.write_transcripts(ref, references)
        assert cause in command(*job, "--quiet", status=1).stderr


@pytest.mark.parametrize("verb", [["rescore"], ["confidence", "consensus"]])
def test_no_file_of_kaldis_lists_is_overwritten(verb, command, write):
    costs, words = write("k/acwt", "u-1 1\n"), write("k/words_text", "u-1 a\n")
    for source in words, words.parent:
        command(*verb, source, "--format", "kaldi", "-o", costs, status=2)
    assert costs.read_text() == "u-1 1\n"


def test_words_stay_valid_json_on_a_terminal():
    word = "a\x1b\x7f\x9b中"
    asr.write_words(file := io.BytesIO(), {"u": [asr.Word(word, 0.5)]})
    assert json.loads(printable(file.getvalue().decode()))["text"] == word


@pytest.mark.parametrize(
    "arguments",
    [
        ["rescore", "--output-lists"],
        ["rescore", "--save-weights"],
        ["confidence", "consensus", "--sausages"],
    ],
)
def test_a_further_result_makes_no_file_called_dash(arguments, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "in place of -" in command(*arguments, "-", stdin="utt text\nu a\n", status=2).stderr
    assert not list(tmp_path.iterdir())
