"""Every `sh` and `python` block of the manual runs, and gives the results that it shows.

A comment shows a result if it is a literal, after an expression or on the next line: `...` stands
for anything, and numbers hold to the digits shown. An `output` block is what the one above prints.
If its title says that figures may differ, as they do between processors, decimals hold within 5%.

`make docs` checks the links between the pages.
"""

import ast
import contextlib
import io
import json
import math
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
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(sh|python|output)( .*?)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
DECIMAL = r"(-?\d+\.\d+|\b1\b)"  # A perfect score is printed as 1.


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
    first_pass = trfkit.asr.read_nbest("test.nbest.tsv").first_pass()
    trfkit.asr.write_transcripts("first-pass.txt", first_pass)
    shutil.copy("test.ref", "best.txt")
    # Any language model will do, and this one is quick.
    trfkit.NgramLanguageModel(2).fit(SAMPLES / "text.train.txt").save("news.trf")
    Path("lattices").mkdir()
    Path("lattices/u.slf").write_text(SLF)
    shutil.copytree("lattices", "dev-lattices")
    for name in "lattices", "dev-lattices":
        Path(f"{name}.ref").write_text("u café\n")


def examples():
    for name in ("train", "test"):
        Path(f"{name}.txt").write_text("V verb=join prep=as\nN verb=is prep=of\nN prep=as\n")


def documents():
    Path("crawl").mkdir()
    for name, part in ("trusted", "train"), ("crawl/a", "valid"), ("crawl/b", "test"):
        lines = head(f"text.{part}.txt", 20).splitlines()
        Path(f"{name}.jsonl").write_text("".join(f'{{"text": "{line}"}}\n' for line in lines))
    labelled = ({"text": line, "label": "prose"} for line in lines)
    junk = ({"text": line[::-1], "label": "junk"} for line in lines)
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, [*labelled, *junk])))


# The files that each page takes the reader to have, besides the samples.
FILES = {
    "confidence": lists,
    "curating": documents,
    "decoders": lists,
    "error-rates": lists,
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


def prints(printed, shown, tolerance):
    """Whether the texts agree, but for white space, `...` and the tolerance on decimals."""
    parts = re.split(DECIMAL, " ".join(shown.split()))
    pattern = DECIMAL.join(re.escape(text).replace(r"\.\.\.", ".*") for text in parts[::2])
    match = re.fullmatch(pattern, " ".join(printed.split()))
    return match is not None and all(
        math.isclose(float(ours), float(theirs), rel_tol=tolerance)
        for ours, theirs in zip(match.groups(), parts[1::2], strict=True)
    )


def run_page(text):
    names, printed = {}, ""
    for language, title, code in BLOCK.findall(text):
        if language == "output":
            assert prints(printed, code, 0.05 if "may differ" in title else 0), printed
        else:
            printed = run_python(code, names) if language == "python" else run_shell(code)


@pytest.mark.parametrize(
    "page",
    [
        '```python\n[["a"]]  # [["b"]]\n```',
        '```python\n{"a": 1, "b": 2}\n# {"a": ..., "b": 3}\n```',
        "```python\n[0.126, 0.5]  # 0.12 0.5\n```",
        "```sh\necho a b\n```\n```output\na ... c\n```",
        "```sh\necho 1.01\n```\n```output\n1.02\n```",
        '```sh\necho 1.1\n```\n```output title="Figures may differ"\n1.2\n```',
    ],
)
@pytest.mark.unix("bash")
def test_a_wrong_result_is_noticed(page):
    with pytest.raises(AssertionError):
        run_page(page)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
@pytest.mark.unix("bash")
def test_the_examples_run(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "data/samples" if page.parent == ROOT else ".", dirs_exist_ok=True)
    if page.parent.name == "docs":
        FILES.get(page.stem, lambda: None)()
    run_page(page.read_text("utf-8"))


def test_the_pages_and_files_that_are_named_exist():
    """Those that `make docs` cannot check: pages in the code and README, and code in the pages."""
    for source in ROOT / "README.md", *ROOT.glob("trfkit/**/*.py"), *ROOT.glob("data/features/*"):
        for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8")):
            assert (ROOT / name).exists(), source
    for page in PAGES:
        for name in re.findall(r"`(\w+/[\w/]+(?:\.py|\.[ch]|/))`", page.read_text("utf-8")):
            assert (ROOT / name).exists() or (ROOT / "trfkit" / name).exists(), page


def test_every_public_name_is_in_the_reference():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = set(re.findall(r"^::: (\S+)", pages, re.MULTILINE))
    for package in trfkit, trfkit.asr, trfkit.compat, trfkit.fields:
        names = {f"{package.__name__}.{name}" for name in package.__all__}
        assert package.__name__ in listed or names <= listed, names - listed
