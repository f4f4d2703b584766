"""rescoring.md, lattices.md and confidence.md."""

import json
import math
from pathlib import Path

import pytest

import trfkit
from trfkit import asr

GOOD, BAD = "the boat sails", "the goat sails"


def slf(right, gap):
    """A lattice of three words, with a rival for the second that leads by `gap`."""
    links = [(0, "the", -1), (1, right, -5), (1, "goat", gap - 5), (2, "sails", -1)]
    return (
        "VERSION=1.0\nlmscale=1\nN=4 L=4\n"
        + "".join(f"I={n} t={n / 2}\n" for n in range(4))
        + "".join(f"J={j} S={s} E={s + 1} W={w} a={a} l=-1\n" for j, (s, w, a) in enumerate(links))
    )


@pytest.fixture(autouse=True)
def model(folder):
    model = trfkit.NgramLanguageModel(2).fit([GOOD] * 20 + ["a goat eats", "the net sails"])
    model.save("news.model")
    model.save("news.arpa.gz")
    return model


@pytest.fixture
def lists(write):
    """Twelve utterances, of which the decoder gets four wrong."""
    rows = "".join(
        f"s{n % 2}-{n}\t{rank + 1}\t{-4 - rank * (0.2 + n / 20)}\t{text}\n"
        for n in range(12)
        for rank, text in enumerate([GOOD, BAD] if n > 3 else [BAD, GOOD])
    )
    for name in "dev", "test":
        write(f"{name}.tsv", "utt\trank\tam\ttext\n" + rows)
        write(f"{name}.ref", "".join(f"s{n % 2}-{n} {GOOD}\n" for n in range(12)))


@pytest.fixture
def lattices(write):
    for n in range(12):
        write(f"lattices/u{n:02}.slf", slf("boat", 0.5 if n < 4 else -1 - n / 9))
    write("lattices.ref", "".join(f"u{n:02} {GOOD}\n" for n in range(12)))


TUNE = "--tune-on dev.tsv --tune-ref dev.ref"


def test_rescoring_from_the_shell(lists, run):
    right = Path("test.ref").read_text()
    outputs = "-o best.txt --save-weights weights.json --plot wer.svg --output-lists all.tsv"
    report = run(f"rescore test.tsv --lm news.model {TUNE} --ref test.ref {outputs}")
    assert "11.11" in report
    assert "oracle" in report
    assert Path("best.txt").read_text() == right
    assert Path("wer.svg").exists()
    assert json.loads(Path("weights.json").read_text())["format"] == "trfkit-weights"
    assert {"am", "news.model", "total"} <= set(Path("all.tsv").read_text().splitlines()[0].split())
    assert set(asr.read_nbest("all.tsv").first_pass().values()) == {GOOD}
    run("rescore test.tsv --lm news.model --weights weights.json -o best.trn")
    assert Path("best.trn").read_text().startswith(f"{GOOD} (s0-0)\n")
    assert run("rescore test.tsv --lm news.model --output-format trn").startswith(f"{GOOD} (s0-0)")
    assert run("rescore test.tsv --lm kn=news.arpa.gz --weight kn=1") == right
    assert run("rescore test.tsv --lm news.model --ref test.ref --json")["weights"]["news.model"]
    assert "goat" in run("rescore test.tsv --ref test.ref --alignments --confusions 3")
    two = "--lm a=news.model --lm b=news.arpa.gz --combine linear --unit char"
    assert run(f"rescore test.tsv {two} {TUNE}") == right


def test_scores_from_elsewhere_and_word_maps(lists, write, run):
    scores = (
        f"s{n % 2}-{n}-{r + 1} {-1 - 8 * (r == (n > 3))}\n" for n in range(12) for r in (0, 1)
    )
    write("gpt", "".join(scores))
    options = f"--scores gpt=gpt --tune-scores gpt=gpt --lm-column gpt {TUNE}"
    assert run(f"rescore test.tsv {options}") == Path("test.ref").read_text()
    write("map", "SHIP BOAT\nship boat\nUM\num\n")
    table = "key;am;said\nu;-1;THE GOAT SAILS\nu;-1.1;UM THE SHIP SAILS\n"
    options = "--lm news=news.model --fold-case --word-map news=map --id key --word said"
    assert run(f"rescore - {options}", table) == "u UM THE SHIP SAILS\n"


def test_rescoring_from_python(lists, model):
    dev, test = asr.read_nbest("dev.tsv"), asr.read_nbest("test.tsv")
    models = {"trf": "news.model", "kn": "news.arpa.gz"}
    rescorer = asr.Rescorer(models)
    rescorer.fit(dev, asr.read_transcripts("dev.ref"))
    best, references = rescorer.predict(test), asr.read_transcripts("test.ref")
    assert best == references
    rescorer.save("weights.json")
    assert asr.Rescorer.load("weights.json", models).predict(test) == best
    after, before = asr.ErrorRate(references, best), asr.ErrorRate(references, test.first_pass())
    assert (after.rate, before.rate) == (0, pytest.approx(1 / 9))
    low, high = after.compare(before).interval
    assert low < high
    assert len(before.confusions(5)) == 1
    assert set(before.by_speaker()) == {"s0", "s1"}

    class Own:
        def score_batch(self, sentences):
            return [-1.0 if "c" in sentence else -50.0 for sentence in sentences]

    in_memory = asr.NBestLists({"u1": ["a b", "a c"]}, {"am": [-1.0, -2.5]})
    assert in_memory.first_pass() == {"u1": "a b"}
    assert asr.Rescorer({"own": Own()}).predict(in_memory) == {"u1": "a c"}


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("native", {"x": f"utt,am,text\nu,-2,{BAD}\nu,-1,{GOOD}\n"}),
        ("kaldi", {"x/words_text": f"u-1 {GOOD}\nu-2 {BAD}\n", "x/acwt": "u-1 1\nu-2 2\n"}),
        (
            "espnet",
            {f"x/{n}best_recog/text": f"u {text}\n" for n, text in ((1, GOOD), (2, BAD))}
            | {f"x/{n}best_recog/score": f"u tensor(-{n}.0)\n" for n in (1, 2)},
        ),
        ("srilm", {"x/u": f"-1 -1 3 {GOOD}\n-2 -1 3 {BAD}\n"}),
        ("srilm", {"x/u": f"NBestList1.0\n(-10) {GOOD}\n(-20) {BAD}\n"}),
        ("nemo --beam-size 2", {"x": f"{GOOD}\t-1\n{BAD}\t-2\n"}),
        ("mlm", {"x": json.dumps({"u": {"hyp_1": {"score": -1, "text": GOOD}, "ref": GOOD}})}),
        ("hyporadise", {"x": json.dumps([{"input": [GOOD, BAD], "output": GOOD}])}),
        ("moses", {"x": f"0 ||| {GOOD} ||| LM0= -1 ||| -1\n0 ||| {BAD} ||| LM0= -2 ||| -2\n"}),
    ],
)
def test_the_formats_of_lists(format, files, write, run):
    for name, text in files.items():
        write(name, text)
    assert run(f"rescore x --format {format}").partition(" ")[2] == GOOD + "\n"


@pytest.mark.parametrize(
    ("format", "layout"),
    [
        ("kaldi", "u1 {}\n"),
        ("table", "id,text\nu1,{}\n"),
        ("trn", ";; A comment.\n{} (u1)\n"),
        ("manifest", '{{"audio_filepath": "a.wav", "text": "{}"}}\n'),
        ("lines", "{}\n"),
    ],
)
def test_the_formats_of_transcripts(format, layout, write, run):
    write("ref", layout.format(GOOD))
    write("hyp", layout.format(BAD))
    result = run(f"wer ref hyp --ref-format {format} --hyp-format {format} --json")
    assert result["wer"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "rate"),
    [
        ("ab cd", "ab ce", {"unit": "char"}, 1 / 5),
        ("ab cd", "abce", {"unit": "nonspace"}, 1 / 4),
        ("A b", "a b", {"fold_case": True}, 0),
        ("don't go.", "dont go", {"strip_punctuation": True}, 0),
        ("a b", "<s> a b", {}, 0),
        ("a b", "<s> a b", {"keep_markers": True}, 1 / 2),
        ("a b c d e", "d e x y z", {}, 1),
    ],
)
def test_error_rates(reference, hypothesis, options, rate, write, run):
    assert asr.ErrorRate({"u": reference}, {"u": hypothesis}, **options).rate == rate
    write("ref", f"u1 {reference}\n")
    write("hyp", f"u1 {hypothesis}\n")
    flags = " ".join(
        f"--{k.replace('_', '-')} {v}".removesuffix("True") for k, v in options.items()
    )
    assert f"{100 * rate:.2f}" in run(f"wer ref hyp {flags}")


def test_the_other_options_of_wer(lists, write, run):
    write("first-pass.txt", run("rescore test.tsv"))
    assert "goat" in run("wer test.ref first-pass.txt --baseline test.ref --confusions 10")
    assert "s1" in run("wer test.ref first-pass.txt --by-speaker")
    write("utt2spk", "".join(f"s{n % 2}-{n} ada\n" for n in range(12)))
    assert "ada" in run("wer test.ref first-pass.txt --by-speaker --utt2spk utt2spk")

    write("latin.ref", "u1 café\nu2 noir\n", "latin-1")
    write("hyp", "u1 café\n")
    run("wer latin.ref hyp --ref-encoding latin-1", status=1)
    assert (
        run("wer latin.ref hyp --ref-encoding latin-1 --missing-as-deletions --json")["wer"] == 0.5
    )
    assert asr.ErrorRate({"u": "a", "v": "b"}, {"u": "a"}, missing_as_deletions=True).rate == 0.5

    write("out.json", json.dumps({"audio_filepath": "a.wav", "text": "a b", "pred_text": "a"}))
    assert run("wer out.json out.json --json")["wer"] == 0.5
    write("both.csv", "key,truth,said\nu,a b,a\n")
    assert run("wer both.csv both.csv --id key --label truth --word said --json")["wer"] == 0.5
    write("ref.trn", "{ a / b / @ } (uh) c (u1)\n")
    write("hyp.trn", "b c (u1)\n")
    assert run("wer ref.trn hyp.trn --json")["wer"] == 0
    write("ref.stm", "rec A ada 0 2 Yes we\n")
    write("hyp.ctm", "rec A 0.1 0.2 yes\nrec A 0.4 0.2 go\n")
    assert run("wer ref.stm hyp.ctm --json")["wer"] == 0.5


def test_lattices(lattices, write, run):
    tune = "--tune-on lattices/ --tune-ref lattices.ref --ref lattices.ref"
    outputs = "-o best.ctm --output-lattices rescored.slf --output-lists lists.tsv"
    assert "11.11" in run(f"rescore lattices/ --lm news.model {tune} {outputs}")
    assert Path("best.ctm").read_text().split()[4::5][:3] == GOOD.split()
    right = Path("lattices.ref").read_text()
    assert run("confidence consensus rescored.slf") == right
    assert run("rescore lattices --format slf --lm news.model --beam inf --nbest 5") == right
    assert (
        "11.11"
        not in run("rescore lattices --first-pass lattices.ref --ref lattices.ref").split(
            "rescored"
        )[0]
    )

    dev = asr.read_lattices("lattices")
    rescorer = asr.Rescorer(["news.model"]).fit(dev, asr.read_transcripts("lattices.ref"))
    assert set(rescorer.predict(dev).values()) == {GOOD}
    asr.write_lattices("again.slf", rescorer.rescore_lattices(dev))
    assert run("confidence consensus again.slf") == right
    write("noise.slf", slf("[noise]", -9))
    assert run("rescore noise.slf --drop-fillers") == "noise the sails\n"


def test_kaldis_lattices(write, run):
    write("words.txt", "<eps> 0\nboat 1\ngoat 2\n")
    write("lat.txt", "u\n0 1 1 1,10,1_1\n0 1 2 3,5,1_1\n1\n\n")
    assert run("rescore lat.txt --format kaldi-lattice") == "u boat\n"
    assert run("rescore lat.txt --acoustic-scale 1 --lm-scale 9") == "u boat\n"
    run("rescore lat.txt --frame-shift 0.03 --acoustic-scale 1 -o best.ctm")
    *_, duration, word = Path("best.ctm").read_text().split()[:5]
    assert (float(duration), word) == (0.06, "goat")


def test_confidence_from_the_shell(lists, lattices, run):
    run("confidence train dev.tsv dev.ref --lm news.model -o words.model --l1 0.01 --l2 0.1")
    run("confidence apply words.model test.tsv -o words.json")
    first = json.loads(Path("words.json").read_text().splitlines()[0])
    assert (first["utt"], first["text"]) == ("s0-0", BAD)
    assert min(first["words"], key=lambda word: word["confidence"])["word"] == "goat"
    for hypothesis in "consensus", "crf":
        assert "goat" not in run(f"confidence apply words.model test.tsv --hypothesis {hypothesis}")
    plots = "--det det.svg --calibration calibration.svg"
    quality = run(f"confidence eval words.model test.tsv test.ref {plots} --json")
    assert [quality[key] for key in ("words", "correct", "eer")] == [36, 32, 0]
    assert {"nce", "posterior_eer", "posterior_nce", "wer"} <= set(quality)
    assert Path("det.svg").exists()
    assert Path("calibration.svg").exists()

    run("confidence train lattices lattices.ref -o timed.model")
    word = json.loads(run("confidence apply timed.model lattices").splitlines()[0])["words"][1]
    assert (word["start"], word["end"]) == (0.5, 1)
    run("confidence apply timed.model lattices -o words.ctm")
    ctm = run("confidence apply timed.model lattices --output-format ctm")
    assert ctm == Path("words.ctm").read_text()
    run("confidence consensus lattices/ -o best.txt --sausages sausages.json")
    assert "goat" in Path("sausages.json").read_text()


def test_confidence_from_python(lists):
    dev, references = asr.read_nbest("dev.tsv"), asr.read_transcripts("dev.ref")
    model = asr.ConfidenceModel(["news.model"]).fit(dev, references)
    model.save("words.model")
    words = trfkit.load("words.model").predict(dev)
    word, confidence, start, end = words["s0-0"][0]
    assert (word, start, end) == ("the", None, None)
    assert confidence > 0.8
    assert {"boat", "goat", None} <= set(model.predict_marginals(dev)["s0-0"][1])
    assert asr.ConfidenceQuality(references, words).equal_error_rate == 0


def test_the_consensus_may_be_no_hypothesis(run):
    texts, scores = ["a x c", "a b y", "b c"], [math.log(p) for p in (0.4, 0.3, 0.3)]
    lists = asr.NBestLists({"u": texts}, {"total": scores})
    assert asr.build_sausages(lists).consensus() == {"u": "a b c"}
    table = "utt,total,text\n" + "".join(f"u,{s},{t}\n" for s, t in zip(scores, texts, strict=True))
    assert run("confidence consensus -", table) == "u a b c\n"
    assert run("confidence consensus - --scale 50", table) == "u a x c\n"
