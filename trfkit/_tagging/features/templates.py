"""Attributes that templates make from columns of text."""

import copy
import re
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._estimator import State
from trfkit._io.features import Rows, join_offsets
from trfkit._native.templates import Index, name_keys, select_names
from trfkit._tagging.features.source import FeatureSource, stored_names
from trfkit._tagging.features.template_file import Templates
from trfkit._tagging.inputs.batch import ColumnSpec, Schema, TokenBatch
from trfkit._tagging.inputs.tokenizer import Tokenizer


class TemplateSource(FeatureSource):
    def __init__(self, templates: Templates, schema: Schema, tokenizer: Tokenizer | None) -> None:
        self.templates = templates
        self._program, self.columns = templates.compile(schema.columns, schema.label)
        needed = max(self.columns, default=0) + 1
        self.spec = ColumnSpec(schema, needed, templates.segments, tokenizer)
        self._hold(np.zeros(0, np.uint64), np.zeros(0, np.uint8), np.zeros(1, np.int64))

    @classmethod
    def of_names(cls, templates: Templates, schema: Schema, names: list[bytes]) -> "TemplateSource":
        """With attributes that another program made. The templates must say `@keys names`."""
        source, offsets = cls(templates, schema, None), np.cumsum([0, *map(len, names)])
        source._hold(name_keys(names), np.frombuffer(b"".join(names), np.uint8), offsets)
        return source

    def __len__(self) -> int:
        return len(self._index.keys())

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        table = batch.tokens
        found = self._program.expand(table.text, table.fields, table.starts, self._index, grow)
        return Rows(*found, None)

    def name(self, attribute: int) -> str:
        name = self._text[self._offsets[attribute] : self._offsets[attribute + 1]]
        return name.tobytes().decode(errors="backslashreplace")  # Patterns can split a character.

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
        schema = self.spec.schema._asdict()
        for newer in "roles", "is_open":
            if not schema[newer]:
                del schema[newer]  # The first release can then open the model.
        meta = {
            "templates": self.templates.source,
            "is_preset": self.templates.is_preset,
            "keys": self.templates.settings["keys"],
            "schema": schema,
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
        if schema.roles is not None and (
            schema.roles.count("w") != columns or not re.fullmatch("[wi-]*l[wi-]*", schema.roles)
        ):
            raise ValueError("the columns' roles do not fit the templates")
        templates = Templates("the model", lines, meta["is_preset"])
        templates.settings["keys"] = meta["keys"]
        source = cls(templates, schema, Tokenizer.restore(arrays))
        source._hold(arrays["keys"], text, offsets)
        return source

    def _names(self) -> tuple[np.ndarray, np.ndarray]:
        """Every name end to end, those just added included, and their offsets."""
        text, offsets = self._index.new_names()
        return np.concatenate([self._text, text]), join_offsets([self._offsets, offsets])

    def _hold(self, keys: np.ndarray, text: np.ndarray, offsets: np.ndarray) -> None:
        self._index, self._text, self._offsets = Index(keys), text, offsets
