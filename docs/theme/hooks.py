"""What MkDocs adds to the pages: the commands' help, the changelog, and formulas as MathML."""

import html
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from latex2mathml.converter import convert

from trfkit._cli import cli

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
PAGE_IN_DOCSTRING = re.compile(r"See\sdocs/([\w-]+)\.md")
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if "<!-- commands -->" in markdown:
        sections = describe_commands(click.Context(cli, info_name="trfkit"), level=2)
        return markdown.replace("<!-- commands -->", "\n\n".join(sections))
    if "<!-- changelog -->" in markdown:
        page.meta["search"] = {"boost": 0.2}  # It mentions everything, and explains little.
        return CHANGELOG.read_text("utf-8").replace("](docs/", "](")
    return markdown


def on_page_content(content: str, **_: Any) -> str:
    content = PAGE_IN_DOCSTRING.sub(r'See <a href="../\1.html">the guide</a>', content)
    return FORMULA.sub(as_mathml, content)


def on_post_page(output: str, page: Any, **_: Any) -> None:
    """Fail a strict build if a page would fetch anything from another host."""
    for tag in re.findall(r'<(?:script|link|img)\b[^>]*="(?:https?:)?//[^>]*>', output):
        logging.getLogger("mkdocs.hooks").warning("%s fetches %s", page.file.src_uri, tag)


def as_mathml(match: re.Match[str]) -> str:
    """Browsers draw MathML themselves, so the site needs no script or font for it."""
    tag, display = match[1], "block" if match[1] == "div" else "inline"
    return f'<{tag} class="formula">{convert(html.unescape(match[2]), display=display)}</{tag}>'


def describe_commands(parent: click.Context, level: int) -> Iterator[str]:
    """The paragraphs of Markdown for each command of a group."""
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        context = click.Context(command, parent, info_name=name)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield f"{'#' * level} {context.command_path}\n\n```text\n{usage}\n```"
        yield from map(as_markdown, command.help.split("\n\n"))
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                flags, meaning = option.get_help_record(context)
                yield f"`{flags}`\n:   {as_markdown(meaning)}"
        if isinstance(command, click.Group):
            yield from describe_commands(context, level + 1)


def as_markdown(text: str) -> str:
    """Help is plain text but for its backticks, so `<unk>` must not become a tag."""
    parts = " ".join(text.replace("\b", "").split()).split("`")
    parts[::2] = [html.escape(part, quote=False).replace("[", r"\[") for part in parts[::2]]
    return "`".join(parts)
