"""Input past each limit of docs/reference.md is refused by name."""

import pytest

from tests.released import zoo

LISTS = "utt\tam\ttext\n"
TRAIN = "tagger train data -o out"
LINK = "J=0 S=0 E=1 W=a a=0\n"
TOO_MUCH = {
    "line": ("lm train data -o out", lambda: "a" * (17 << 20), "16 MiB"),
    "labels": (
        f"{TRAIN} --word 0 --label 1",
        lambda: "".join(f"a {n}\n" for n in range(8193)),
        "8,192",
    ),
    "columns": (TRAIN, lambda: "a " * 10_002, "10,000 columns"),
    "templates": (
        "tagger train small -o out --template data",
        lambda: "".join(f"U{n}:%x[0,0]\n" for n in range(10_001)),
        "10,000 templates",
    ),
    "classes": ("lm train data -o out --classes 4097", lambda: "a b\n", "4,096"),
    "order": ("lm train data -o out --model kn --order 256", lambda: "a b\n", "255"),
    "hypotheses": ("rescore data -o out", lambda: LISTS + "u\t0\ta\n" * 100_001, "100,000"),
    "scores": (
        "rescore data -o out",
        lambda: "".join(f"s{n}\t" for n in range(1001)) + "utt\ttext\n" + "0\t" * 1001 + "u\ta\n",
        "1,000 score columns",
    ),
    "alignment": ("wer data data", lambda: "u" + " a" * 200_001, "200,000"),
    "sausage": ("confidence consensus data -o out", lambda: f"{LISTS}u\t0\t{'a ' * 5001}", "5,000"),
    "links": (
        "confidence consensus data -o out --format slf",
        lambda: f"N=2 L=6000000\n{LINK}",
        "5,000,00",
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_the_message_names_the_limit(name, command, tmp_path, monkeypatch):
    line, make, limit = TOO_MUCH[name]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_text(make())
    (tmp_path / "small").write_text("a O\n")
    status = 2 if name in ("classes", "order") else 1
    assert limit in command(*line.split(), status=status).stderr
    assert not (tmp_path / "out").exists()


def test_an_endless_sequence_is_refused_without_reading_on(command, monkeypatch):
    monkeypatch.setattr("trfkit._io.columns.MAX_SEQUENCE_BYTES", 2 << 20)
    endless = b"a\n" * (8 << 20) + b"\xff"
    message = command("tagger", "tag", zoo.PRESENT / "crf.model", stdin=endless, status=1).stderr
    assert "a sequence may hold 2 MiB at most" in message
