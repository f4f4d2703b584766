import shutil

import pytest

import trfkit

TEXT = "a b c\nb a\nc c a b\na\nb c a\na b\n" * 3


@pytest.fixture(scope="module")
def trained(tmp_path_factory, command):
    (text := tmp_path_factory.mktemp("trained") / "text").write_text(TEXT)
    options = "--max-iterations", 8, "--classes", 2
    command("lm", "train", text, "-o", text.with_name("model"), *options)
    return text.parent


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path, dirs_exist_ok=True))
    return tmp_path


def test_training_from_a_pipe_reports_its_history(folder, command):
    options = "--valid", "text", "--max-iterations", 8, "--classes", 2
    facts = command.json("lm", "train", "-o", "piped", *options, stdin=TEXT)
    stages = {entry["stage"] for entry in facts["history"]}
    assert stages == {"reference model", "smoothing", "joint SA", "every line"}
    # The training text is no validation text, and its own perplexity would flatter the model.
    assert facts["held_out_perplexity"] > trfkit.load("piped").perplexity(TEXT.splitlines())


def test_info_shows_the_check(folder, command):
    assert command.json("info", "model")["hidden_mass_check"]["outcome"] == "passed"


@pytest.mark.parametrize("method", ["smc", "ais"])
def test_normalizing_again(folder, command, method):
    command("lm", "train", "text", "-o", "model", "--init", "zero", "--max-iterations", 8)
    exact = command.json("lm", "normalize", "model", "--method", "exact")["log_z"]
    options = (
        "--method",
        method,
        "--particles",
        20_000 if method == "smc" else 200,
        *["--steps", 50] * (method == "ais"),
    )
    found = command.json("lm", "normalize", "model", *options, "-o", "again")
    assert found["log_z"] == pytest.approx(exact, abs=0.1)
    assert command.json("lm", "eval", "again", "text")["normalizer"] == method


def test_pruning_and_adapting(folder, command):
    (folder / "new").write_text("c b a\n" * 20)
    command("lm", "adapt", "model", "new", "-o", "adapted", "--max-iterations", 0)
    assert trfkit.load("adapted").score("c b a") > trfkit.load("model").score("c b a")
    command("lm", "prune", "model", "--size", "1GB", "-o", "same")
    assert trfkit.load("same").score("a b") == trfkit.load("model").score("a b")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train text -o model --order 3", 2, "--model kn"),
        ("train text -o model --model kn --init zero", 2, "--model trf"),
        ("train text -o lm.arpa.gz", 2, "ARPA"),
        ("train text -o model --checkpoint model", 2, "same file"),
        ("train text -o model --checkpoint text", 2, "also an input"),
        ("train text -o model --valid missing", 1, "missing"),
        ("train text -o model --features text", 1, "cannot read"),
        ("train text -o nowhere/model", 1, "nowhere"),
        ("normalize model --lengths 2 -o model", 2, "every length"),
        ("normalize model --lengths 99", 2, "length"),
        ("prune model --size half -o other", 2, "fraction"),
        ("prune model --size 0.5 -o model", 2, "also an input"),
    ],
)
def test_mistakes_damage_nothing(folder, command, arguments, status, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in command("lm", *arguments.split(), status=status).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
