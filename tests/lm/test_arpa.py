import contextlib
import gzip
import math
import os
import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trfkit
from tests.released import zoo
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
    scores = model.set_params(as_is=True).score_batch(LOG10_SCORES) / math.log(10)
    assert scores == pytest.approx(list(LOG10_SCORES.values()))


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        ARPA.replace("\n", "\r\n"),
        "\ufeff" + ARPA[:-1],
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
    ids=range(13),
)
def test_files_as_programs_write_them(opened, content):
    assert_is_the_example(opened(content))


@pytest.mark.parametrize("name", ["m.arpa.gz", "M.GZ", "m.z", "m"])
def test_compressed(opened, name):
    assert_is_the_example(opened(gzip.compress(ARPA.encode()), name))


@pytest.fixture
def piped():
    """The name of a pipe that holds the data, as a shell's <(...) gives."""
    reader, writer = os.pipe()

    def fill(data):
        with open(writer, "wb") as file:
            file.write(data)
        return f"/dev/fd/{reader}"

    yield fill
    os.close(reader)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.unix("/dev/fd")
def test_from_a_pipe(piped, pack):
    assert_is_the_example(trfkit.load(piped(pack(ARPA.encode()))))


@pytest.mark.unix("/dev/fd")
def test_no_other_model_comes_from_a_pipe(piped):
    with pytest.raises(ModelFileError, match="Only ARPA can come through a pipe"):
        trfkit.load(piped((zoo.PRESENT / "ngram.model").read_bytes()))


def test_through_the_standard_streams(tmp_path, command):
    command("lm", "import", "-", "-o", tmp_path / "m", stdin=ARPA)
    exported = command("lm", "export", tmp_path / "m", "-o", "-").stdout
    (tmp_path / "text").write_text("a a\n")
    score = float(command("lm", "score", "-", tmp_path / "text", stdin=exported).stdout)
    assert score / math.log(10) == pytest.approx(LOG10_SCORES["a a"])
    assert command.json("info", "-", stdin=ARPA)["ngrams"] == [5, 3, 1]
    assert "only one input" in command("lm", "score", "-", stdin=ARPA, status=2).stderr


def written(ngrams, preamble=""):
    """An ARPA file from {words: (log probability, back-off)}."""
    orders = [[key for key in ngrams if len(key) == n] for n in range(1, 5)]
    text = f"{preamble}\\data\\\n"
    text += "".join(f"ngram {n}={len(keys)}\n" for n, keys in enumerate(orders, 1))
    for n, keys in enumerate(orders, 1):
        text += f"\\{n}-grams:\n"
        text += "".join(f"{ngrams[key][0]} {' '.join(key)} {ngrams[key][1]}\n" for key in keys)
    return text + "\\end\\\n"


def by_definition(ngrams, words, interpolate):
    if len(words) == 1:
        return ngrams[words][0]
    lower = ngrams.get(words[:-1], (0, 0))[1] + by_definition(ngrams, words[1:], interpolate)
    if words not in ngrams:
        return lower
    return math.log10(10 ** ngrams[words][0] + 10**lower) if interpolate else ngrams[words][0]


@pytest.mark.parametrize("preamble", ["", "iARPA\n\n"])
@pytest.mark.parametrize("share", [0.05, 0.5, 1])
def test_unlisted_contexts_and_irstlms_intermediate_form(opened, tmp_path, share, preamble):
    rng = np.random.default_rng(0)
    every = (key for n in range(1, 5) for key in product(["<s>", "</s>", *"abc"], repeat=n))
    ngrams = {
        key: (round(-1 - rng.random(), 3), round(-rng.random(), 3) * (len(key) < 4))
        for key in [*every, ("<unk>",)]
        if len(key) == 1 or rng.random() < (share if len(key) < 4 else 0.5)
    }
    sentences = [("<s>", *words, "</s>") for words in product("abc", repeat=4)]
    expected = [
        sum(by_definition(ngrams, words[: i + 1][-4:], bool(preamble)) for i in range(1, 6))
        for words in sentences
    ]
    model = opened(written(ngrams, preamble))
    model.save(tmp_path / "again.arpa")
    for each in (model, trfkit.load(tmp_path / "again.arpa")):
        assert each.score_batch(sentences) / math.log(10) == pytest.approx(expected, abs=1e-4)


def test_a_backoff_on_the_top_order_is_named(opened, caplog):
    opened(ARPA)
    assert not caplog.text
    opened(ARPA.replace("a é\n", "a é\t-3\n"))
    assert "line 19: back-off weights on the longest n-grams are not used" in caplog.text


def test_unigrams_only_and_no_unk(opened, caplog):
    model = opened("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s> -1\n-1 </s>\n-.5 a -1\n\\end\\\n")
    assert model.set_params(as_is=True).score("a a new") / math.log(10) == pytest.approx(-102)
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
        ("\\data", "qARPA 3 256\n\\data", "line 1: this is IRSTLM's quantised format"),
        ("\n\\end\\\n", "", "line 19: the file stops before \\end\\"),
    ],
)
def test_faults_have_a_line_and_a_remedy(opened, old, new, message):
    with pytest.raises(ModelFileError, match=re.escape(f"m.arpa, {message}")):
        opened(ARPA.replace(old, new))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"blmt 3   5860", "IRSTLM's binary format; .*compile-lm"),
        (b"Trie Language Model\3", "Sphinx's binary format; .*sphinx_lm_convert"),
    ],
)
def test_binary_formats_are_named(opened, start, message):
    with pytest.raises(ModelFileError, match=message):
        opened(start + b"\n\0\0")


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
