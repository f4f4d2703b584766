"""References and hypotheses as other tools and people write them."""

import json
import pickle

import pytest

from trfkit import InputError, asr

CLEAN = {"u1": "the red fox", "u2": "yes, please", "u3": ""}


def manifest(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


@pytest.mark.parametrize(
    "text",
    [
        "u1 the red fox\nu2 yes, please\nu3\n",
        "# Source: X\nu1 the red fox\n\nu2\tyes, please\nu3 \n",
        'u1\tthe red fox\nu2\t"yes, please"\nu3\t\n',
        'u1,the red fox\nu2,"yes, please"\n,\nu3,\n',
        '"u1","the red fox"\n"u2","yes, please"\n"u3",""\n',
        'u1 "the red fox"\nu2 "yes, please"\nu3 ""\n',
        "u1|the red fox\nu2|yes, please\nu3|\n",
        "ID Text\nu1 the red fox\nu2 yes, please\nu3\n",
        "My data\n;Transcript;Notes;Utt ID\n0;the red fox;a;u1\n1;yes, please;;u2\n2;;;u3\n",
        "```\nu1 the red fox\nu2 yes, please\nu3\n```\n",
        "| id | text |\n|---|---|\n| u1 | the red fox |\n| u2 | yes, please |\n| u3 | |\n",
        "u1\t\tthe red fox\nu2\t\tyes, please\nu3\n",
        "id;text;ground truth\nu1;a;the red fox\nu2;b;yes, please\nu3;c;\n",
        ";; a comment (c_1)\nthe red fox(u1)\nyes, please (u2 -4102)\n(u3)\n",
    ],
)
def test_every_layout_gives_the_clean_result(text, write, caplog):
    assert asr.read_transcripts(write("ref.txt", text)) == CLEAN
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red fox (u1)\n", {"u1": "red fox"}),
        ("red fox (one)\n", {"one": "red fox"}),
        ("u1 born in (1990)\n", {"u1": "born in (1990)"}),
        ("'u1' 'red fox'\n'u2' 'boat'\n", {"u1": "red fox", "u2": "boat"}),
        ("red fox (call(1).wav)\n", {"call(1).wav": "red fox"}),
        ("1 2 (a)\n3 (b)\n", {"a": "1 2", "b": "3"}),
        ("call(1).wav red fox\n", {"call(1).wav": "red fox"}),
        ("u1 oh (laughs)\nu2 no (coughs)\n", {"u1": "oh (laughs)", "u2": "no (coughs)"}),
        ('u1 he said "no"\n', {"u1": 'he said "no"'}),
        ("u1 a, b\nu2 so, key, words\nu3 c\n", {"u1": "a, b", "u2": "so, key, words", "u3": "c"}),
        ("u1 a\npath sentence\nu3 c\n", {"u1": "a", "path": "sentence", "u3": "c"}),
        ("red fox (u1 -4.1e+03 -7)\n", {"u1": "red fox"}),
        ("u1\tred\tfox\n", {"u1": "red fox"}),
        ("a.wav|the red fox\n", {"a.wav": "the red fox"}),
        ("my a.wav\tred fox\nmy b.wav\tboat\n", {"my a.wav": "red fox", "my b.wav": "boat"}),
        ("**** you (u1)\n** a comment\nno (u2)\n", {"u1": "**** you", "u2": "no"}),
    ],
)
def test_ids_are_told_from_words(text, expected, write, caplog):
    assert asr.read_transcripts(write("ref.txt", text)) == expected
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "named", "options", "words"),
    [
        ("the red fox\nmy old boat\n", "--ref-format lines", "--hyp-format lines", 6),
        ("ann red fox\nbob old boat\n", "--ref-format kaldi", "--hyp-format kaldi", 4),
        ("File Said\nu1 a\nu2 b\n", "--header", "", 2),
        ("u1 0.00 1.50 red fox\nu2 1.50 2.75 boat\n", "--separator space", "--word 3", 3),
    ],
)
def test_an_ambiguous_file_names_an_option_that_works(text, named, options, words, command, write):
    path = write("ref.txt", text)
    assert named in command("wer", path, path, status=1).stderr
    assert command.json("wer", path, path, *named.split(), *options.split())["words"] == words


def test_the_lists_ids_show_that_first_words_are_ids(command, write):
    ref = write("ref", "ann red fox\n")
    assert command.json("rescore", "--ref", ref, stdin="utt text\nann red fox\n")["wer"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("red fox\tu1\nboat\tu2\n", "separator='tab'"),
        ("Smith,John red fox\n", "separator='comma'"),
        ("a|1 red fox\na|2 boat\n", "separator='pipe'"),
        ("the fox\nthe boat\n", "line 2.*format='lines'"),
        ("u1|Dr. X|doctor x\n", "line 1: 3 columns.*word="),
        ("u1\tanna\tred fox\n", "line 1: 3 columns.*word="),
        ("u1,a\nu2,b\nu3,yes, please\n", "line 3: 3 columns.*quote"),
        ('{"text": "a"}\n// mine\n', "line 2: this is not JSON"),
        ('{"text": "a"}\n{"pred_text": "b"}\n', 'line 2: no "text"'),
        ("1\n00:00:00,000 --> 00:00:01,000\nyes\n", "subtitles"),
        ("[00:00.000 --> 00:02.000]  red fox\n", "subtitles"),
        ("r A 0 0.2 yes\nr A * * <ALT_BEGIN>\n", "line 2: a CTM's <ALT> is not read"),
        ("a (u1)\nb\nc (u3)\n", "line 2: no id"),
        ("a { b (u1)\n", "line 1: a brace has no partner"),
        ("a } b (u1)\n", "line 1: a brace has no partner"),
        ("{" * 99 + " (u1)\n", "nested 20 deep"),
        ("{ " + "(a) " * 99 + "} (u1)\n", "10,000 readings"),
    ],
)
def test_what_cannot_be_read_names_the_line(text, message, write):
    with pytest.raises(InputError, match=message):
        asr.read_transcripts(write("ref.txt", text))


@pytest.mark.parametrize("hypotheses", ["u1 doctor x y\n", "u1\tdoctor x y\n"])
@pytest.mark.parametrize(
    ("references", "options"),
    [
        ("u1|Dr. X|doctor x y\n", ["--word", 2]),
        ("u1:doctor x y\n", ["--separator", ":"]),
        ("Said,Clip\ndoctor x y,u1\n", ["--word", "said", "--id", "clip"]),
        ("u1\tanna\tdoctor x y\n", ["--label", 2]),
        ("u1 0.0 1.5 doctor x y\n", ["--label", 3, "--separator", "space"]),
    ],
)
def test_a_tables_options_leave_kaldi_text_alone(references, options, hypotheses, command, write):
    report = command.json("wer", write("ref", references), *options, stdin=hypotheses)
    assert (report["errors"], report["words"]) == (0, 3)


@pytest.mark.parametrize(
    "text",
    [
        manifest({"audio_filepath": "a.wav", "text": "red fox", "pred_text": "old box"}),
        json.dumps([{"text": "red fox", "pred_text_large": "old box"}], indent=2),
        manifest({"text": "red fox", "Predicted Text": "old box"}),
        "id,reference,hypothesis\nu1,red fox,old box\n",
        "id,transcription,ground_truth\nu1,old box,red fox\n",
        "id,target,prediction\nu1,red fox,old box\n",
        "reference,hypothesis\nred fox,old box\n",
    ],
)
def test_predictions_beside_references_are_what_is_scored(text, command, write):
    path = write("output", text)
    assert command.json("wer", path, path)["wer"] == 1
    both = pickle.loads(pickle.dumps(asr.read_transcripts(path)))
    assert list(both.values()) == ["red fox"]
    assert asr.ErrorRate(both, both).rate == 1


@pytest.mark.parametrize(
    "text", [manifest({"text": "red fox", "mine": "old box"}), "id,text,mine\nu1,red fox,old box\n"]
)
def test_predictions_under_any_other_name_are_named(text, command, write):
    path = write("output", text)
    assert "'mine', name that with --word" in command("wer", path, path, status=1).stderr
    assert command.json("wer", path, path, "--word", "mine", "--label", "text")["wer"] == 1


def test_several_predictions_need_a_choice(command, write):
    path = write("output", manifest({"text": "a b", "pred_text_x": "a", "pred_text_y": "c"}))
    assert "--word" in command("wer", path, path, status=1).stderr
    assert command.json("wer", path, path, "--label", "text", "--word", "pred_text_x")["wer"] == 0.5


@pytest.mark.parametrize("folder", ["", "/elsewhere/"])
def test_manifests_are_paired_by_their_audio(folder, command, write):
    parts = [("a.wav", 0, "red fox"), ("a.wav", 2.5, "boat"), ("b.wav", 0, "old box")]
    entries = [{"audio_filepath": a, "offset": at, "text": text} for a, at, text in parts]
    moved = [entry | {"audio_filepath": folder + entry["audio_filepath"]} for entry in entries]
    ref, fewer = write("ref", manifest(*entries)), manifest(*moved[1:])
    assert command.json("wer", ref, stdin=manifest(*moved[::-1]))["wer"] == 0
    assert "0 (a.wav) is missing" in command("wer", ref, stdin=fewer, status=1).stderr
    assert command.json("wer", ref, "--missing-as-deletions", stdin=fewer)["deletions"] == 2


@pytest.mark.parametrize(
    ("field", "theirs", "ours"),
    [
        ("id", [7, 8], [7, 8]),
        ("audio", ["a.wav", "b.wav"], ["a.flac", "b.flac"]),
        ("path", ["x/s1/a.wav", "x/s2/a.wav"], ["/y/s1/a.wav", "/y/s2/a.wav"]),
        ("path", ["x/a.wav", "x/s/b.wav"], ["C:\\y\\a.wav", "C:\\y\\s\\b.wav"]),
        ("offset", [10000.01, 10000.04], [10000.01, 10000.04]),
    ],
)
def test_manifests_are_paired_by_whatever_tells_them_apart(field, theirs, ours, command, write):
    shared = {"audio_filepath": "a.wav"} if field == "offset" else {}
    ref, hyp = (
        [shared | {field: key, "text": text} for key, text in zip(keys, "ab", strict=True)]
        for keys in (theirs, ours)
    )
    assert command.json("wer", write("ref", manifest(*ref)), stdin=manifest(*hyp[::-1]))["wer"] == 0


def test_the_field_that_is_named_pairs_manifests(command, write):
    ref, hyp = (
        manifest({"name": "x", "path": one, "text": "a"}, {"name": "y", "path": two, "text": "b"})
        for one, two in ("pq", "qp")
    )
    assert command.json("wer", write("ref", ref), "--id", "name", stdin=hyp)["wer"] == 0


def test_recordings_that_only_share_a_name_are_not_paired(command, write):
    ref, hyp = (
        manifest(*({"path": f"{folder}/a.wav", "text": "a"} for folder in it))
        for it in ("xy", "xz")
    )
    assert "'z/a.wav' is missing" in command("wer", write("r", ref), stdin=hyp, status=1).stderr


def test_a_manifest_against_text_keyed_by_audio(command, write):
    ref = write("ref", manifest({"audio_filepath": "a.wav", "text": "red fox"}))
    assert "--id" in command("wer", ref, stdin="a.wav red fox\n", status=1).stderr
    assert command.json("wer", ref, "--id", "audio_filepath", stdin="a.wav red fox\n")["wer"] == 0


def test_references_may_have_an_encoding_of_their_own(command, write):
    files = write("ref", "u1 naïve\n"), write("hyp", "u1 naïve\n".encode("utf-16"))
    assert "--ref-encoding" in command("wer", *files, "--encoding", "utf-16", status=1).stderr
    assert (
        command.json("wer", *files, "--encoding", "utf-16", "--ref-encoding", "utf-8")["wer"] == 0
    )


def test_a_table_with_its_text_first_names_the_option(write):
    path = write("ref.csv", "red fox,u1\nboat,u2\n")
    assert asr.read_transcripts(path, id=1) == {"u1": "red fox", "u2": "boat"}
    with pytest.raises(InputError, match="id="):
        asr.read_transcripts(path)


def test_manifests_that_share_no_audio_are_paired_only_if_asked(command, write):
    ref, hyp = (manifest({"path": name, "text": "a"}) for name in ("a.wav", "a_16k.wav"))
    assert "--id line" in command("wer", path := write("r", ref), stdin=hyp, status=1).stderr
    assert command.json("wer", path, "--id", "line", stdin=hyp)["wer"] == 0
