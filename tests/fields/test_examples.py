"""The examples in docs/fields run, and print what the pages say."""

import doctest
import re
from pathlib import Path

import pytest

PAGES = sorted(Path(__file__).parents[2].glob("docs/fields/[a-z]*.md"))
TREEBANK = "1 Dogs _ NOUN _ _ 2 _ _ _\n2 bark _ VERB _ _ 0 _ _ _\n".replace(" ", "\t")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    for name in ("train.conllu", "test.conllu"):
        Path(name).write_text(TREEBANK)
    text = page.read_text("utf-8")
    examples = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, page.name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted
    assert not failed
    pictures = re.findall(r"!\[.*\]\((.*)\)", text)
    assert pictures
    assert all((page.parent / name).is_file() for name in pictures)
