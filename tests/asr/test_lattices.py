"""Lattices: their dialects, and searching them, against enumeration."""

import math
import pickle
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trfkit
from trfkit import InputError, asr
from trfkit.asr._lattice import MAX_STATES

NODES = "N=4 L=4\nI=0 t=0\nI=1 t=0.5 W=boat {}\nI=2 t=0.5 W=goat {}\nI=3 t=0.5\n"
RIVALS = NODES + "J=0 S=0 E=1 l=-2 {}\nJ=1 S=0 E=2 l=-1 {}\nJ=2 S=1 E=3\nJ=3 S=2 E=3\n"
SPHINX = (
    "VERSION=1.0\nstart=3\nend=0\nN=4 L=3\nI=0 t=2.00 W={}\nI=1 t=1.00 W=boat\nI=2 t=0.50 W=red\n"
    "I=3 t=0.00 W=!SENT_START\nJ=0 S=1 E=0 a=-10 p=1\nJ=1 S=2 E=1 a=-10 p=1\n"
    "J=2 S=3 E=2 a=-10 p=1\n"
)
# As Kaldi 5.5's lattice-copy writes one lattice, compact and not.
COMPACT = "u1 \n0\t1\t1\t1,20,4_4_5\n0\t1\t2\t2.5,3,4_6_6\n1\t2\t3\t\n2\t0.5,0,7\n\n"
PLAIN = "u1 \n0\t1\t4\t1\t1,20\n0\t1\t4\t2\t2.5,3\n1\t2\t0\t3\n2\t3\t7\t0\t0.5,0\n3\n\n"
WORDS = ["the", "sailor", "loads", "boat", "a", "zzz", ""]


def random_slf(seed, name="u"):
    rng = random.Random(seed)
    pairs = [(node, node + 1) for node in range(6)] * 2
    pairs += [sorted(rng.sample(range(7), 2)) for _ in range(6)]
    nodes = [f"I={node} t={node / 2}" for node in range(7)]
    links = [
        f"J={k} S={a} E={b} W={rng.choice(WORDS) or '!NULL'} a={rng.gauss(-20 * (b - a), 5):.3f} "
        f"l={rng.gauss(-3, 1):.3f}"
        for k, (a, b) in enumerate(pairs)
    ]
    return "\n".join(
        [f"U={name} lmscale=4 wdpenalty=-2", f"N=7 L={len(links)}", *nodes, *links, ""]
    )


def every_path(lattice):
    def walk(node):
        if node == lattice.end:
            yield []
        for link in (link for link, start in enumerate(lattice.starts) if start == node):
            yield from ([link, *rest] for rest in walk(lattice.ends[link]))

    return list(walk(lattice.start))


def as_list(lattice):
    paths, columns = every_path(lattice), lattice._links.columns
    texts = [" ".join(lattice.words[link] for link in path) for path in paths]
    sums = {name: [columns[name][path].sum() for path in paths] for name in ("am", "lm")}
    return asr.NBestLists({lattice.utterance: texts}, sums)


@pytest.fixture(scope="module")
def models():
    text = (Path(__file__).parents[2] / "data/samples/text.train.txt").read_text().splitlines()
    kn, bigram = (trfkit.NgramLanguageModel(order).fit(text) for order in (4, 2))
    mixture = trfkit.InterpolatedLanguageModel([kn, bigram]).fit(text[:20])
    return {"kn": kn, "compact": kn.compact(), "mixed": mixture}


@pytest.mark.parametrize(
    "text",
    [
        RIVALS.format("", "", "a=-10", "a=-50"),
        RIVALS.format("a=-10", "a=-50", "", ""),
        "x1scale=1 " + RIVALS.format("", "", "x1=-10", "x1=-50"),
        "duscale=1 " + RIVALS.format("ds=-10", "ds=-50", "", ""),
        RIVALS.format("", "", "a=-10 p=1", "a=-50 p=1")
        .replace("E=3", "E=3 p=1")
        .replace(" l=", " v="),
    ],
)
def test_scores_count_wherever_they_stand(text, write):
    assert asr.read_lattices(write("l.lat", text))[0].best_path() == "boat"


def test_scales_are_options(write):
    path = write("l.lat", RIVALS.format("", "", "a=-10", "a=-50"))
    assert asr.read_lattices(path, acoustic_scale=0.01)[0].best_path() == "goat"
    assert asr.read_lattices(path, acoustic_scale=0.5, lm_scale=3)[0].scores[:2] == (-11, -28)


@pytest.mark.parametrize(("last", "more"), [("!SENT_END", []), ("end", [("end", 1, 2, 2)])])
def test_sphinx_puts_start_times_on_nodes(last, more, write):
    words = asr.build_sausages(asr.read_lattices(write("u.slf", SPHINX.format(last)))).words()
    assert words["u"] == [("red", 1, 0.5, 1), ("boat", 1, 1, 2), *more]


def test_words_are_unescaped_only_as_htk_and_srilm_would_escape_them(write):
    spellings = {"'n'": "'n'", "r\\": "r\\", "a\\b": "a\\b", "\\'em": "'em", '"a b"': "a_b"}
    spellings |= {"\\303\\251": "é", "\\037777777703\\037777777651": "é", "[SPEECH]": "[SPEECH]"}
    links = [f"J={k} S={k} E={k + 1} W={word} a=-5\n" for k, word in enumerate(spellings)]
    path = write("l.lat", "N=9 L=8\n" + "".join(links))
    [lattice] = asr.read_lattices(path)
    assert (lattice.words, lattice.scores) == (tuple(spellings.values()), (-5,) * 8)
    asr.write_lattices(path, [lattice])
    assert asr.read_lattices(path, drop_fillers=True)[0].words == (*lattice.words[:-1], "")


@pytest.mark.parametrize("text", [COMPACT, PLAIN])
def test_kaldis_text_lattices(text, write):
    path = write("lat.1", text + text.replace("u1", "u2"))
    with pytest.raises(InputError, match=r"put the decoder's words\.txt beside it"):
        asr.read_lattices(path)
    write("words.txt", "<eps> 0\nboat 1\ngoat 2\nsails 3\n")
    first, second = asr.read_lattices(path.parent, frame_shift=0.03)
    assert (second.utterance, first.best_path()) == ("u2", "goat sails")
    assert first.posteriors()[0] == pytest.approx(1 / (1 + math.exp(0.2)))
    assert first.times == (pytest.approx([0, 0.09, 0.09, 0.12]) if text is COMPACT else None)
    assert asr.read_lattices(path, acoustic_scale=0.01)[0].best_path() == "boat sails"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\t0.5,0,7\n", "", "no final state"),
        ("2.5,3", "2.5,x", "line 3"),
        ("\t3\t", "\t9\t", "no word 9"),
    ],
)
def test_a_bad_kaldi_lattice(old, new, message, write):
    write("words.txt", "<eps> 0\nboat 1\ngoat 2\nsails 3\n")
    with pytest.raises(InputError, match=message):
        asr.read_lattices(write("lat.1", COMPACT.replace(old, new)))


def one_word(header="", rivals="W=boat a=-1 l=-1"):
    links = [f"J={k} S=0 E=1 {fields}\n" for k, fields in enumerate(rivals.split(","))]
    return "".join([f"VERSION=1.0 {header}\nN=2 L={len(links)}\nI=0 t=0\nI=1 t=1\n", *links])


def test_a_folder_is_read_at_any_depth_and_loses_nothing(command, write):
    write("x/1/a.lat", one_word()), write("x/2/b", one_word()), write("x/log/1.log", "done")
    folder = write("x/c.lat", one_word()).parent
    assert command("confidence", "consensus", folder).stdout == "a boat\nb boat\nc boat\n"
    for name in "d.slf", "2/e":
        empty = write(f"x/{name}", "")
        assert f"{empty} holds no lattice" in command("rescore", folder, status=1).stderr
        empty.unlink()
    with pytest.raises(InputError, match="N=3, but 2 nodes"):
        asr.read_lattices(write("short", one_word().replace("N=2", "N=3")))


@pytest.mark.parametrize(
    "word", ["SENT-START", "SENT-END", "sil", "[SIL]", "SIL", "!sent_end", "NSN"]
)
def test_markers_are_no_words(word, command):
    lattice = one_word(rivals=f"W={word} a=-1")
    assert command("rescore", "--non-word", "NSN", stdin=lattice).stdout == "-\n"


def test_each_lattice_has_its_own_scales(write):
    for scale in 1, 20:
        path = write(
            f"x/s{scale}.slf", one_word(f"lmscale={scale}", "W=fox a=-19 l=-1,W=box a=-9 l=-3")
        )
    assert asr.Rescorer().predict(asr.read_lattices(path.parent)) == {"s1": "box", "s20": "fox"}


def test_htks_own_scales_give_its_sum(write):
    path = write("u.slf", one_word("lmscale=10 wdpenalty=-20", "W=boat a=-3 l=-1"))
    assert asr.read_lattices(path, acoustic_scale=1, lm_scale=10)[0].scores == pytest.approx([-33])


def test_a_whole_archive_shows_whether_words_are_numbers(write):
    write("words.txt", "<eps> 0\nthe 1\nboat 2\n")
    path = write("lat.txt", "t\n\nu\n0 1 boat 1,1,1\n1\n\nv\n0 1 2 1,1,1\n1\n\n")
    assert [x.best_path() for x in asr.read_decoded(path)] == ["", "boat", "2"]


def test_a_search_grows_a_lattice_by_a_bounded_factor():
    rng, words = random.Random(0), [f"w{n}" for n in range(8)]
    model = trfkit.NgramLanguageModel(4).fit([rng.choices(words, k=12) for _ in range(300)])
    lattice = asr.Lattice("u", [(t, t + 1, x, rng.random()) for t in range(12) for x in words])
    exact, capped = (asr.Rescorer([model], beam=beam) for beam in (math.inf, 1e3))
    sizes = [len(x._search([lattice]).expanded(lattice)[1]) for x in (capped, exact)]
    assert sizes[0] <= MAX_STATES * len(lattice.words) < sizes[1]
    assert capped.predict([lattice]) == exact.predict([lattice])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("names", [["kn"], ["compact", "mixed"]])
def test_the_search_is_exact_for_ngram_models(seed, names, models, write, tmp_path):
    lattices = asr.read_lattices(write("l.slf", random_slf(seed)))
    weights = {"am": 0.3, "lm": 0.2, "word_count": 1.5, "character_count": -0.1}
    weights |= {name: 0.8 / len(names) for name in names} | {f"{names[0]}:unknown": -2}
    rescorer = asr.Rescorer({x: models[x] for x in names}, weights=weights, beam=math.inf, nbest=5)
    whole = rescorer.rescore(as_list(lattices[0]))
    totals, best = whole.scores["total"], {}
    for row in np.argsort(-totals):
        best.setdefault(whole.texts[row], totals[row])
    found = rescorer.rescore(lattices)
    assert found.scores["total"].max() == pytest.approx(totals.max())
    assert set(list(best)[:5]) <= set(found.texts)

    asr.write_lattices(tmp_path / "new.slf", rescorer.rescore_lattices(lattices))
    [new] = asr.read_lattices(tmp_path / "new.slf")
    scores = [sum(new.scores[link] for link in path) for path in every_path(new)]
    # A space is counted after each word, and not only between two.
    expected = totals - 0.1 * np.array([bool(text) for text in whole.texts])
    assert sorted(scores) == pytest.approx(sorted(expected), abs=1e-3)
    assert asr.build_sausages([new]).words()["u"][-1].end <= 3


def test_a_beam_keeps_the_best_path_and_drops_others(models, write):
    lattices = asr.read_lattices(write("l.slf", random_slf(0)))
    exact, pruned = (asr.Rescorer([models["kn"]], beam=beam) for beam in (math.inf, 3))
    assert pruned.predict(lattices) == exact.predict(lattices)
    sizes = [len(each.rescore_lattices(lattices)[0].words) for each in (pruned, exact)]
    assert 2 * sizes[0] < sizes[1]


@pytest.mark.slow
def test_a_trf_and_any_other_model_score_the_best_paths_whole(write, caplog):
    class Short:
        def score_batch(self, sentences):
            return [-3.0 * len(sentence) for sentence in sentences]

    text = ["the sailor loads the boat", "a sailor loads a boat", "the boat", "a a the"] * 9
    trf = trfkit.TRFLanguageModel(classes=2, max_iterations=20).fit(text)
    for seed in range(4):
        lattices = asr.read_lattices(write("l.slf", random_slf(seed)))
        weights = {"am": 0.25, "lm": 0.1, "word_count": 0, "m": 0.9}
        for model, count in (trf, 10), (Short(), 5000):
            rescorer = asr.Rescorer({"m": model}, weights=weights, nbest=count, beam=1e3)
            assert rescorer.predict(lattices) == rescorer.predict(as_list(lattices[0]))
    rescorer.rescore_lattices(lattices)
    assert "scores only whole sentences" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_the_oracle_is_that_of_every_path(seed, write):
    lattices = asr.read_lattices(write("l.slf", random_slf(seed)))
    references = {"u": "The sailor loads a boat"}
    found, listed = (
        asr.oracle(x, references, fold_case=True) for x in (lattices, as_list(lattices[0]))
    )
    errors = [asr.ErrorRate(references, x, fold_case=True).errors for x in (found, listed)]
    assert errors[0] == errors[1]


@pytest.fixture
def misheard(write, models, tmp_path):
    """The acoustic scores prefer a wrong word, which the language model can tell."""
    sentences = (Path(__file__).parents[2] / "data/samples/text.test.txt").read_text().splitlines()
    rng, references = random.Random(0), []
    for number, words in enumerate(map(str.split, sentences[:40])):
        rivals = [(t, w, s) for t, word in enumerate(words) for w, s in ((word, 0), ("gladly", -4))]
        links = [
            f"J={k} S={t} E={t + 1} W={word} a={rng.gauss(score, 4):.2f} l=-1\n"
            for k, (t, word, score) in enumerate(rivals)
        ]
        nodes = [f"I={t} t={t}\n" for t in range(len(words) + 1)]
        write(
            f"lattices/u{number}.slf", "".join([f"N={len(nodes)} L={len(links)}\n", *nodes, *links])
        )
        references.append(f"u{number} {' '.join(words)}\n")
    models["kn"].save(tmp_path / "kn")
    return tmp_path / "lattices", write("ref", "".join(references)), tmp_path / "kn"


def test_the_command_tunes_and_writes(misheard, command, tmp_path):
    folder, ref, model = misheard
    files = {
        "-o": "best.ctm",
        "--output-lists": "l.tsv",
        "--output-lattices": "l.slf",
        "--save-weights": "w",
    }
    outputs = [part for flag, name in files.items() for part in (flag, tmp_path / name)]
    tuning = "--lm", model, "--tune-on", folder, "--tune-ref", ref, "--ref", ref
    report = command.json("rescore", folder, *tuning, *outputs)
    assert report["oracle_wer"] == 0 <= report["wer"] < report["first_pass_wer"] / 4
    assert command.json("wer", ref, tmp_path / "best.ctm")["wer"] == report["wer"]
    best = asr.read_transcripts(tmp_path / "best.ctm")
    assert list(best) == sorted(best)
    assert asr.read_nbest(tmp_path / "l.tsv").first_pass() == best
    assert {x.utterance: x.best_path() for x in asr.read_lattices(tmp_path / "l.slf")} == best
    again = "--lm", model, "--weights", tmp_path / "w", "--ref", ref, "--beam", "inf"
    assert command.json("rescore", folder, *again)["wer"] == report["wer"]
    assert "is for lattices" in command("rescore", tmp_path / "l.tsv", "--beam", 3, status=2).stderr


def test_a_confidence_model_uses_its_language_model(misheard, command, tmp_path):
    folder, ref, model = misheard
    command("confidence", "train", folder, ref, "--lm", model, "-o", tmp_path / "words")
    first, consensus = (
        command.json("confidence", "eval", tmp_path / "words", folder, ref, "--hypothesis", name)
        for name in ("first-pass", "consensus")
    )
    assert consensus["wer"] < first["wer"] / 4


def test_pocketsphinxs_own_lattices(corpora, command, write):
    folder = corpora / "sphinx_real"
    decoder = asr.read_transcripts(folder / "decoder.ctm.xz")
    words = asr.build_sausages(asr.read_lattices(folder)).words()
    for utterance, text in decoder.items():
        assert [word.word for word in words[utterance]] == text.split()
        times = [time for word in words[utterance] for time in word[2:]]
        assert times == pytest.approx([time for word in text.timed for time in word[1:]])
    report = command.json("rescore", folder, "--ref", folder / "ref.xz")
    assert (
        report["first_pass_wer"]
        == command.json("wer", folder / "ref.xz", folder / "decoder.ctm.xz")["wer"]
    )
    assert report["oracle_wer"] < report["first_pass_wer"] / 2
    ref = write("ref", "austen-0880 he was not an ill disposed young man")
    alone = "rescore", folder / "austen-0880.slf.xz", "--ref", ref
    assert "--first-pass" in command(*alone, status=1).stderr
    assert command.json(*alone, "--first-pass", ref)["first_pass_wer"] == 0


def test_stm_and_ctm_count_as_in_sclite(command, write):
    if not shutil.which("sctk"):
        pytest.skip("needs sctk")
    rng, segments, words = random.Random(0), [";; a comment"], []
    for recording, channel in ("f1", "A"), ("f1", "B"), ("f2", "1"):
        for start in range(0, 600, 10):
            text = " ".join(rng.choices("abcde", k=rng.randrange(9)))
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if start % 170 == 20 else text
            segments.append(
                f"{recording} {channel} s{start % 3} {start + 1} {start + 9} <o> {text}"
            )
        for time in sorted(rng.sample(range(1220), 330)):
            words.append(f"{recording} {channel} {time / 2} 0.25 {rng.choice('ABCDE')} 0.5")
    stm, ctm = write("r.stm", "\n".join([*segments, ""])), write("h.ctm", "\n".join([*words, ""]))
    sclite = ["sctk", "sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", "rsum", "stdout"]
    rows = subprocess.check_output(sclite, text=True).replace("|", " ").splitlines()
    theirs = {row[0]: row[2:7] for row in map(str.split, rows) if len(row) > 8}
    ours = command.json("wer", stm, ctm, "--by-speaker")
    for name, counts in {"Sum": ours, **ours["speakers"]}.items():
        length, _, *errors = map(int, theirs[name])
        kinds = "words", "substitutions", "deletions", "insertions"
        assert [counts[kind] for kind in kinds] == [length, *errors]
    assert len(ours["speakers"]) == 3


def test_stm_and_ctm_that_do_not_match(command, write):
    stm = write("r.stm", "f A s 0.0 2.0 a { b / c }\ng A s 0.0 1.0 d\n")
    result = command("wer", stm, write("h.ctm", "f A 0.1 0.2 a\nf A 1.0 0.2 c\n"), "--json")
    assert '"errors": 1' in result.stdout
    assert "1 of 2 channels have no word" in result.stderr
    assert (
        "no segment on channel 1"
        in command("wer", stm, write("h.ctm", "f 1 0.1 0.2 a\n"), status=1).stderr
    )
    assert (
        "line 2: expected"
        in command("wer", stm, write("h.ctm", "f A 0.1 0.2 a\nf A x\n"), status=1).stderr
    )


def test_tuning_never_leaves_worse_weights_than_it_found(corpora):
    lattices = asr.read_lattices(corpora / "sphinx_real")
    references = asr.read_transcripts(corpora / "sphinx_real/ref.xz")
    rescorers = asr.Rescorer(beam=8), asr.Rescorer(beam=8).fit(lattices, references)
    before, after = (asr.ErrorRate(references, x.predict(lattices)).errors for x in rescorers)
    assert after < before


def test_case_never_counts_against_an_stm(misheard, command, write, tmp_path):
    folder, ref, model = misheard
    rows = (
        line.upper().replace("U", "u", 1).split(" ", 1) for line in ref.read_text().splitlines()
    )
    stm = write("r.stm", "".join(f"{name} 1 s 0.0 99.0 {text}\n" for name, text in rows))
    reports = []
    for each in ref, stm:
        command("confidence", "train", folder, each, "-o", tmp_path / "words")
        reports.append(command.json("confidence", "eval", tmp_path / "words", folder, each))
        reports.append(
            command.json(
                "rescore",
                folder,
                "--lm",
                model,
                "--tune-on",
                folder,
                "--tune-ref",
                each,
                "--ref",
                each,
            )
        )
    assert reports[2]["eer"] == pytest.approx(reports[0]["eer"], abs=0.02)
    assert (reports[3]["wer"], reports[3]["oracle_wer"]) == (reports[1]["wer"], 0)


def test_a_confidence_model_remembers_its_scales(misheard):
    scaled, plain = (asr.read_lattices(misheard[0], acoustic_scale=x) for x in (0.05, None))
    model = asr.ConfidenceModel().fit(scaled, asr.read_transcripts(misheard[1]))
    assert pickle.loads(pickle.dumps(model)).predict(plain) == model.predict(scaled)


def test_transcripts_with_numbers_are_no_stm(write):
    text = "u1 it was 1.5 2.5 or so\nu2 rates of 3.25 3.50 percent\n"
    assert asr.read_transcripts(write("ref", text))["u1"] == "it was 1.5 2.5 or so"


def test_ids_and_empty_lattices_survive_writing(write, tmp_path):
    lattices = asr.read_lattices(write("lat.1", "a.wav\n0 1 boat 1,2,3\n1\n\nb\n\n"))
    asr.write_lattices(tmp_path / "new", lattices)
    assert asr.Rescorer().predict(asr.read_lattices(tmp_path / "new")) == {"a.wav": "boat", "b": ""}
