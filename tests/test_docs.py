"""Every `sh` and `python` block of the manual runs, and gives the results that it shows.

A comment shows a result if it is a literal, after an expression or on the next line: `...` stands
for anything, and numbers hold to the digits shown. An `output` block is what the one above prints.
"""

import ast
import contextlib
import doctest
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trfkit
from tests.fuzz.parsers import SLF

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "data" / "samples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|output)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def head(name, count):
    """The first words of the first lines. A TRF's normaliser costs more the longer they are."""
    lines = (SAMPLES / name).read_text().splitlines()[:count]
    return "".join(" ".join(line.split()[:8]) + "\n" for line in lines)


def texts():
    files = {
        "train": ("train", 80),
        "valid": ("valid", 20),
        "test": ("test", 20),
        "news": ("test", 60),
    }
    for name, (part, count) in files.items():
        Path(f"{name}.txt").write_text(head(f"text.{part}.txt", count))


def lists():
    for name, part in (("dev", "dev"), ("test", "test"), ("new", "test")):
        shutil.copy(SAMPLES / f"{part}.nbest.tsv", f"{name}.tsv")
        shutil.copy(SAMPLES / f"{part}.ref", f"{name}.ref")
    trfkit.asr.write_transcripts("first-pass.txt", trfkit.asr.read_nbest("test.tsv").first_pass())
    model = trfkit.NgramLanguageModel(2).fit(SAMPLES / "text.train.txt")
    model.save("news.trf")  # Any language model will do, and this one is quick.
    model.save("news.arpa.gz")
    Path("lattices").mkdir()
    Path("lattices/u.slf").write_text(SLF)
    shutil.copytree("lattices", "dev-lattices")
    for name in "lattices", "dev-lattices":
        Path(f"{name}.ref").write_text("u café\n")


def examples():
    for name in ("train", "test", "new"):
        Path(f"{name}.txt").write_text("V verb=join prep=as\nN verb=is prep=of\nN prep=as\n")


def documents():
    Path("crawl").mkdir()
    for name, part in ("trusted", "train"), ("crawl/a", "valid"), ("crawl/b", "test"):
        lines = head(f"text.{part}.txt", 20).splitlines()
        Path(f"{name}.jsonl").write_text("".join(f'{{"text": "{line}"}}\n' for line in lines))
    labelled = ({"text": line, "label": "prose"} for line in lines)
    junk = ({"text": line[::-1], "label": "junk"} for line in lines)
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, [*labelled, *junk])))


def features():
    Path("features.txt").write_text("B-LOC\tword\\:Lima\nO\tword\\:sleeps\n")


# The files that each page takes the reader to have.
FILES = {
    "confidence": lists,
    "curating": documents,
    "decoders": lists,
    "from-crfsuite": features,
    "from-kenlm": texts,
    "language-models": texts,
    "large-corpora": texts,
    "lattices": lists,
    "maxent": examples,
    "neural-networks": lambda: pytest.importorskip("torch"),
    "rescoring": lists,
    "smaller-models": texts,
    "trf": texts,
}


def shown_result(lines, statement):
    """The literal in the comment beside or below an expression, or None if there is none."""
    beside = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode()
    comment = beside.strip() or lines[statement.end_lineno]
    if isinstance(statement, ast.Expr) and comment.startswith("# "):
        if re.fullmatch(r"#( -?[\d.]+){2,}", comment):
            return [float(number) for number in comment.split()[1:]]
        with contextlib.suppress(SyntaxError, ValueError):
            return ast.literal_eval(comment[2:])
    return None


def matches(result, shown):
    if isinstance(shown, dict):
        return set(result) == set(shown) and all(matches(result[key], shown[key]) for key in shown)
    if isinstance(shown, list | tuple):
        return len(result) == len(shown) and all(map(matches, result, shown))
    if isinstance(shown, float):
        decimals = len(np.format_float_positional(shown).partition(".")[2])
        return round(float(result), decimals) == shown
    return shown is ... or result == shown


def run_python(code, names):
    """Runs a block, checks the results in its comments, and returns what it printed."""
    lines = [*code.splitlines(), ""]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for statement in ast.parse(code).body:
            source, shown = ast.unparse(statement), shown_result(lines, statement)
            if shown is None:
                exec(source, names)
            else:
                result = eval(source, names)
                assert matches(result, shown), f"{source} gives {result!r}"
    return printed.getvalue()


def run_shell(code):
    preamble = f'set -e; trfkit() {{ "{sys.executable}" -m trfkit "$@"; }}\n'
    environment = os.environ | {"PYTHONPATH": str(Path(trfkit.__file__).parents[1])}
    run = subprocess.run(["bash", "-c", preamble + code], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode()


def run_page(text):
    names, printed = {}, ""
    for language, code in BLOCK.findall(text):
        if language == "output":
            loosely = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, printed, loosely), printed
        else:
            printed = run_python(code, names) if language == "python" else run_shell(code)


@pytest.mark.parametrize(
    "page",
    [
        '```python\n[["a"]]  # [["b"]]\n```',
        '```python\n{"a": 1, "b": 2}\n# {"a": ..., "b": 3}\n```',
        "```python\n[0.126, 0.5]  # 0.12 0.5\n```",
        "```sh\necho a b\n```\n```output\na ... c\n```",
    ],
)
def test_a_wrong_result_is_noticed(page):
    with pytest.raises(AssertionError):
        run_page(page)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    FILES.get(page.stem, lambda: None)()
    run_page(page.read_text())


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/*/*.md")], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in (re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)
