"""Attributes that templates make from columns: CRF++'s, Wapiti's, and the presets' macros."""

import copy
import os
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._estimator import State
from trfkit._io import folders
from trfkit._io.features import Rows, join_offsets
from trfkit._io.tables import TrainingLayout
from trfkit._io.text import ASCII_SPACE, Source, read_lines
from trfkit._native.core import Lexicon
from trfkit._native.templates import MAX_REACH, MAX_STEPS, Index, Program, name_keys, select_names
from trfkit._tagging.features import context
from trfkit._tagging.features.source import FeatureSource, stored_names, utf8_only
from trfkit._tagging.inputs.batch import ColumnSpec, Schema, TokenBatch
from trfkit._tagging.inputs.cutting import CorpusTokenizer
from trfkit._words import Tokenizer

TemplateLike = Source | Sequence[str]

MAX_TEMPLATES = 10_000

# These numbers follow the enums of src_c/templates.
_TOKEN, _PREFIX, _SUFFIX, _SHAPE, _TEST, _MATCH, _BEYOND = range(7)
_KEEP_CASE, _LOWER_TOKEN, _LOWER_RESULT = range(3)
_EDGES = ("crf++", "wapiti", "nothing")
_KEYS = ("parts", "names", "legacy")
_REPEATS = (b"", b"?", b"*")

_MACROS = {
    "x": (_TOKEN, _KEEP_CASE),
    "X": (_TOKEN, _LOWER_RESULT),
    "t": (_TEST, _KEEP_CASE),
    "T": (_TEST, _KEEP_CASE),
    "m": (_MATCH, _KEEP_CASE),
    "M": (_MATCH, _LOWER_RESULT),
    "lower": (_TOKEN, _LOWER_TOKEN),
    "prefix": (_PREFIX, _LOWER_TOKEN),
    "suffix": (_SUFFIX, _LOWER_TOKEN),
    "shape": (_SHAPE, _KEEP_CASE),
    "beyond": (_BEYOND, _KEEP_CASE),
}
_MACRO = re.compile(
    r"%(?P<name>\w+)\[(?P<absolute>@?) *(?P<offset>[-+]?\d{1,9}), *(?P<column>\d{1,9}|\*|[a-z]+)"
    r'(?:, *(?:(?P<size>[1-9]\d{0,8})|"(?P<pattern>(?:[^"\\]|\\.)*)"))?\]'
)
_WHOLE_WORD = re.compile(r"([Uu][^%:]*:)%x\[0, *0\]")
_WAPITI_ONLY = re.compile(r"[ub*]|[UB][^#]*%(?:[XtTmM]\[|x\[@)")
_SETTINGS = {
    "edges": "|".join(map(re.escape, _EDGES)),
    "keys": "parts|names",
    "task": "tagging|segmentation",
    "pairs": "seen|common|all|parts",
    "l2": r"\d*\.?\d+",
    "plateau": r"\d*\.?\d+",
}
_CLASSES = {
    "a": string.ascii_letters,
    "d": string.digits,
    "l": string.ascii_lowercase,
    "p": string.punctuation,
    "s": string.whitespace,
    "u": string.ascii_uppercase,
    "w": string.ascii_letters + string.digits,
}


class Templates:
    """A template file's lines and settings. `compile` fits them to the data's columns."""

    def __init__(self, name: str, lines: Sequence[str], is_preset: bool = False) -> None:
        self.name, self.is_preset = name, is_preset
        self.source = [line.strip(ASCII_SPACE) for line in lines]
        wapiti = any(map(_WAPITI_ONLY.match, self.source))
        self.settings = {"edges": "wapiti" if wapiti else "crf++", "keys": "parts"}
        self.has_transitions = False
        self.ignored: list[int] = []  # Such lines are refused, but a saved model may have them.
        self._lines: list[tuple[int, str]] = []
        for number, line in enumerate(self.source, 1):
            self._read(number, line.partition("#")[0].rstrip(ASCII_SPACE) if wapiti else line)
        if not self._lines:
            raise InputError(f"{name} has no template; write one such as U00:%x[0,0]")
        if len(self._lines) > MAX_TEMPLATES:
            raise InputError(f"{name} has more than {MAX_TEMPLATES:,} templates; use fewer")

    @classmethod
    def open(cls, template: Any) -> "Templates":
        """From a preset's name, a file, or a list of lines."""
        presets = folders.presets("templates")
        if isinstance(template, list | tuple) and all(isinstance(line, str) for line in template):
            templates = cls("the template", template)
        elif isinstance(template, str) and template in presets:
            lines = presets[template].read_text("utf-8").splitlines()
            templates = cls(f"the preset {template}", lines, is_preset=True)
        elif isinstance(template, str | os.PathLike) and os.path.exists(template):
            with utf8_only("save it as UTF-8, or give the command `template_encoding=`"):
                templates = cls(os.fspath(template), [line for _, line in read_lines(template)])
        else:
            raise ParameterError(
                f"template must be a file or one of {', '.join(presets)}, not {template!r:.80}"
            )
        for number in templates.ignored[:1]:
            raise at_line(
                templates.name, number, "start a template with U or B, and a comment with #"
            )
        return templates

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def segments(self) -> bool:
        return self.settings.get("task") == "segmentation"

    def compile(self, columns: int, label: int) -> tuple[Program, set[int]]:
        """The program for tokens of `columns` columns, and which of those it reads.

        The columns of a document's context are negative there, and follow the others in a table.

        Templates number the columns as the file does, where the label is at `label`. A preset's
        column 0 is the word, even after a label.
        """
        label = columns if self.is_preset and label == 0 else label
        builder = _Builder(columns, label)
        for number, line in self._lines:
            try:
                for each in _for_each_column(line, label):
                    builder.add(each)
            except ValueError as error:
                raise at_line(self.name, number, str(error)) from None
        edges, keys = self.settings["edges"], self.settings["keys"]
        return builder.program(_EDGES.index(edges), _KEYS.index(keys))

    def _read(self, number: int, line: str) -> None:
        if line.startswith("@"):
            key, _, value = " ".join(line[1:].split()).partition(" ")
            if not re.fullmatch(_SETTINGS.get(key, "(?!)"), value):
                problem = f"{line!r:.40} is no valid setting; there are {', '.join(_SETTINGS)}"
                raise at_line(self.name, number, problem)
            self.settings[key] = value
        elif line.startswith("*"):
            self._read(number, "u" + line[1:])
            self._read(number, "b" + line[1:])
        elif line.startswith(("B", "b")) and "%" not in line:
            self.has_transitions = True
        elif line.startswith(("U", "u", "B", "b")):
            self._lines.append((number, line))
        elif line and not line.startswith("#"):
            self.ignored.append(number)


class TemplateSource(FeatureSource):
    def __init__(self, templates: Templates, schema: Schema, tokenizer: Any) -> None:
        self.templates = templates
        self._program, read = templates.compile(schema.columns, schema.label)
        self.columns = {max(column, 0) for column in read}  # Context comes from the words.
        needed, by_document = max(self.columns, default=0) + 1, min(read, default=0) < 0
        self.spec = ColumnSpec(schema, needed, templates.segments, tokenizer, by_document)
        self._hold(np.zeros(0, np.uint64), np.zeros(0, np.uint8), np.zeros(1, np.int64))

    @classmethod
    def of_names(cls, templates: Templates, schema: Schema, names: list[bytes]) -> "TemplateSource":
        """With attributes that another program made. The templates must say `@keys names`."""
        source, offsets = cls(templates, schema, None), np.cumsum([0, *map(len, names)])
        source._hold(name_keys(names), np.frombuffer(b"".join(names), np.uint8), offsets)
        return source

    def __len__(self) -> int:
        return len(self._index)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        table = batch.tokens
        if self.spec.by_document:
            table = table.select(range(self.spec.needed))
            table = context.with_context(table, batch.document_starts)
        found = self._program.expand(table.text, table.fields, table.starts, self._index, grow)
        return Rows(*found, None)

    def review(self, counts: np.ndarray, tokens: int) -> None:
        """Learn to cut raw text as the words were cut. A template for the word has counted them."""
        spec, found = self.spec, map(_WHOLE_WORD.fullmatch, self.templates.source)
        prefix = next((match[1] for match in found if match), None)
        if prefix is None or spec.needed > 1 or spec.characters or spec.tokenizer:
            return
        own = self.starting_with(prefix)
        names = Lexicon.from_arrays(*select_names(*self._names(), own))
        pairs = zip(names, counts[own].tolist(), strict=False)
        if words := {name.partition(":")[2]: count for name, count in pairs if count}:
            self.spec = spec._replace(tokenizer=CorpusTokenizer.of(words))

    def name(self, attribute: int) -> str:
        name = self._text[self._offsets[attribute] : self._offsets[attribute + 1]]
        return name.tobytes().decode(errors="backslashreplace")  # Patterns can split a character.

    def starting_with(self, prefix: str) -> np.ndarray:
        """The attributes whose names have this prefix, and more."""
        text, offsets = self._names()
        own = np.flatnonzero(np.diff(offsets) > len(start := prefix.encode()))
        for at, byte in enumerate(start):
            own = own[text[offsets[own] + at] == byte]
        return own

    def is_edge(self) -> np.ndarray:
        text, offsets = self._names()
        return text[offsets[:-1]] | 0x20 == ord("b")

    def select(self, attributes: np.ndarray | None = None) -> "TemplateSource":
        keys, names = self._index.keys(), self._names()
        if attributes is not None:
            keys, names = keys[attributes], select_names(*names, attributes)
        selected = copy.copy(self)
        selected._hold(keys, *names)
        return selected

    def state(self) -> State:
        schema = self.spec.schema
        meta = {
            "templates": self.templates.source,
            "is_preset": self.templates.is_preset,
            "keys": self.templates.settings["keys"],
            "schema": schema._asdict() | {"layout": schema.layout and schema.layout._asdict()},
        }
        arrays = {"keys": self._index.keys(), "names": self._text, "name_offsets": self._offsets}
        return meta, arrays | (self.spec.tokenizer.state() if self.spec.tokenizer else {})

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "TemplateSource":
        (text, offsets), lines = stored_names(arrays), meta["templates"]
        if arrays["keys"].shape != (len(offsets) - 1,) or not set(map(type, lines)) <= {str}:
            raise ValueError("the templates do not fit the weights")
        schema = Schema(**meta["schema"])
        columns = checks.integer("columns", schema.columns, 1, 1 << 16)
        checks.integer("label", schema.label, 0, columns)
        if (layout := meta["schema"].get("layout")) is not None:
            schema = schema._replace(layout=TrainingLayout(**layout))
        templates = Templates("the model", lines, meta["is_preset"])
        templates.settings["keys"] = meta["keys"]
        learnt = CorpusTokenizer(arrays["token_gains"]) if "token_gains" in arrays else None
        source = cls(templates, schema, learnt or Tokenizer.restore(arrays))
        source._hold(arrays["keys"], text, offsets)
        return source

    def _names(self) -> tuple[np.ndarray, np.ndarray]:
        """Every name end to end, those just added included, and their offsets."""
        text, offsets = self._index.new_names()
        return np.concatenate([self._text, text]), join_offsets([self._offsets, offsets])

    def _hold(self, keys: np.ndarray, text: np.ndarray, offsets: np.ndarray) -> None:
        self._index, self._text, self._offsets = Index(keys), text, offsets


def _for_each_column(line: str, label: int) -> Iterator[str]:
    """A line whose macros name the column `*` stands for each between the word and the label."""
    starred = re.compile(r"(%\w+\[[^,\]]*, *)\*")
    if not starred.search(line):
        yield line
        return
    for column in range(1, label):
        yield starred.sub(rf"\g<1>{column}", f"{line[0]}{column}.{line[1:]}")


class _View(NamedTuple):
    column: int
    kind: int
    folding: int
    size: int = 1
    first_step: int = 0
    anchored_start: bool = False
    anchored_end: bool = False


class _Builder:
    """Collects the rows of a Program. A bad line is a ValueError, for the caller to place."""

    def __init__(self, columns: int, label: int) -> None:
        self._columns, self._label = columns, label
        self._texts = Lexicon()
        self._templates: list[tuple[int, int, int]] = []
        self._macros: list[tuple[int, int, bool, int]] = []
        self._views: dict[_View, int] = {}
        self._steps: list[bytes] = []
        self._patterns: dict[str, tuple[int, int, bool, bool]] = {}

    def add(self, line: str) -> None:
        macros = list(_MACRO.finditer(line))
        first, *texts = _MACRO.split(line)[:: _MACRO.groups + 1]
        if any("%" in text for text in (first, *texts)):
            raise ValueError("a % starts no valid macro; write one as %x[offset,column]")
        self._templates.append((self._texts.add(first), len(self._macros), len(macros)))
        for macro, text in zip(macros, texts, strict=True):
            if abs(offset := int(macro["offset"])) > MAX_REACH:
                raise ValueError(f"an offset may be {MAX_REACH} at most, not {offset}")
            view = self._views.setdefault(self._view(macro), len(self._views))
            self._macros.append((view, offset, bool(macro["absolute"]), self._texts.add(text)))

    def program(self, edges: int, keys: int) -> tuple[Program, set[int]]:
        templates = np.array(self._templates, np.int32).reshape(-1, 3)
        macros = np.array(self._macros, np.int32).reshape(-1, 4)
        views = np.array(list(self._views), np.int32).reshape(-1, len(_View._fields))
        steps = np.frombuffer(b"".join(self._steps), np.uint8)
        read = set(views[:, 0].tolist())
        views[views[:, 0] < 0, 0] += max([0, *read]) + 1 + len(context.COLUMNS)
        return Program(templates, macros, views, steps, self._texts, edges, keys), read

    def _view(self, macro: re.Match[str]) -> _View:
        if macro["name"] not in _MACROS:
            raise ValueError(f"there is no macro %{macro['name']}; there are {', '.join(_MACROS)}")
        kind, folding = _MACROS[macro["name"]]
        column = self._column(macro["column"])
        if (kind in (_TEST, _MATCH)) != (macro["pattern"] is not None):
            raise ValueError('%t and %m, and no other macros, take a pattern: %t[0,0,"^\\u"]')
        if kind != _SHAPE and (kind in (_PREFIX, _SUFFIX)) != bool(macro["size"]):
            raise ValueError("%prefix and %suffix need a length, and only %shape also takes one")
        if macro["pattern"] is not None:
            return _View(column, kind, folding, *self._pattern(macro["pattern"]))
        return _View(column, kind, folding, int(macro["size"] or 1))

    def _column(self, name: str) -> int:
        if name in context.COLUMNS:
            return context.COLUMNS.index(name) - len(context.COLUMNS)
        if not name.isdecimal():
            raise ValueError(f"a column is a number, * or one of {', '.join(context.COLUMNS)}")
        column = int(name)
        if column > self._columns or column == self._label == self._columns:
            count = f"{self._columns} column{'s' * (self._columns != 1)}"
            raise ValueError(
                f"column {column} is the label or missing: the data has {count} besides the "
                "label; columns count from 0"
            )
        if column == self._label:
            raise ValueError(f"column {column} is the label; a template must read other columns")
        return column - (column > self._label)

    def _pattern(self, pattern: str) -> tuple[int, int, bool, bool]:
        if pattern not in self._patterns:
            items = re.findall(rb"(?s)(\\.|.)([*?]?)", pattern.removeprefix("^").encode())
            if anchored_end := items[-1:] == [(b"$", b"")]:
                items.pop()
            if len(items) > MAX_STEPS or any(atom in (b"*", b"?") for atom, _ in items):
                raise ValueError(
                    f"a pattern may have {MAX_STEPS} items at most, each with one * or ? at most"
                )
            self._patterns[pattern] = len(items), len(self._steps), pattern[:1] == "^", anchored_end
            self._steps += [_members(atom) + bytes([_REPEATS.index(r)]) for atom, r in items]
        return self._patterns[pattern]


def _members(atom: bytes) -> bytes:
    """The set of bytes that one item of a pattern takes, as bits."""
    members, letter = np.full(256, atom == b"."), atom[-1:].decode("latin-1")
    if len(atom) == 2 and letter.lower() in _CLASSES:
        members[list(_CLASSES[letter.lower()].encode())] = True
        members ^= letter.isupper()
    else:
        members[atom[-1]] = True
    return np.packbits(members, bitorder="little").tobytes()
