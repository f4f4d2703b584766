import math
import pickle
import random

import pytest

from tests.asr.test_lattices import every_path
from trfkit import asr


def occurrences(text, phrases):
    words = text.split()
    spans = (words[a:b] for a in range(len(words)) for b in range(a + 1, len(words) + 1))
    return sum(len(span) for span in spans if " ".join(span) in phrases)


def some(rng, count, longest):
    return [" ".join(rng.choices("abc", k=rng.randint(0, longest))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_a_plain_search(seed):
    rng = random.Random(seed)
    texts = {f"u{n}": some(rng, 6, 7) for n in range(4)}
    phrases = {key: some(rng, 4, 3) for key in (None, "u0", "u2", "other")}
    found = asr.Rescorer(hotwords=phrases).add_scores(asr.NBestLists(texts)).scores["hotwords"]
    own = {key: phrases[None] + phrases.get(key, []) for key in texts}
    assert found.tolist() == [occurrences(x, own[key]) for key in texts for x in texts[key]]


@pytest.mark.parametrize("seed", range(5))
def test_the_search_of_a_lattice_is_exact(seed):
    rng = random.Random(seed)
    links = [(t, t + 1, word, rng.gauss(0, 2)) for t in range(5) for word in ("a", "b", "c", "")]
    lattice, phrases = asr.Lattice("u", links), some(rng, 5, 3)
    rescorer = asr.Rescorer(hotwords=phrases, weights={"hotwords": 2}, nbest=1, beam=math.inf)
    best = max(
        sum(links[k][3] for k in path)
        + 2 * occurrences(" ".join(links[k][2] for k in path), phrases)
        for path in every_path(lattice)
    )
    assert rescorer.rescore([lattice]).scores["total"].max() == pytest.approx(best)


def test_the_beam_keeps_a_phrase_until_it_ends():
    rivals = [("so", 0.0), ("ada", -12.0)], [("it", 0.0), ("king", -12.0)]
    lattice = asr.Lattice("u", [(t, t + 1, *each) for t in (0, 1) for each in rivals[t]])
    rescorer = asr.Rescorer(hotwords=["Ada King"], weights={"hotwords": 13}, beam=3)
    assert rescorer.predict([lattice]) == {"u": "ada king"}


@pytest.mark.parametrize(
    ("phrase", "text"),
    [("zoë", "Ask ZOE\u0308."), ("Covid-19", "covid 19"), ("晴れ", "今日は晴れだ")],
)
def test_only_letters_count_and_nothing_is_rewritten(phrase, text):
    lists = asr.NBestLists({"u": ["zoës", text]}, {"am": [-1, -2]})
    assert pickle.loads(pickle.dumps(asr.Rescorer(hotwords=[phrase]))).predict(lists) == {"u": text}


def test_the_weight_is_tuned_saved_and_has_a_default(command, write):
    rows = [(n, row) for n in range(12) for row in ("-1\tcall zoo", f"-{6 + n % 3}\tcall zoe")]
    lists = write("l.tsv", "utt\tam\ttext\n" + "".join(f"u{n}\t{row}\n" for n, row in rows))
    ref = write("ref", "".join(f"u{n} call {'zoe' if n % 2 else 'zoo'}\n" for n in range(12)))
    hot = "--hotwords", write("hot", "".join(f"u{n}\tZoe\n" for n in range(1, 12, 2)))
    tuning, saved = ("--tune-on", lists, "--tune-ref", ref), ref.with_name("w")
    assert (
        command.json("rescore", lists, *hot, *tuning, "--save-weights", saved, "--ref", ref)["wer"]
        == 0
    )
    later = "rescore", lists, "--weights", saved, "--ref", ref
    assert (command.json(*later, *hot)["wer"], command.json(*later)["wer"]) == (0, 0.25)
    unheard = "--hotwords", write("unheard", "ada\n")
    assert command.json("rescore", lists, *unheard, *tuning)["weights"]["hotwords"] > 0
    for text, cause in ("zoe\t2.5", "numbers"), ("u1,zoe", "no tab"), ("x\tzoe", "none of these"):
        assert cause in command("rescore", lists, "--hotwords", write("h", text), status=1).stderr
