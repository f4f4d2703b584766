"""Each writer follows its tool's layout, sign and base, and shares nothing with the readers."""

import csv
import gzip
import json
import math
import random

import numpy as np
import pytest

from trfkit import InputError, ParameterError, asr

BYTELOG = 1024 / 10000.5
BEAM = 12  # Past 9, ranks sorted as text go wrong.


@pytest.fixture(scope="module")
def table(held_out):
    """For each utterance, (text, score) best first. Scores are whole bytelogs, to suit SRILM."""
    rng, lists = random.Random(0), held_out[0]
    table = {}
    for number, start in enumerate(lists.offsets[:15]):
        texts = [*lists.texts[start : start + 3][::-1] * 3, "", 'he said "no"', "it's 中"]
        costs = sorted(rng.sample(range(200), BEAM))
        table[f"spk-1-{number:02}"] = [(t, -c * BYTELOG) for t, c in zip(texts, costs, strict=True)]
    return table


def rows(table):
    for number, (utt, hypotheses) in enumerate(table.items()):
        for rank, (text, score) in enumerate(hypotheses, 1):
            yield number, utt, rank, text, score


def native(table, write):
    lines = [f"{utt}\t{rank}\t{score}\t{text}\n" for _, utt, rank, text, score in rows(table)]
    return write("lists.tsv", "utt\trank\tam\ttext\n" + "".join(lines)), {}


def kaldi(table, write):
    by_key = sorted((f"{utt}-{rank}", text, score) for _, utt, rank, text, score in rows(table))
    write("kaldi/acwt", "".join(f"{key}\t{-score} \n" for key, _, score in by_key))
    words = write("kaldi/words_text", "".join(f"{key} {text} \n" for key, text, _ in by_key))
    return words.parent, {}


def espnet(table, write):
    files = {}
    for number, utt, rank, text, score in rows(table):
        folder = f"espnet/logdir/output.{1 + number}/{rank}best_recog"
        files[f"{folder}/text"] = f"{utt} {text}\n"
        files[f"{folder}/score"] = f"{utt} tensor({score}, device='cuda:0')\n"
    paths = [write(*item) for item in files.items()]
    return paths[0].parents[3], {}


def srilm_folder(table, write, header, line):
    for utt, hypotheses in table.items():
        text = header + "".join(line(text.split(), score) + "\n" for text, score in hypotheses)
        path = write(f"srilm/{utt}.gz", gzip.compress(text.encode()))
    return path.parent


def srilm(table, write):
    def line(words, score):
        return f"{score / math.log(10)} 0 {len(words)} <s> {' '.join(words)} -pau- </s>"

    return srilm_folder(table, write, "", line), {"format": "srilm"}


def srilm_bytelog(table, write):
    def line(words, score):
        return f"({round(score / BYTELOG)}) {' '.join(words)}"

    return srilm_folder(table, write, "NBestList1.0\n", line), {}


def nemo(table, write):
    lines = "".join(f"{text}\t{score}\n" for *_, text, score in rows(table))
    return write("beams.tsv", lines), {"format": "nemo", "beam_size": BEAM}


def mlm(table, write):
    document = {utt: {"ref": "a b"} for utt in table}
    for _, utt, rank, text, score in rows(table):
        document[utt][f"hyp_{rank}"] = {"score": score, "text": f" {text}"}
    return write("mlm.json", json.dumps(document, indent=2, sort_keys=True)), {}


def hyporadise(table, write):
    items = [
        {"input": [t or "<UNK>" for t, _ in some], "score": [s for _, s in some], "output": "a b"}
        for some in table.values()
    ]
    return write("hyporadise.json", json.dumps(items)), {}


def json_rows(table, write):
    found = ({"Utt": u, "score": s, "text": t, "words": []} for _, u, _, t, s in rows(table))
    return write("rows.jsonl", "\n".join(map(json.dumps, found))), {}


def vosk(table, write):
    for utt, some in table.items():
        result = {"alternatives": [{"confidence": s, "text": f" {t}"} for t, s in some]}
        path = write(f"vosk/{utt}.json", json.dumps(result, indent=2))
    return path.parent, {}


def moses(table, write):
    lines = (f"{n}||| {text} |0-1| ||| LM0= 0 ||| {score}\n" for n, *_, text, score in rows(table))
    return write("moses.nbest", "".join(lines)), {}


@pytest.mark.parametrize(
    "writer",
    [native, kaldi, espnet, srilm, srilm_bytelog, nemo, mlm, hyporadise, json_rows, vosk, moses],
)
def test_every_format_gives_the_same_scores_and_choices(writer, table, write, trigram):
    path, options = writer(table, write)
    lists = asr.read_nbest(path, **options)
    assert lists.texts == [text for *_, text, _ in rows(table)]
    assert next(iter(lists.scores.values())) == pytest.approx([row[-1] for row in rows(table)])
    if writer not in (nemo, hyporadise, moses):
        assert lists.utterances == tuple(table)
    expected = [
        max(some, key=lambda pair: pair[1] + 0.2 * trigram.score(pair[0]))[0]
        for some in table.values()
    ]
    assert expected != list(lists.first_pass().values())
    rescorer = asr.Rescorer(
        {"kn": trigram}, weights={"kn": 0.2, "kn:unknown": 0, next(iter(lists.scores)): 1}
    )
    assert list(rescorer.predict(lists).values()) == expected


@pytest.mark.parametrize("writer", [mlm, hyporadise])
def test_json_lists_carry_references(writer, table, write):
    assert list(asr.read_nbest(writer(table, write)[0]).references.values()) == ["a b"] * len(table)


@pytest.mark.parametrize("writer", [srilm, nemo])
def test_a_sign_is_never_guessed(writer, table, write):
    with pytest.raises(InputError, match="give `format=`"):
        asr.read_nbest(writer(table, write)[0])


def test_nemo_needs_the_right_beam_size(table, write):
    path, _ = nemo(table, write)
    with pytest.raises(ParameterError, match="beam_size="):
        asr.read_nbest(path, format="nemo")
    for size in 7, 9, 6:
        with pytest.raises(InputError, match=f"check `beam_size={BEAM}`"):
            asr.read_nbest(path, format="nemo", beam_size=size)
    shuffled = write("rescored", "".join(f"a\t{x}\n" for x in (-2, -1, -3, -5, -6, -4)))
    assert len(asr.read_nbest(shuffled, format="nemo", beam_size=3)) == 2


def test_kaldi_word_numbers_and_graph_costs(write):
    files = {"acwt": -5, "lmwt.nolm": 1, "lmwt.lmonly": 2, "lmwt.withlm": 3}
    for name, cost in files.items():
        write(f"k/{name}", f"u-1 {cost}\n")
    folder = write("k/words", "u-1 2 1\n").parent
    with pytest.raises(InputError, match=r"words\.txt"):
        asr.read_nbest(folder, format="kaldi")
    write("k/words.txt", "<eps> 0\nyes 1\noh 2\n")
    lists = asr.read_nbest(folder, format="kaldi")
    assert lists.texts == ["oh yes"]
    assert lists.scores == {"acwt": 5, "lmwt.lmonly": -2, "lmwt.nolm": -1}


def test_srilm_backtraces_give_times_and_skip_phones(write):
    entries = [("hi", 0.1, 0.49, -10, -20), ("h", 0.1, 0.2, 0, -9), ("you", 0.5, 0.89, -1, -2)]
    line = " ".join("{} ( st: {} et: {} g: {} a: {} )".format(*entry) for entry in entries)
    lists = asr.read_nbest(write("u.score", f"NBestList2.0\n(-33) {line}\n"))
    assert [lists.scores[k][0] / BYTELOG for k in ("total", "am", "lm")] == pytest.approx(
        [-33, -22, -11]
    )
    assert asr.build_sausages(lists).words() == {"u": [("hi", 1, 0.1, 0.5), ("you", 1, 0.5, 0.9)]}


def test_moses_features_old_and_sparse(write):
    text = "0 ||| a ||| d: 1 2 lm: -3 ||| -1 ||| 0-0\n0 ||| b ||| d: 4 5 lm: -6 x= 7 ||| -2\n"
    scores = {k: v.tolist() for k, v in asr.read_nbest(write("m", text)).scores.items()}
    assert scores == {"total": [-1, -2], "d": [1, 4], "d_2": [2, 5], "lm": [-3, -6], "x": [0, 7]}


CLEAN = 'utt\trank\tam\ttext\na-1\t1\t-1\t"x" y\xa0z\na-1\t2\t-2.5\t\nb\t1\t-3\t#\n'
HEADER, *BODY = CLEAN.splitlines(keepends=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace("\t\n", "\n"),
        CLEAN.replace("\t", "  "),
        "Decoded on Monday\n" + CLEAN,
        HEADER + BODY[1] + BODY[2] + HEADER + BODY[0],
        'utt,rank,am,text\na-1,1,-1,"""x"" y\xa0z"\na-1,2,-2.5,\nb,1,-3,#\n,,,\n',
        'text\tam\tutt\n\t-2.5\ta-1\n"x" y\xa0z\t-1\ta-1\n#\t-3\tb\n',
    ],
)
def test_the_native_table_as_people_save_it(text, write):
    lists = asr.read_nbest(write("lists", text))
    assert (lists.utterances, lists.texts) == (("a-1", "b"), ['"x" y\xa0z', "", "#"])
    assert lists.scores["am"].tolist() == [-1, -2.5, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no hypotheses"),
        (CLEAN.replace("-2.5", "nan"), "line 3: am of a-1 is 'nan'"),
        (CLEAN.replace("-2.5", "-2,5"), "line 3: am of a-1"),
        (CLEAN.replace("\t2\t", "\t1\t"), "line 3: a-1 has rank 1 twice"),
        (CLEAN + "c\t1\n", "line 5: 2 columns"),
        (CLEAN + "Total\t4\t-6.5\t\n", "line 5: this row holds totals"),
        (CLEAN.replace("rank", "am"), "same name"),
        (CLEAN.encode("latin-1"), "line 2.*encoding="),
        ('{"u": {"hyp_1": {"score": 1, "text": "a"}\n', "not JSON"),
        ('{"u": {"hyp_1": {"text": "a"}}}', "score of hyp_1 of u"),
        ('[{"input": ["a", "b"], "score": [1]}]', "as many scores"),
        ('{"u": {"hyp_1": {"text": "a", "score": 0}}, "u": {}}', "has the key 'u' twice"),
        ("0 ||| a ||| 1 ||| 1\n0 ||| b\n", "line 2: expected ID"),
    ],
)
def test_bad_lists_name_the_place(text, message, write):
    with pytest.raises(InputError, match=message):
        asr.read_nbest(write("lists", text))


def test_written_lists_read_back_in_their_new_order(tmp_path):
    texts = ['"a ""b"""', '"quoted"', ""]
    lists = asr.NBestLists({"u": texts}, {"total": [-3, -1 / 3, -2]})
    asr.write_nbest(tmp_path / "out.tsv.gz", lists)
    again = asr.read_nbest(tmp_path / "out.tsv.gz")
    assert again.texts == [texts[1], texts[2], texts[0]]
    assert again.scores["total"].tolist() == [-1 / 3, -2, -3]


@pytest.mark.parametrize(
    ("name", "expected"), [("best", "a-1 x y\nb\n"), ("best.trn", "x y (a-1)\n(b)\n")]
)
def test_transcripts_round_trip(name, expected, tmp_path):
    transcripts = {"a-1": "x y", "b": ""}
    asr.write_transcripts(tmp_path / name, transcripts)
    assert (tmp_path / name).read_text() == expected
    assert asr.read_transcripts((tmp_path / name).rename(tmp_path / "renamed")) == transcripts


def test_references_by_position(write):
    manifest = write("m.json", '{"audio_filepath": "a.wav", "text": "a b"}\n{"text": ""}\n')
    assert asr.read_transcripts(manifest) == {"0": "a b", "1": ""}
    assert asr.read_transcripts(write("r", "a b\n\n"), format="lines") == {"0": "a b", "1": ""}


def test_scores_in_srilms_parallel_folder(write):
    lists = asr.NBestLists({"b": ["x", "y"], "a": ["z"], "silent": [""]})
    write("extra/b.score", "-1\r\n-2.5\r\n")
    folder = write("extra/silent", "").parent
    with pytest.raises(InputError, match="no file for a"):
        asr.read_scores(folder, lists)
    for text, message in ("1\n2\n", "2 scores for 1"), ("nan", "line 1"):
        write("extra/a", text)
        with pytest.raises(InputError, match=message):
            asr.read_scores(folder, lists)
    write("extra/a", "3")
    assert asr.read_scores(folder, lists) == [-1, -2.5, 3, 0]


def test_scores_from_elsewhere_must_match_the_lists(write):
    lists = asr.NBestLists({"a-1": ["x", "y"]})
    assert asr.read_scores(write("s", "a-1-2 -2\na-1-1 -1\n"), lists) == [-1, -2]
    with pytest.raises(InputError, match="no score for a-1-2"):
        asr.read_scores(write("s", "a-1-1 -1\n"), lists)


@pytest.mark.parametrize(
    ("lists", "scores", "message"),
    [
        ({"u": "a b"}, {}, "list of strings"),
        ({"u": []}, {}, "0 hypotheses"),
        ({"u v": ["a"]}, {}, "utterance id"),
        ({"u": ["a", "b"]}, {"am": [1]}, "each of the 2"),
        ({"u": ["a", "b"]}, {"am": [1, np.nan]}, "hypothesis 2 of u"),
    ],
)
def test_bad_lists_in_memory(lists, scores, message):
    with pytest.raises(InputError, match=message):
        asr.NBestLists(lists, scores)


def test_quotes_that_a_spreadsheet_added_go(write):
    text = 'utt\tam\ttext\nu1\t-1\t"yes, please"\nu1\t-2\tyes\n'
    assert asr.read_nbest(write("lists", text)).texts == ["yes, please", "yes"]


def test_total_in_any_case_and_columns_that_are_no_scores(write, caplog):
    text = "Unnamed: 0,Utt,am,Total,Remarks,Text\n0,u,-9,-1,see 2,a\n1,u,-1,-2,,b\n"
    lists = asr.read_nbest(write("lists", text))
    assert (list(lists.scores), asr.Rescorer().predict(lists)) == (["am", "total"], {"u": "a"})
    assert "left out 'Unnamed: 0', 'Remarks'" in caplog.text


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "hyp_idx", "WER", "n"])
def test_row_numbers_are_no_scores_unless_a_weight_names_them(name, write, caplog):
    rows = "".join(f"u{at // 2},{at % 2},{-(at % 2) / 2},2024-01-02,w{at}\n" for at in range(20))
    lists = asr.read_nbest(write("lists", f"utt,{name},am,date,text\n{rows}"))
    assert (list(lists.scores), asr.Rescorer().predict(lists)["u0"]) == (["am"], "w0")
    assert f"left out '{name}', 'date'" in caplog.text
    assert asr.Rescorer(weights={name: 1}).predict(lists)["u0"] == "w1"

    # As the first release saved them, when such a column was a score.
    weights = {name: 1.0, "am": 1.0, "word_count": 0.0, "character_count": 0.0}
    saved = {"format": "trfkit-weights", "format_version": 1, "models": [], "weights": weights}
    saved |= {"mixture": {}, "combine": "log-linear", "lm_columns": [], "fold_case": False}
    path = write("weights", json.dumps(saved | {"word_maps": None, "unit": "word"}))
    assert asr.Rescorer.load(path).predict(lists)["u0"] == "w1"


@pytest.mark.parametrize("value", ["-1,5", "(1.5)", "−1.5", "1.5 dB", "tensor(-1.5)", "NaN"])
def test_badly_spelt_scores_are_not_taken_for_remarks(value, write):
    with pytest.raises(InputError, match="line 2: am of u"):
        asr.read_nbest(write("lists", f"utt\tam\ttext\nu\t{value}\ta\n"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a b,u,-2\nc,u,-1\n", {"id": 1, "word": 0}),
        ("u\t-2\ta b\nu\t-1\tc\n", {"id": 0, "word": -1, "header": False}),
        ("Clip:Score:Heard\nu:-2:a b\nu:-1:c\n", {"id": "clip", "word": "heard", "separator": ":"}),
    ],
)
def test_options_name_the_columns_of_lists(text, options, write):
    with pytest.raises(InputError, match="`id=` and `word=`"):
        asr.read_nbest(write("lists", text))
    assert asr.read_nbest(write("lists", text), **options).texts == ["c", "a b"]


def test_written_lists_are_the_same_rows_to_csv_and_never_formulas(tmp_path):
    texts = ['"open', "=1+1", 'close"', "-a", '@"b"', "+c"]
    asr.write_nbest(path := tmp_path / "out.tsv", asr.NBestLists({"=u": texts}))
    rows = list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
    assert [row["text"].strip() for row in rows] == texts
    assert not any(cell[0] in "=+-@" for row in rows for cell in row.values())
    again = asr.read_nbest(path)
    assert (again.utterances, again.texts) == (("=u",), texts)


def test_kaldis_own_sums_are_not_added_to_their_parts(write):
    costs = {"acwt": 1, "lmwt.nolm": 2, "lmwt.lmonly": 3, "lmwt.nn": "1 3", "lmwt.nn.sum": 4}
    for name, cost in (costs | {"lmwt.withlm": 5, "lmwt.interp.0.5": 5.5}).items():
        write(f"k/{name}", f"u-1 {cost}\n")
    lists = asr.read_nbest(write("k/words_text", "u-1 a\n").parent)
    assert lists.scores == {"acwt": -1, "lmwt.nolm": -2, "lmwt.lmonly": -3, "lmwt.nn.sum": -4}
    assert asr.Rescorer(weights={"lmwt.interp.0.5": 2}).rescore(lists).scores[
        "total"
    ] == pytest.approx(-20.1)


@pytest.mark.parametrize("weight", [1, -0.5])
def test_an_impossible_hypothesis_loses(weight, write):
    lists = asr.read_nbest(write("u", "-1 -inf 1 a\n-900 -50 1 b\n"), format="srilm")
    assert asr.Rescorer(weights={"lm": weight}).predict(lists) == {"u": "b"}
    assert asr.build_sausages(lists).consensus() == {"u": "b"}


@pytest.mark.parametrize(
    ("header", "first", "second", "name"),
    [
        ("rank,ac_cost", "1,12.5", "2,19.1", "ac_cost"),
        ("rank,score", "1,12.5", "2,19.1", "score"),
        ("am,duration", "-1,1.2", "-2,2.9", "duration"),
        ("am,num_tokens", "-1,9", "-2,4", "num_tokens"),
        ("start,avg_logprob", "0.5,-0.2", "0.5,-0.9", "avg_logprob"),
        ("rank,score", "1,0.9", "2,0.1", "score"),
    ],
)
def test_a_column_in_doubt_needs_a_weight(header, first, second, name, command):
    lists = f"utt,{header},text\nu,{first},the boat\nu,{second},the goat\n"
    for job in ["rescore"], ["confidence", "consensus"]:
        assert f"--weight {name}=X" in command(*job, stdin=lists, status=1).stderr
        assert command(*job, "--weight", f"{name}=0", stdin=lists).stdout == "u the boat\n"


def test_ranks_show_costs_and_a_count_is_no_score(write):
    rows = "".join(f"u{n} {rank} {rank - 9} a\n" for n in range(10) for rank in (1, 2))
    with pytest.raises(InputError, match="am seems to hold costs"):
        asr.Rescorer().predict(asr.read_nbest(write("lists", "utt rank am text\n" + rows)))
    lists = asr.read_nbest(write("lists", "utt,beam,mine,text\nu,0,-0.2,boat\nu,1,-0.9,goat\n"))
    assert asr.Rescorer().predict(lists) == lists.first_pass() == {"u": "boat"}


@pytest.mark.parametrize(
    ("name", "unit"), [("edit_distance", 1), ("d", 1), ("fit", -0.5), ("s", -1)]
)
def test_tuning_never_uses_the_errors(name, unit, write):
    rows = (
        (n, *row)
        for n in range(1, 31)
        for row in ((-1, 1, "box"), (-1 - n / 30, 0, "fox"), (-3, 1, "pox"))
    )
    text = "".join(f"u{n},{am},{unit * errors},red {word}\n" for n, am, errors, word in rows)
    lists = asr.read_nbest(write("lists", f"utt,am,{name},text\n{text}"))
    rescorer = asr.Rescorer().fit(lists, dict.fromkeys(lists.utterances, "red fox"))
    assert "red fox" not in {*rescorer.predict(lists).values(), *lists.first_pass().values()}


def test_tuning_never_uses_a_mark_on_the_best_hypothesis(write):
    rows = [(-1, 0, "red box"), (-2, 1, "red fox"), (-3, 0, "a b c d e f g h")]
    text = "".join(f"u{n},{am},{mark},{words}\n" for n in range(12) for am, mark, words in rows)
    lists = asr.read_nbest(write("lists", f"utt,am,chosen,text\n{text}"))
    rescorer = asr.Rescorer().fit(lists, dict.fromkeys(lists.utterances, "red fox"))
    assert rescorer.weights_["chosen"] == 0


def test_kaldis_acoustic_costs_have_its_scale(write):
    write("k/acwt", "u-1 1200\nu-2 1194\n")
    write("k/lmwt.withlm", "u-1 10\nu-2 14\n")
    lists = asr.read_nbest(write("k/words_text", "u-1 fox\nu-2 box\n").parent)
    assert asr.Rescorer().predict(lists) == asr.build_sausages(lists).consensus() == {"u": "fox"}


def test_vosks_results_have_times(command, write):
    best = {"confidence": 230.1, "text": "hi", "result": [{"word": "hi", "start": 1, "end": 1.5}]}
    path = write("call.json", 2 * (json.dumps({"alternatives": [best]}, indent=1) + "\n"))
    printed = command("rescore", path, "--output-format", "ctm").stdout
    assert printed == "call-1 1 1.000 0.500 hi\ncall-2 1 1.000 0.500 hi\n"
