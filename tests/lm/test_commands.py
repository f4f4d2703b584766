import subprocess
import sys
import threading

import pytest

import trfkit
from trfkit._io.folders import DATA

TRAIN, VALID = DATA / "samples/text.train.txt", DATA / "samples/text.valid.txt"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("lm") / f"order{order}" for order in (2, 4)]
    for order, path in zip((2, 4), paths, strict=True):
        trfkit.NgramLanguageModel(order).fit(TRAIN).save(path)
    return paths


def test_per_word(models, command):
    expected = trfkit.load(models[0]).score_words("the zebra")
    printed = command("lm", "score", models[0], "--per-word", stdin="the zebra\n").stdout
    total, *fields = printed.rstrip("\n").split("\t")
    assert fields == [f"{word} {score:.6f}" for word, score in expected]
    [item] = command.json("lm", "score", models[0], "--per-word", stdin="the zebra")["scores"]
    assert item == {"score": pytest.approx(float(total)), "words": list(map(list, expected))}


def test_json_of_no_lines_and_of_many_blocks(models, command):
    assert command.json("lm", "score", models[0], stdin="") == {"scores": []}
    scores = command.json("lm", "score", models[0], stdin="the sailor\n" * 60_000)["scores"]
    assert scores == scores[:1] * 60_000


def test_score_answers_each_line_of_an_open_pipe(models):
    arguments = [sys.executable, "-m", "trfkit", "lm", "score", models[0], "--threads", "2"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        for line in ("the sailor", "boats"):
            child.stdin.write(f"{line}\n".encode())
            (watchdog := threading.Timer(60, child.kill)).start()
            answer = float(child.stdout.readline())
            watchdog.cancel()
            assert answer == pytest.approx(trfkit.load(models[0]).score(line))


def test_an_exported_model_works_in_its_place(models, command, tmp_path):
    command("lm", "export", models[1], "-o", tmp_path / "m.arpa.xz")
    results = [
        command.json("lm", "eval", path, VALID) for path in (models[1], tmp_path / "m.arpa.xz")
    ]
    assert results[1] == pytest.approx(results[0])


def test_training_into_a_file_named_arpa_writes_arpa(command, tmp_path):
    arpa = tmp_path / "lm.arpa"
    command("lm", "train", VALID, "-o", arpa, "--model", "kn", "--order", 3, "--prune", "0,0,1")
    assert arpa.read_text().startswith("\\data\\")
    expected = trfkit.NgramLanguageModel(3, prune=(0, 0, 1)).fit(VALID)
    assert trfkit.load(arpa).ngram_counts_ == expected.ngram_counts_


def test_both_kinds_of_model_know_the_same_words(command, tmp_path):
    known = []
    for kind in ("kn", "trf"):
        command("lm", "train", VALID, "-o", tmp_path / kind, "--model", kind, "--vocab-size", 20)
        known.append(set(trfkit.load(tmp_path / kind).vocabulary_))
    assert known[0] == known[1]
    assert len(known[0]) == 21


def test_interpolate(models, command, tmp_path):
    mixed = tmp_path / "mixed"
    result = command.json("lm", "interpolate", *models, "--valid", VALID, "-o", mixed)
    assert sum(result["weights"]) == pytest.approx(1)
    best, *parts = (trfkit.load(path).perplexity(VALID) for path in (mixed, *models))
    assert best < min(parts)

    command("lm", "interpolate", *models, "--weights", "1,3", "--method", "log-linear", "-o", mixed)
    assert "not probabilities" in command("lm", "score", mixed, stdin="a").stderr
    assert "upper bound" in command("lm", "eval", mixed, VALID).stdout


def test_cluster(command):
    printed = command("lm", "cluster", TRAIN, "--classes", 12, "--quiet").stdout
    class_of = {word: int(number) for word, number in map(str.split, printed.splitlines())}
    assert class_of == trfkit.cluster_words(TRAIN, 12)
    assert class_of["sailor"] == class_of["captain"] != class_of["near"]


def test_mistakes(models, command, tmp_path):
    model, out = models[0], tmp_path / "out"
    for arguments, status, message in [
        (["score", model, VALID, "--unnormalized"], 2, "only a TRF"),
        (["score", model, tmp_path / "absent"], 1, "absent: "),
        (["score", VALID, model], 1, "not a trfkit model"),
        (["export", model, "-o", model], 2, "also an input"),
        (["export", model, "-o", tmp_path / "no/out"], 1, "no folder"),
        (["import", VALID, "-o", out], 1, "is not an ARPA file"),
        (["interpolate", *models, "-o", out], 2, "--valid"),
        (["interpolate", *models, "-o", out, "--weights", "half"], 2, "--weights"),
        (["cluster", TRAIN, "--classes", 10**6], 2, "classes must be"),
        (["sample", model, "-n", 10**12], 2, "count must be"),
    ]:
        assert message in command("lm", *arguments, status=status).stderr
    assert not out.exists()
