"""Text that is unlike the training text: unknown words, other cases, punctuation and tokenisers."""

import copy
import itertools
import json
import math
import pickle

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

import trfkit
from trfkit import InterpolatedLanguageModel, NgramLanguageModel
from trfkit._io.folders import DATA
from trfkit._lm.tokenizers import open_segmenter
from trfkit._lm.vocabulary import Vocabulary
from trfkit.compat import kenlm

TEXT = (DATA / "samples/text.train.txt").read_text().splitlines()[:300]
PLAIN, DRESSED = "the sailor loads the boat", "“The SAILOR—loads the boat!”"


def seen(model, sentence):
    return " ".join(word for word, _ in model.score_words(sentence)[:-1])


def reference_spelling(words, word, discount=0.8):
    """Interpolated Kneser-Ney of order 4 over bytes, from its definition."""

    def ngrams(word):
        padded = b" " + word.encode() + b" "
        return [padded[max(end - 4, 0) : end] for end in range(2, len(padded) + 1)]

    longest = [ngram for each in words for ngram in ngrams(each)]
    distinct = {ngram[start:] for ngram in longest for start in range(len(ngram))}

    def count(ngram):
        return longest.count(ngram) + sum(longer[1:] == ngram for longer in distinct)

    def probability(ngram):
        lower = probability(ngram[1:]) if len(ngram) > 1 else 1 / 256
        counts = [count(other) for other in distinct if other[:-1] == ngram[:-1]]
        own = max(count(ngram) - discount, 0)
        return (own + discount * len(counts) * lower) / sum(counts) if counts else lower

    return sum(math.log(probability(ngram)) for ngram in ngrams(word))


def test_spelling_is_kneser_ney_over_bytes():
    vocabulary = Vocabulary(["a", "abab", "baba", "aab", "été", "bbbbb"])
    words = ["b", "aba", "ababab", "té", "zq", "<s>a", "ab" * 400]
    expected = [reference_spelling(vocabulary.words, word) for word in words]
    assert vocabulary.spellings(words) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_all_words_together_have_at_most_the_probability_of_some_word(is_mixed):
    words = ["".join(x) for n in range(1, 11) for x in itertools.product("ab", repeat=n)]
    model = NgramLanguageModel(1).fit([[*words[:30:2], *["<unk>"] * 20]])
    if is_mixed:
        other = NgramLanguageModel(1).fit([[*words[:30:3], *["<unk>"] * 5]])
        model = InterpolatedLanguageModel([model, other], weights=[1, 1]).fit()
    end = math.exp(model.score(""))
    total = np.exp(model.score_batch(words)).sum() / end
    assert total < 1 - end < np.exp(model.set_params(as_is=True).score_batch(words)).sum() / end


def test_a_mixture_charges_a_word_what_its_parts_would():
    parts = [NgramLanguageModel(1).fit([text]) for text in ("the boat <unk>", "the goats <unk>")]
    mixed = InterpolatedLanguageModel(parts, weights=[1, 1]).fit()
    expected = np.mean([math.exp(part.score_words("goats")[0][1]) for part in parts])
    assert math.exp(mixed.score_words("goats")[0][1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("known", "text", "expected"),
    [
        ("he was here", "He WAS here.", "he was here"),
        ("HE WAS HERE", '"he was - here?"', "HE WAS HERE"),
        ("he said don't well known", "He said: don’t, well-known", "he said don't well known"),
        ("he said dont", "Don't", "dont"),
        ("he said don t", "Don't", "don t"),
        ("mr. 'em N " + " ".join(TEXT), "(Mr., 'Em) N", "mr. 'em N"),
        ("οδος ёж", "ΟΔΟΣ, ЁЖ", "οδος ёж"),
        ("He was here", "he was here.", "<unk> was here"),
        ("he was here , too .", "He was here.", "he was <unk>"),
        ("he was here, too.", "Here, he was!", "here, he <unk>"),
        ("he was", "he ! ? . ,", "he <unk> <unk> <unk> <unk>"),
        ("he was", "he was!!!!!!!! #", "he <unk> <unk>"),
        ("he was", "...", "<unk>"),
        ("café 한글", "CAFE\u0301 \u1112\u1161\u11ab\u1100\u1173\u11af", "café 한글"),
        ("cafe\u0301 noir", "cafe\u0301", "cafe\u0301"),
        ("He was here , too .", "He\u00a0was \u3000", "He was"),
        ("he was 1\u00a0000", "he\u00a0was 1\u00a0000", "<unk> 1\u00a0000"),
    ],
    ids=range(17),
)
def test_a_model_sees_text_in_its_own_form(known, text, expected):
    model = NgramLanguageModel(2).fit([known])
    assert seen(model, text) == expected
    assert model.score(text) == pytest.approx(model.score_batch([text])[0])


ODD_MODELS = [
    NgramLanguageModel(2, **options).fit([text])
    for text in ("a b a'b σς é", "A B Ⱥ")
    for options in ({}, {"characters": True}, {"tokenizer": "words"})
]
ODD_PARTS = [*"aAbΣİȺⱥß'’-.…“ \t\0\u00a0\u0301😀", "<s>", "</s>", "<unk>"]


@given(st.lists(st.lists(st.sampled_from(ODD_PARTS), max_size=12).map("".join), max_size=4))
def test_a_lines_score_depends_on_that_line_alone(lines):
    for model in ODD_MODELS:
        assert model.score_batch(lines) == pytest.approx([model.score(line) for line in lines])


def test_the_filter_drops_gibberish_and_as_is_keeps_it(command, tmp_path):
    NgramLanguageModel(3, vocab_size=30).fit(TEXT).save(model := tmp_path / "model")
    lines = "".join(json.dumps({"text": text}) + "\n" for text in (DRESSED, "zz qq xx vv kk jj"))
    arguments = "lm", "score", model, "--max-perplexity", 5000
    assert json.loads(command(*arguments, stdin=lines).stdout)["text"] == DRESSED
    assert command(*arguments, "--as-is", stdin=lines).stdout.count("\n") == 2
    results = [command.json("lm", "eval", model, *x, stdin="THE") for x in ([], ["--as-is"])]
    assert [result["oov"] for result in results] == [0, 1]


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A SentencePiece model, and Hugging Face's three kinds, which its library no longer trains."""
    folder = tmp_path_factory.mktemp("tokenizers")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_prefix=folder / "sp", vocab_size=70, minloglevel=2
    )
    letters = sorted(set("".join(TEXT)) - {" "})
    starts = {word[:size] for word in " ".join(TEXT).split() for size in range(1, 6)}
    merges = [["Ġ" + start[:-1], start[-1]] for start in sorted(starts)]
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    stems = [*letters, *("##" + letter for letter in letters), "the", "sail", "##or", "[UNK]"]
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    unigrams = [[piece, -1.0] for piece in ["<unk>", "▁", "▁the", "▁sail", "or", *letters]]
    pairs = numbered([*letters, *"ĠÐ©", *map("".join, merges)])
    wordpiece = {"unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    for name, before, after, model in (
        ("bpe", bytes_, bytes_, {"type": "BPE", "vocab": pairs, "merges": merges}),
        (
            "bert",
            {"type": "BertPreTokenizer"},
            {"type": "WordPiece", "prefix": "##", "cleanup": True},
            {"type": "WordPiece", "vocab": numbered(stems), "max_input_chars_per_word": 100}
            | wordpiece,
        ),
        ("t5", marks, marks, {"type": "Unigram", "vocab": unigrams, "unk_id": 0}),
    ):
        cut_short = {"max_length": 1, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
        parts = {"pre_tokenizer": before, "decoder": after, "model": model, "truncation": cut_short}
        (folder / name).mkdir()
        (folder / name / "tokenizer.json").write_text(json.dumps({"version": "1.0"} | parts))
    return folder


@pytest.mark.parametrize(
    "name",
    [
        None,
        "characters",
        "words",
        "pieces:60",
        "{}/sp.model",
        "hf:{}/bpe",
        "hf:{}/bert",
        "hf:{}/t5",
    ],
)
def test_every_model_takes_ordinary_text(files, tmp_path, name):
    options = {"characters": True} if name == "characters" else {"tokenizer": name}
    if name and "{}" in name:
        options["tokenizer"] = name.format(files)
    model = NgramLanguageModel(4, **options).fit(TEXT)
    model.save(path := tmp_path / "model")
    assert files.name.encode() not in path.read_bytes() + pickle.dumps(model)
    text = [PLAIN, DRESSED, "the boat the loads sailor", "the Щ sailor loads the boat", ""]
    expected = model.score_batch(text)
    assert expected[0] == expected[1] > expected[2] > expected[3]
    assert model.count_unknown(text)[:3].sum() == 0
    assert copy.copy(model).set_params(as_is=True).count_unknown(["Щ"])[0] > 0
    for again in trfkit.load(path), pickle.loads(pickle.dumps(model)):
        assert [again.score(sentence) for sentence in text] == pytest.approx(expected)
    assert "the" in " ".join(model.sample(20)).split()

    adapter = kenlm.Model(path)
    for sentence, score in zip(text, expected / math.log(10), strict=True):
        assert adapter.score(sentence) == pytest.approx(score)
        assert sum(row[0] for row in adapter.full_scores(sentence)) == pytest.approx(score)
    assert ["SAILOR" in adapter, "Щ" in adapter] == [True, False]
    assert adapter.score(f"<s> {PLAIN} </s>", False, False) == pytest.approx(adapter.score(PLAIN))


def test_pieces_are_their_makers_own(files):
    pieces = sentencepiece.SentencePieceProcessor(str(files / "sp.model")).encode(
        PLAIN, out_type=str
    )
    model = NgramLanguageModel(2, tokenizer=files / "sp.model").fit(TEXT)
    assert seen(model, PLAIN).split() == pieces
    for name, expected in (
        ("bpe", "Ġthe Ġsailo r Ġ Ð ©"),
        ("bert", "the sail ##or Щ"),
        ("t5", "▁the ▁sail or Щ"),
    ):
        segmenter = open_segmenter(f"hf:{files}/{name}")
        assert segmenter.cut_lines("the sailor Щ\n".encode()).decode().split() == expected.split()
        assert segmenter.join(expected.split()) == "the sailor Щ"
    model = NgramLanguageModel(2, tokenizer="words").fit(["Yes, it's 3.5 <unk>."])
    assert seen(model, "it's 3.5, Yes.") == "it's 3.5 , Yes ."


def test_documents_take_pieces_by_default(command, tmp_path):
    lines = '{"id": 1, "text": "the boat sails"}\n{"id": 2, "text": "a goat eats"}\n'
    train = "lm", "train", "--model", "kn", "-o", tmp_path / "model"
    assert command.json(*train, stdin=lines)["tokenizer"] == "pieces"
    assert [word in trfkit.load(tmp_path / "model") for word in ("goat", '"id":')] == [True, False]
    assert command.json(*train, "--tokenizer", "spaces", stdin=lines)["vocabulary"] == 7


def test_arpa_never_loses_a_tokeniser_in_silence(files, command, tmp_path):
    arpa, again = tmp_path / "model.arpa", tmp_path / "again"
    with pytest.raises(trfkit.ParameterError, match="learnt"):
        NgramLanguageModel(2, tokenizer="pieces:60").fit(TEXT).save(arpa)
    (model := NgramLanguageModel(2, tokenizer="words").fit(["a, b."])).save(arpa)
    assert trfkit.load(arpa).score("b, a") == pytest.approx(model.score("b, a"))
    (model := NgramLanguageModel(2, tokenizer=files / "sp.model").fit(TEXT)).save(arpa)
    assert "--tokenizer" in command("lm", "eval", arpa, stdin=PLAIN, status=1).stderr
    command("lm", "import", arpa, "-o", again, "--tokenizer", files / "sp.model")
    assert trfkit.load(again).score(DRESSED) == pytest.approx(model.score(PLAIN))
    assert kenlm.Model(arpa).score(seen(model, PLAIN)) == pytest.approx(
        model.score(PLAIN) / math.log(10)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "piece"}, "tokenizer must be"),
        ({"tokenizer": "pieces:3"}, "its characters need"),
        ({"tokenizer": DATA / "samples/raw.txt"}, "not a SentencePiece model"),
        ({"tokenizer": "words", "characters": True}, "not both"),
    ],
)
def test_a_bad_tokeniser_is_named(options, message):
    with pytest.raises(trfkit.TrfkitError, match=message):
        NgramLanguageModel(**options).fit(TEXT)
