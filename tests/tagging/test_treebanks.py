"""From raw text: tokens as a corpus has them, CoNLL-U with lemmas, and help with annotation."""

import io
import pickle
import re

import pytest

import trfkit
from trfkit import CRF, TaggedFile

CORPUS = """\
Ada 's cat left the U.S. on a one-off trip .
Mr. Lee does n't like the well-known cat , or the long-haired dog .
l' homme paid 3.5 for the dog , and the cat left .
我们 爱 北京 。"""
# Each word's form, lemma, part of speech and features. A + joins words in one token.
SENTENCES = [
    "Dogs/dog/NOUN/Number=Plur bark/bark/VERB/_ !/!/PUNCT/_",
    "Dr./Dr./PROPN/_ Lee/Lee/PROPN/_ did/do/AUX/Tense=Past+n't/not/PART/_ walk/walk/VERB/_ "
    "././PUNCT/_",
    "Cats/cat/NOUN/Number=Plur walked/walk/VERB/Tense=Past ././PUNCT/_",
    "Birds/bird/NOUN/Number=Plur barked/bark/VERB/Tense=Past au/à/ADP/_+le/le/DET/_ !/!/PUNCT/_",
]


def sentence(words):
    tokens, rows, text, number = words.split(), [], "", 1
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        own = [word.split("/") for word in token.split("+")]
        form = "".join(word[0] for word in own).replace("aule", "au")
        misc = "SpaceAfter=No" if "PUNCT" in following else "_"
        text += form + " " * (misc == "_")
        if len(own) > 1:
            rows.append(f"{number}-{number + 1}\t{form}" + "\t_" * 7 + f"\t{misc}")
        for form, lemma, upos, feats in own:
            fields = number, form.replace("au", "à"), lemma, upos, "_", feats, "_", "_", "_"
            rows.append("\t".join(map(str, [*fields, misc if len(own) == 1 else "_"])))
            number += 1
    return "\n".join([f"# text = {text.strip()}", *rows, "\n"])


TREEBANK = "".join(map(sentence, SENTENCES))
TEXT = " ".join(re.findall("# text = (.*)", TREEBANK))


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    (path := tmp_path_factory.mktemp("treebank") / "train.conllu").write_text(TREEBANK * 6)
    return path


@pytest.fixture(scope="module")
def saved(command, treebank):
    command(
        "tagger", "train", treebank, "-o", path := treebank.with_name("model"), "--label", "all"
    )
    return path


@pytest.mark.parametrize(
    "tokens",
    [
        "Ada ¦'s cat left the U.S.",
        "( ¦Bo ¦’s half-baked dog ¦, Mr. Ho ¦) ca ¦n't pay 12.75 ¦.",
        "L' ¦été left ¦.",
        "北京 ¦爱 ¦我们 ¦。",
        "हिन्दी 👩\u200d👩\u200d👧 ¦!",
    ],
)
def test_raw_text_is_cut_as_the_corpus_was(tokens):
    X = [line.split() for line in CORPUS.split("\n")] * 5
    model = pickle.loads(pickle.dumps(CRF().fit(X, [[*range(len(words))] for words in X])))
    [found] = model.annotate([tokens.replace(" ¦", "")])
    assert [span["text"] for span in found["spans"]] == tokens.replace("¦", "").split()


def test_text_becomes_valid_conllu(command, saved, tmp_path):
    tagged = command("tagger", "tag", saved, stdin=f"{TEXT}\n\n  Dogs\u00a0 bark!\n").stdout
    plain = re.sub("# (newpar|sent_id).*\n", "", tagged)
    assert plain == TREEBANK + sentence(SENTENCES[0])
    assert re.findall("newpar\n# sent_id = (.*)", tagged) == ["1-1", "3-1"]
    (path := tmp_path / "tagged.conllu").write_text(tagged)
    validator = pytest.importorskip("udtools").Validator(lang="ud", level=1, output=None)
    assert validator.validate_files([str(path)])


def test_scores_are_the_official_scorers(tmp_path):
    udeval = pytest.importorskip("udtools.udeval")
    wrong = [
        "Dogs/dogs/NOUN/Number=Plur|Own=Yes bark/bark/NOUN/_ !/!/PUNCT/_ Dr/Dr/PROPN/_ ././PUNCT/_",
        "Lee/Lee/PROPN/_ di/do/AUX/Tense=Past+dn't/not/PART/_ walk/walk/VERB/Mood=Ind ././PUNCT/_",
        "Cats/cat/NOUN/Number=Plur+walked/walk/VERB/Tense=Past ././PUNCT/_",
        SENTENCES[3].replace("à/ADP", "a/ADP"),
    ]
    files, theirs = [], []
    for name, text in ("gold", TREEBANK), ("system", "".join(map(sentence, wrong))):
        (path := tmp_path / f"{name}.conllu").write_text(text)
        files.append(TaggedFile(path))
        # That scorer wants a tree.
        trees = re.sub(
            r"(?m)^(\d+)((\t.*?){5})\t_", lambda x: f"{x[1]}{x[2]}\t{int(x[1]) - 1}", text
        )
        theirs.append(udeval.load_conllu(io.StringIO(trees), name, {}))
    expected = {name.lower(): score.f1 for name, score in udeval.evaluate(*theirs).items()}
    found = files[0].evaluate(files[1]).treebank
    assert found == pytest.approx({name: expected[name] for name in found})
    assert len(found) == 8
    assert max(found.values()) < 1


def test_eval_starts_from_the_text(command, saved):
    uncut = sentence("Dogs/dog/NOUN/Number=Plur") + sentence("bark/bark/VERB/_ !/!/PUNCT/_")
    figures = command.json("tagger", "eval", saved, stdin=TREEBANK + uncut)["treebank"]
    assert (figures["lemmas"], figures["sentences"]) == (1, pytest.approx(8 / 11))


def test_lemmas_come_from_rules_and_leave_the_tags(command, treebank, tmp_path):
    command("tagger", "train", treebank, "-o", path := tmp_path / "model", "--label", "LEMMA")
    assert trfkit.load(path).lemmatize([["Rats", "talked", "."]]) == [["rat", "talk", "."]]
    given = sentence("Rats/_/X/_ talked/_/X/_")
    expected = sentence("Rats/rat/X/_ talked/talk/X/_")
    assert command("tagger", "tag", path, stdin=given).stdout == expected
    gold = TREEBANK.replace("\tdog\t", "\thound\t")
    assert command.json("tagger", "eval", path, stdin=gold)["accuracy"] == pytest.approx(16 / 17)


def test_the_spacy_component_sets_lemmas_morphology_and_sentences(saved):
    nlp = pytest.importorskip("spacy").blank("en")
    nlp.add_pipe("trfkit", config={"model": str(saved)})
    doc = nlp("Dogs bark! Dr. Lee didn't walk.")
    assert [each.text for each in doc.sents] == ["Dogs bark!", "Dr. Lee didn't walk."]
    assert " ".join(token.lemma_ for token in doc) == "dog bark ! Dr. Lee do not walk ."
    assert (doc[5].pos_, str(doc[5].morph)) == ("AUX", "Tense=Past")


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    model = CRF().fit([["Ida", "sang"], ["so", "Bo"]] * 3, [["B-PER", "O"], ["O", "B-PER"]] * 3)
    model.save(path := tmp_path_factory.mktemp("names") / "model")
    return path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ida\nsang\n\nq\n\nso\nBo\n\n#\n%\n", "#\t{}\n%\t{}\n\nq\t{}\n\n"),
        (
            "id,word\n1,Ida\n1,sang\n2,q\n3,#\n3,%\n",
            "id\tword\tpredicted\n3\t#\t{}\n3\t%\t{}\n\n2\tq\t{}\n\n",
        ),
    ],
)
def test_the_least_confident_sequences(command, names, text, expected):
    unsure = trfkit.load(names).predict_confidence([["#", "%"], ["q"], ["Ida", "sang"]])
    assert unsure == sorted(unsure, key=lambda prediction: prediction.probability)
    tagged = command("tagger", "tag", names, "--least-confident", 2, stdin=text).stdout
    assert tagged == expected.format(*unsure[0].labels, *unsure[1].labels)


def test_a_page_of_columns_marks_the_errors(command, names, tmp_path):
    text = "Ida\tO\nsang\tB-<i>\n\nso\tO\nBo\tB-PER\n<b>\tO\n"
    page = command("tagger", "tag", names, "--html", stdin=text).stdout
    assert "Bo</mark> &lt;b&gt;" in page
    command(
        "tagger", "eval", names, "--label", 1, "--html", path := tmp_path / "p.html", stdin=text
    )
    marks = re.findall(r'<mark class="(\w*)".*?data-label="(.*?)".*?>(.*?)<', path.read_text())
    assert marks == [("wrong", "PER", "Ida"), ("missed", "&lt;i&gt;", "sang"), ("", "PER", "Bo")]
