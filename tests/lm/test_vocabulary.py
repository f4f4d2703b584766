import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trfkit import InputError, ParameterError
from trfkit._io.text import split_tokens
from trfkit._lm.corpus import Corpus
from trfkit._lm.text import TextSource
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Vocabulary
from trfkit._native.sentences import printed_scores

CLEAN = "the cat sat\n# a\u00a0b 中\u3000文\nthe x\u0085y\u2028z \\\n"


def spelt(text, encoding="utf-8", **options):
    vocabulary, [corpus] = read_training_text(TextSource(text, encoding), **options)
    return list(vocabulary.spell(corpus))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN[:-1],
        CLEAN.replace("\n", "\n\n \t\n"),
        CLEAN.replace(" ", " \t ").replace("\n", "  \n "),
        "".join(f"<s> {line} </s>\n" for line in CLEAN.split("\n")),
    ],
)
def test_text_as_people_save_it(tmp_path, saved):
    (tmp_path / "text").write_bytes(saved.encode())
    assert spelt(tmp_path / "text") == [line.split(" ") for line in CLEAN.split("\n")[:-1]]


def test_compressed_and_in_another_encoding(tmp_path):
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress("a b\ncafé\n".encode("latin-1")))
    with pytest.raises(InputError, match=r"text.gz, line 2: .*encoding="):
        spelt(path)
    assert spelt(path, encoding="latin-1") == [["a", "b"], ["café"]]


@given(st.lists(st.text("ab \t\r\x0b\x00\x01\x1f!é中\u00a0", max_size=40), max_size=5))
def test_words_are_split_as_everywhere_else(lines):
    vocabulary = Vocabulary(word for line in lines for word in split_tokens(line))
    assert list(vocabulary.spell(vocabulary.encode(lines))) == list(map(split_tokens, lines))


def test_characters():
    vocabulary, [corpus] = read_training_text([" a中  é<unk>😀 ", list("a a")], characters=True)
    assert next(vocabulary.spell(corpus)) == ["a", "中", "▁", "é", "<unk>", "😀"]
    assert vocabulary.decode(corpus) == ["a中 é<unk>😀", "a a"]


def test_vocab_size_keeps_the_commonest_words_besides_unk():
    assert spelt(["c a b a <unk> b a d"], vocab_size=2) == [
        ["<unk>", "a", "b", "a", "<unk>", "b", "a", "<unk>"]
    ]
    with pytest.raises(ParameterError, match="vocab_size"):
        spelt(["a"], vocab_size=0)


def test_by_default_unk_learns_from_rare_words_which_stay_known():
    words = [f"w{number}" for number in range(2000)]
    assert spelt([words]) == [[word if n % 4 else "<unk>" for n, word in enumerate(words)]]
    assert set(read_training_text([words])[0].words) == {*words, "<unk>"}
    for whole in (["<unk>", *words], words * 2, words[:20]):
        assert spelt([whole]) == [whole]


def test_markers_inside_a_line_part_sentences_or_are_unknown_words():
    assert spelt(["<s> a </s> <s> b <s> c</s>"]) == [["a"], ["b", "<unk>", "c"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([], "holds no words"),
        (["", " "], "holds no words"),
        ("train.txt", r"Path\(\.\.\.\)"),
        (None, "list of sentences"),
        (["a", ["b", 3]], "sentence 1 is"),
        (["a", "b", None], "sentence 2 is"),
        ([b"a b"], "sentence 0 is"),
        (["\ud800"], "sentence 0 is"),
        (["a" * (17 << 20)], "16 MiB"),
    ],
    ids=range(9),
)
def test_bad_text_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_training_text(text)


def test_reordering_and_state():
    vocabulary = Vocabulary(["a", "<unk>", "b"], characters=True).reordered(np.array([2, 0, 1]))
    restored = Vocabulary.restore(*vocabulary.state())
    assert (restored.words, restored.unknown, restored.characters) == (("b", "a", "<unk>"), 2, True)


def test_corpus():
    corpus = Corpus.from_lengths([1, 2, 3, 1, 1], [2, 0, 3])
    taken = corpus.take([2, 1, 0, 2])
    assert taken.words.tolist() == [3, 1, 1, 1, 2, 3, 1, 1]
    assert taken.lengths.tolist() == [3, 0, 2, 3]
    assert taken.count(1).tolist() == [2, 0, 1, 2]
    assert len(corpus.take([])) == 0


def test_a_long_text_has_the_numbers_that_its_words_have():
    """Short words have an index of their own by then, which must tell any two apart."""
    rng = np.random.default_rng(0)
    letters = ["a", "a", "a", "a", "b", "é", "\0", "\x1f"]
    words = ["".join(letters[k] for k in rng.integers(8, size=n % 18 + 1)) for n in range(4000)]
    vocabulary = Vocabulary([*words[::2], "a b", "a</s>"])
    lines = [[words[k] for k in rng.integers(4000, size=size)] for size in range(150)]
    text = "".join([" ", "\t", "  "][n % 3].join(line) + "</s>\n" for n, line in enumerate(lines))
    corpus = vocabulary.read(text.encode(), True).corpus
    assert corpus.lengths.tolist() == list(range(150))
    assert corpus.words.tolist() == vocabulary.numbers(w for line in lines for w in line).tolist()


@pytest.mark.parametrize("last", [-12.5, -1e9, -np.inf, np.nan])
def test_scores_are_printed_as_python_would(last):
    scores = np.append(
        [0, -0.0, -4e-7, 3, -999999999.25], np.random.default_rng(0).normal(0, 99, 99)
    )
    scores[-1] = last
    assert printed_scores(scores).decode() == "".join(f"{score:.6f}\n" for score in scores)
