"""KenLM's binary files. Its `build_binary` made each in binary/ from the ARPA file beside it."""

import copy
import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece

import trfkit
from trfkit.compat import kenlm

pytest.importorskip("kenlm")

FOLDER = Path(__file__).parent / "binary"
BINARY, ARPA = FOLDER / "words.bin", FOLDER / "words.arpa"
TEXT = ["a red fox", "", "<s> red café </s>", "a zebra\0 fox", "a <unk>"]


def test_scores_are_those_of_the_arpa_file():
    binary, arpa = (trfkit.load(path).set_params(as_is=True) for path in (BINARY, ARPA))
    binary = pickle.loads(pickle.dumps(binary))
    assert binary.score_batch(TEXT) == pytest.approx(arpa.score_batch(TEXT))
    assert binary.evaluate(TEXT) == pytest.approx(arpa.evaluate(TEXT))
    assert binary.count_unknown(TEXT).tolist() == [0, 0, 0, 1, 1]
    assert dict(binary.score_words(TEXT[3])) == pytest.approx(dict(arpa.score_words(TEXT[3])))
    assert trfkit.describe(BINARY)["order"] == 3


def test_by_default_case_is_folded_and_an_unknown_word_is_spelt():
    model, as_is = trfkit.load(BINARY), trfkit.load(BINARY).set_params(as_is=True)
    assert model.score("A RED CAFÉ <unk>") == as_is.score("a red café <unk>")
    spelling = math.log(5 / 8 / 52 * 2 / 8 / 204 * 1 / 8)
    assert model.score("a z9") == pytest.approx(as_is.score("a z9") + spelling)
    assert sum(part for _, part in model.score_words("a z9")) == pytest.approx(model.score("a z9"))


def test_the_commands_take_its_tokenizer(command, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a red fox box café"]),
        model_prefix=str(tmp_path / "sp"),
        model_type="char",
        minloglevel=2,
    )
    model, cut = FOLDER / "pieces.bin", ("--tokenizer", tmp_path / "sp.model")
    wanted = math.log(10) * kenlm.Model(FOLDER / "pieces.arpa").score("▁ a ▁ f o x")
    given = '{"text": "a fox"}\n{"text": "xof a"}\n'
    assert "--tokenizer" in command("lm", "score", model, stdin=given, status=1).stderr
    for each in model, FOLDER / "pieces.arpa":
        kept = command("lm", "score", each, *cut, "--keep", 0.5, stdin=given).stdout
        assert json.loads(kept)["log_probability"] == pytest.approx(wanted)
    found = command("lm", "eval", model, *cut, "--json", stdin="a fox").stdout
    assert json.loads(found)["log_probability"] == pytest.approx(wanted)
    lists = "utt\tam\ttext\nu\t-1\tA XOF\nu\t-1.1\tA FOX\n"
    assert command("rescore", "-", "--lm", model, *cut, stdin=lists).stdout == "u A FOX\n"


def test_what_needs_the_tables_is_refused(command, tmp_path):
    mix = "interpolate", BINARY, ARPA, "--weights", "0.5,0.5", "-o", tmp_path / "m"
    for arguments in ("sample", BINARY), mix:
        assert "can only score text" in command("lm", *arguments, status=2).stderr
    (tmp_path / "cut").write_bytes(BINARY.read_bytes()[:200])
    assert "KenLM cannot open" in command("lm", "eval", tmp_path / "cut", status=1).stderr


def test_without_the_module_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("trfkit._ngram.kenlm.real_module", lambda: None)
    with pytest.raises(trfkit.ModelFileError, match="`kenlm` extra"):
        trfkit.load(BINARY)


def test_the_adapter_steps_through_a_binary_file():
    def walk(model, text):
        model.BeginSentenceWrite(state := kenlm.State())
        begun = copy.copy(state)
        scores = [model.BaseScore(state, word, state) for word in text.split()]
        assert model.BaseFullScore(begun, text.split()[0], kenlm.State()).log_prob == scores[0]
        return scores, state

    binary = pickle.loads(pickle.dumps(kenlm.Model(BINARY)))
    scores, state = walk(binary, "a red fox")
    assert scores == pytest.approx(walk(kenlm.Model(ARPA), "a red fox")[0])
    assert len({state, walk(binary, "fox a red fox")[1], walk(binary, "a red")[1]}) == 2
    assert (binary.order, "fox" in binary, "cat" in binary) == (3, True, False)


def test_a_program_still_opens_one_after_install():
    program = (
        "import sys, trfkit.compat; trfkit.compat.install(); import kenlm;"
        "print(kenlm.Model(sys.argv[1]).score('a fox'));"
        "assert sys.modules['kenlm'] is kenlm is trfkit.compat.kenlm"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, BINARY])
    assert float(printed) == pytest.approx(kenlm.Model(ARPA).score("a fox"))
