from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trfkit import InputError, asr
from trfkit.asr._error_rates import Units, hypothesis_errors
from trfkit.asr._sclite import parse_alternatives

phrases = st.lists(st.sampled_from(["a", "b", "cd"]), max_size=5).map(" ".join)


def distance(said, written):
    row = list(range(len(written) + 1))
    for i, word in enumerate(said, 1):
        above, row = row, [i]
        for j, other in enumerate(written):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@given(phrases, phrases)
def test_alignments_have_the_fewest_errors(said, written):
    scored = asr.ErrorRate({"u": said}, {"u": written})
    [(_, pairs)] = scored.alignments()
    assert [a for a, _ in pairs if a] == said.split()
    assert [b for _, b in pairs if b] == written.split()
    assert sum(a != b for a, b in pairs) == scored.errors == distance(said.split(), written.split())
    assert scored.deletions == sum(b is None for _, b in pairs)
    assert scored.insertions == sum(a is None for a, _ in pairs)


def test_empty_transcripts_are_pooled():
    scored = asr.ErrorRate(
        {"a": "", "b": "x y", "c": "p q p"}, {"a": "z", "b": "", "c": "r q r"}, unit="word"
    )
    assert (scored.insertions, scored.deletions, scored.substitutions, scored.rate) == (1, 2, 2, 1)
    assert scored.confusions(2) == [("p", "r", 2), (None, "z", 1)]


@pytest.mark.parametrize(
    ("unit", "errors", "length"), [("word", 2, 2), ("char", 2, 5), ("nonspace", 1, 4)]
)
def test_units(unit, errors, length):
    scored = asr.ErrorRate({"u": "AB 中文"}, {"u": "ab中字"}, unit=unit, fold_case=True)
    assert (scored.errors, scored.length) == (errors, length)


@given(st.lists(st.lists(phrases, min_size=1, max_size=3), max_size=3), phrases)
def test_alternatives_take_the_best_reading(slots, written):
    notation = " ".join("{ " + " / ".join(p or "@" for p in slot) + " }" for slot in slots)
    readings = (" ".join(parts).split() for parts in product(*slots, ["", "b"]))
    scored = asr.ErrorRate({"u": parse_alternatives(notation + " (b)")}, {"u": written})
    assert scored.errors == min(distance(reading, written.split()) for reading in readings)


@pytest.mark.parametrize(
    ("said", "written", "lacking"), [("ab", "a", "hyp"), ("a", "ab", "references")]
)
def test_a_missing_utterance_is_named(said, written, lacking):
    with pytest.raises(InputError, match=f"utterance b is missing from the {lacking}"):
        asr.ErrorRate(dict.fromkeys(said, "x"), dict.fromkeys(written, "x"))


def test_the_bootstrap_agrees_with_plain_resampling(held_out):
    lists, references = held_out
    systems = lists.first_pass(), lists.best(np.random.default_rng(0).random(len(lists.texts)))
    lengths = np.array([len(text.split()) for text in references.values()])
    draws = np.random.default_rng(1).integers(len(lists), size=(5000, len(lists)))
    rates = []
    for system in systems:
        errors = np.array([distance(references[u].split(), system[u].split()) for u in references])
        rates.append(errors[draws].sum(1) / lengths[draws].sum(1))
    ours, other = (asr.ErrorRate(references, system) for system in systems)
    comparison = ours.compare(other)
    for interval, plain in (ours.interval(), rates[0]), (comparison.interval, rates[0] - rates[1]):
        assert interval == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=plain.std() / 4)
    assert comparison.difference == pytest.approx(ours.rate - other.rate)
    assert ours.compare(ours) == asr.Comparison(0, (0, 0), 0)


def test_the_oracle_takes_the_earliest_of_the_best():
    lists = asr.NBestLists({"u": ["x y", "a y", "x b"]})
    assert asr.oracle(lists, {"u": "a b"}) == {"u": "a y"}


def test_totals_equal_jiwers_on_librispeech(librispeech):
    jiwer = pytest.importorskip("jiwer")

    def total(found):
        return found.substitutions + found.deletions + found.insertions

    lists, references = librispeech["test"]
    lists = lists._subset(slice(0, 1000))
    references = {utterance: references[utterance] for utterance in lists.utterances}
    said, first_pass = [references[u] for u in lists.utterances], lists.first_pass()
    for unit, count in ("word", jiwer.process_words), ("char", jiwer.process_characters):
        ours = asr.ErrorRate(references, first_pass, unit=unit)
        theirs = count(said, list(first_pass.values()))
        assert ours.errors == total(theirs)
        assert ours.length == theirs.hits + theirs.substitutions + theirs.deletions
    every = jiwer.process_words(np.repeat(said, np.diff(lists.offsets)).tolist(), lists.texts)
    assert hypothesis_errors(lists, references, Units()).sum() == total(every)


# The counts are those of `sclite -D`: reference words, substitutions, deletions, insertions.
@pytest.mark.parametrize(
    ("said", "written", "counts"),
    [
        ("the (uh) boat", "the boat", (3, 0, 0, 0)),
        ("the (uh) boat", "the um boat", (3, 1, 0, 0)),
        ("the (uh) boat", "the (uh) boat", (3, 0, 0, 0)),
        ("the boat", "the (uh) boat", (3, 0, 0, 0)),
        ("a @ b", "a b", (2, 0, 0, 0)),
        ("a b", "a @ b", (2, 0, 0, 0)),
        ("a { b / { c / d } e }", "a d e", (3, 0, 0, 0)),
        ("a { b / @ }", "a x", (1, 0, 0, 1)),
        ("a { d / b c }", "a b", (3, 0, 1, 0)),
        ("and/or {b/c}", "and/or c", (2, 0, 0, 0)),
        ("a b", "a { x / b }", (2, 0, 0, 0)),
    ],
)
def test_the_notation_counts_as_in_sclite(said, written, counts):
    scored = asr.ErrorRate({"u": parse_alternatives(said)}, {"u": parse_alternatives(written)})
    assert (scored.length, scored.substitutions, scored.deletions, scored.insertions) == counts


def test_an_optional_word_in_a_long_reference():
    words = [f"w{number % 500}" for number in range(9000)]
    said = parse_alternatives(" ".join([*words[:4000], "(uh)", *words[4000:]]))
    scored = asr.ErrorRate({"u": said}, {"u": " ".join(words[1:])})
    assert (scored.errors, scored.length) == (1, 9001)


def test_normalisation():
    said, written = {"u": "<s> Don't stop — now! </s>"}, {"u": "dont stop now"}
    with pytest.raises(InputError, match="strip_punctuation=False"):
        asr.ErrorRate(said, written)
    assert asr.ErrorRate(said, written, strip_punctuation=False).errors == 3
    assert asr.ErrorRate(said, written, strip_punctuation=False, keep_markers=True).errors == 5
    assert asr.ErrorRate(said, written, strip_punctuation=True).errors == 1
    said = {"u": parse_alternatives("<s> { Don't / Do not } stop — (now!) </s>")}
    scored = asr.ErrorRate(said, written, strip_punctuation=True, fold_case=True)
    assert (scored.errors, scored.length) == (0, 3)


def test_punctuation_goes_as_in_jiwer():
    jiwer = pytest.importorskip("jiwer")
    text = "«Well-known», she said… isn't it 5.5% + $3? 你好。"
    stripped = jiwer.RemovePunctuation()(text)
    scored = asr.ErrorRate({"u": text}, {"u": ""}, strip_punctuation=True)
    assert [said for said, _ in next(scored.alignments())[1]] == stripped.split()


def test_speakers_and_missing_utterances():
    said = {"a_b-1": "x y", "c_1": "x", "c_2": "x y z"}
    scored = asr.ErrorRate(said, {"a_b-1": "x", "c_1": "x"}, missing_as_deletions=True)
    counts = {name: (it.deletions, it.length) for name, it in scored.by_speaker().items()}
    assert counts == {"a_b": (1, 2), "c": (3, 4)}
    assert scored.by_speaker(dict.fromkeys(said, "all"))["all"].rate == scored.rate == 4 / 6
    with pytest.raises(InputError, match="c_1 has no speaker"):
        scored.by_speaker({"a_b-1": "a"})
    with pytest.raises(InputError, match="d is missing from the references"):
        asr.ErrorRate(said, {"d": "x"}, missing_as_deletions=True)


STM = "rec A s 0 2 {}\n"


def ctm(*words, start=0.1):
    return "".join(f"rec A {start + at / 4:.2f} 0.2 {word}\n" for at, word in enumerate(words))


@pytest.mark.parametrize(
    ("ref", "hyp", "options", "counts"),
    [
        ("u1 今日は\u3000晴れ", "u1 今日は晴れ", "--unit nonspace", (0, 5)),
        ("我 (大概) 去 (s-1)", "我大概去 (s-1)", "--unit nonspace", (0, 4)),
        ("我 (大概) 去 (s-1)", "我大去 (s-1)", "--unit nonspace", (0, 4)),
        ("a { bb / cd } (e) f (s-1)", "a c d f (s-1)", "--unit char", (1, 6)),
        ("u1 il dit\xa0non café", "u1 il dit non cafe\u0301", "", (0, 4)),
        ("u1 wait no stop it", "u1 wait—no, stop...it", "--strip-punctuation", (0, 4)),
        ("yes we (ab-1)", "yes we (AB-1)", "", (0, 2)),
        (STM.format("yes we"), ctm("@", "yes", "we"), "", (0, 2)),
        (STM.format("yes we"), ctm("yes", "we", start=-0.01), "", (0, 2)),
        (STM.format("a (uh) b"), ctm("a", "(uh)", "b"), "", (0, 3)),
        (STM.format("a b"), ctm("a", "(uh)", "b"), "", (0, 3)),
    ],
)
def test_what_is_no_error(ref, hyp, options, counts, command, write):
    files = write("r.stm" if ref.startswith("rec") else "r", ref), write("h", hyp)
    report = command.json("wer", *files, *options.split())
    assert (report["errors"], report.get("words") or report["characters"]) == counts


@pytest.mark.parametrize(
    ("ref", "hyp", "remedies"),
    [
        ("u1 RED FOX <unk>", "u1 red fox <unk>", {"--fold-case": 0, "--no-fold-case": 2}),
        ("u1 red fox.", "u1 red fox", {"--strip-punctuation": 0, "--no-strip-punctuation": 1}),
        ("u1 今天天气很好", "u1 今天天汽很坏", {"--unit nonspace": 2, "--unit word": 1}),
        (*("".join(f"u{n} {x} b c\n" for n in range(10)) for x in "Aa"), {"--fold-case": 0}),
    ],
)
def test_a_difference_that_would_swamp_the_count_needs_a_choice(ref, hyp, remedies, command, write):
    files = write("r", ref), write("h", hyp)
    refusal = command("wer", *files, status=1).stderr
    for remedy, errors in remedies.items():
        assert remedy in refusal
        assert command.json("wer", *files, *remedy.split())["errors"] == errors
