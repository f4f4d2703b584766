"""Words and labels stay text on a terminal, in a pipe and in a picture."""

import contextlib
import os
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from trfkit._plots import plot_confusion

WORD = "[red]$a^$\x1b[2J\x9b1m"
SPELT = r"[red]$a^$\x1b[2J\x9b1m"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command):
    files = {
        "columns": f"{WORD} {WORD}\nb O\n\nb O\n",
        "examples": f"{WORD} a\nO b\n",
        "text": f"{WORD} b\n{WORD} {WORD}\n",
        "lists": f"utt\tam\ttext\nu\t-1\t{WORD} b\nu\t-2\tb\n",
        "said": f"u {WORD} b\n",
        "heard": "u c b\n",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("text"))
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
        command("tagger", "train", "columns", "-o", "tagger", "--l2", 0.01)
        command("maxent", "train", "examples", "-o", "maxent")
        command("lm", "train", "text", "-o", "lm", "--model", "kn")
    return folder


def on_a_terminal(arguments, folder):
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "trfkit", *arguments]
    with subprocess.Popen(command, stdout=terminal, stderr=subprocess.STDOUT, cwd=folder):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal says that its program has ended.
            while block := os.read(reader, 4096):
                shown += block
    os.close(reader)
    return shown.decode()


@pytest.mark.parametrize(
    "line",
    [
        "tagger tag tagger columns",
        "tagger eval tagger columns --by-label --confusion",
        "tagger weights tagger",
        "maxent predict maxent examples",
        "lm score lm text --per-word",
        "lm sample lm",
        "lm cluster text --classes 2 --quiet",
        "rescore lists --quiet",
        "confidence consensus lists",
        "wer said heard --alignments --confusions 1",
        f"tagger explain tagger 0 b --rival x{WORD}",
    ],
)
@pytest.mark.unix("openpty")
def test_a_terminal_gets_no_control_character(folder, line):
    shown = on_a_terminal(line.split(" "), folder)
    assert SPELT in shown
    assert not set(shown) & set("\x1b\x9b")


@pytest.mark.unix("openpty")
def test_json_on_a_terminal(folder):
    shown = on_a_terminal(["tagger", "weights", "tagger", "--json"], folder)
    assert r"\u001b[2J\u009b" in shown


def test_a_pipe_gets_the_words_unchanged(folder, command):
    tagged = command("tagger", "tag", folder / "tagger", folder / "columns").stdout_bytes.decode()
    assert tagged.startswith(f"{WORD} {WORD}\t{WORD}\n")


def test_a_picture_is_well_formed_and_holds_the_label(folder, command, tmp_path):
    picture = tmp_path / "confusion.svg"
    command("tagger", "eval", folder / "tagger", folder / "columns", "--plot", picture)
    assert ET.parse(picture).getroot().tag.endswith("svg")
    assert "[red]$a^$" in picture.read_text()


@pytest.mark.filterwarnings("error")
def test_characters_that_the_font_lacks_draw_one_warning(tmp_path, caplog):
    pytest.importorskip("matplotlib")
    plot_confusion(["名詞", "動詞", "संज्ञा"], np.eye(3, dtype=int), tmp_path / "plot.png")
    [message] = caplog.messages
    assert "名 詞 動" in message
    assert "font.family" in message


def test_an_svg_picture_holds_labels_as_they_are(tmp_path, caplog):
    labels = ["S\\NP", 'it\'s "so"', "名詞", "می\u200cرود"]
    plot_confusion(labels, np.eye(4, dtype=int), tmp_path / "plot.svg")
    assert set(labels) <= set(ET.parse(tmp_path / "plot.svg").getroot().itertext())
    assert not caplog.messages
