import contextlib
import gzip
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trfkit
from trfkit import ModelFileError, NgramLanguageModel

# Not normalised, and like a pruned model it has "<s> a é" without "a é".
ARPA = """\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-2\t<unk>\t0
-99\t<s>\t-0.5
-0.7\t</s>\t0
-0.4\ta\t-0.25
-0.6\té\t0.125

\\2-grams:
-0.3\t<s> a\t-0.1
-0.2\té </s>\t0
-0.9\ta a\t0

\\3-grams:
-0.05\t<s> a é

\\end\\
"""
LOG10_SCORES = {
    "": -0.5 - 0.7,
    "a é": -0.3 - 0.05 - 0.2,
    "a a": -0.3 + (-0.1 - 0.9) + (-0.25 - 0.7),
    "é new": (-0.5 - 0.6) + (0.125 - 2) - 0.7,
}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arpa")

    def load(content, name="m.arpa"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return trfkit.load(folder / name)

    return load


def assert_is_the_example(model):
    scores = model.score_batch(LOG10_SCORES) / math.log(10)
    assert scores == pytest.approx(list(LOG10_SCORES.values()))


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        ARPA.replace("\n", "\r\n"),
        "\ufeff" + ARPA[:-1],
        ARPA.encode("utf-16"),
        ARPA.replace("\t", "  ").replace("\n", " \n"),
        ARPA.replace("=", "=     ").replace("ngram", "ngram "),
        ARPA.replace("\t0\n", "\n"),
        ARPA.replace("\n\n", "\n"),
        ARPA.replace("\n", "\n\n"),
        "A title, and \\data\\ in a remark\n\\other\n\n" + ARPA + "A signature\n",
        ARPA.replace("-99", "-inf").replace("-0.05", "-5.0E-02").replace("0.125", "+.125"),
        ARPA.replace("<unk>", "<UNK>"),
        ARPA.replace("a é\n", "a é\t-3\n"),
        ARPA.replace("3=1", "3=1\nngram 4=0").replace("\\end", "\\4-grams:\n\\end"),
    ],
    ids=range(14),
)
def test_files_as_programs_write_them(opened, content):
    assert_is_the_example(opened(content))


def test_compressed(opened):
    assert_is_the_example(opened(gzip.compress(ARPA.encode()), "m.arpa.gz"))


def test_unigrams_only_and_no_unk(opened, caplog):
    model = opened("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s> -1\n-1 </s>\n-.5 a -1\n\\end\\\n")
    assert model.score("a a new") / math.log(10) == pytest.approx(-102)
    assert "lacks <unk>" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2=3", "2=4", "line 3: 4 2-grams are declared, but 3 are listed; correct the count"),
        ("3=1", "3=99999999999999", "line 4: 99999999999999 3-grams are declared"),
        ("ngram 2=3", "ngram two", "line 3: expected 'ngram 2=COUNT'"),
        ("ngram 3=1\n", "", "line 17: expected \\end\\"),
        ("-0.9", "nan", "line 16: the log probability must be a number"),
        ("-0.9", "0.9", "line 16: the log probability must be a number of at most 0"),
        ("-0.9", "-0,9", "line 16: the log probability"),
        ("-0.25", "NaN", "line 10: the back-off weight must be a finite number"),
        ("-0.25", "1e999", "line 10: the back-off weight"),
        ("</s>", "end", "line 13: the unigrams above lack </s>; estimate the model with"),
        ("<s>", "start", "line 13: the unigrams above lack <s>"),
        ("a a\t0", "a", "line 16: expected a log probability, 2 word(s)"),
        ("a a\t0", "a a 0 0", "line 16: expected a log probability, 2 word(s)"),
        ("a a", "a z", "line 16: this n-gram has a word that the unigrams do not list"),
        ("a a", "<s> a", "line 16: this n-gram is listed twice"),
        ("\té\t", "\ta\t", "line 11: this word is listed twice"),
        ("<s> a é", "é a é", "line 19: the first 2 words are not among the 2-grams"),
        ("\n\\end\\\n", "", "line 19: the file stops before \\end\\"),
    ],
)
def test_faults_have_a_line_and_a_remedy(opened, old, new, message):
    with pytest.raises(ModelFileError, match=re.escape(f"m.arpa, {message}")):
        opened(ARPA.replace(old, new))


def test_kenlm_binary_is_named(opened):
    with pytest.raises(ModelFileError, match="KenLM's binary format; give the ARPA"):
        opened(b"mmap lm http://kheafield.com/code format version 5\n\0\0")


def test_import_takes_another_encoding(tmp_path, command):
    (tmp_path / "old").write_bytes(ARPA.encode("latin-1"))
    refusal = command("lm", "score", tmp_path / "old", stdin="a", status=1).stderr
    assert re.search("line 11: .*--encoding.*lm import", refusal)
    command("lm", "import", tmp_path / "old", "--encoding", "latin-1", "-o", tmp_path / "m")
    assert_is_the_example(trfkit.load(tmp_path / "m"))


@given(
    st.lists(
        st.tuples(st.integers(0, len(ARPA)), st.text("\\ \n-.0e9a<s>", max_size=3)), max_size=3
    )
)
def test_a_mangled_file_is_refused_or_scores_finitely(opened, edits):
    content = ARPA
    for at, text in edits:
        content = content[:at] + text + content[at + 1 :]
    with contextlib.suppress(ModelFileError):
        assert np.isfinite(opened(content).score_batch(LOG10_SCORES)).all()


@pytest.mark.parametrize("characters", [False, True])
@pytest.mark.parametrize("name", ["m.arpa", "m.arpa.gz"])
def test_round_trip(tmp_path, characters, name):
    text = ["\\data\\ : 中 a\u00a0b", "-1 \\end\\ 0.5", "x" * 100_000 + " -1"]
    model = NgramLanguageModel(3, characters=characters).fit(text)
    model.save_arpa(tmp_path / name)
    again = trfkit.load(tmp_path / name)
    assert (again.vocabulary_, again.ngram_counts_) == (model.vocabulary_, model.ngram_counts_)
    sentences = [*text[:2], "new : -1"]
    assert again.score_batch(sentences) == pytest.approx(model.score_batch(sentences), abs=1e-4)


def test_samples_of_an_unnormalised_model_follow_its_renormalised_conditionals(opened):
    model = opened(ARPA)
    after_a = [sentence.split()[1:2] for sentence in model.sample(30_000) if sentence[:1] == "a"]
    endings = [[], ["a"], ["é"], ["<unk>"]]
    weights = np.exp([model.score_words(["a", *ending])[1][1] for ending in endings])
    shares = [after_a.count(ending) / len(after_a) for ending in endings]
    assert shares == pytest.approx(weights / weights.sum(), abs=0.012)


def test_a_model_that_never_ends_a_sentence_is_refused(opened, monkeypatch):
    monkeypatch.setattr("trfkit._lm.sampling.MAX_SAMPLED_LENGTH", 100)
    model = opened("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s>\n-99 </s>\n0 a\n\\end\\\n")
    with pytest.raises(trfkit.InputError, match="no end"):
        model.sample(5)
