"""A model's attributes: those that its templates give, or those that the user names."""

import copy
from typing import Any, NamedTuple

import numpy as np

from trfkit import _checks
from trfkit._estimator import State
from trfkit._io.columns import Table
from trfkit._io.features import Rows, join_offsets
from trfkit._native.core import Lexicon
from trfkit._native.templates import Index, select_names
from trfkit._tagging.templates import Templates


class Schema(NamedTuple):
    """What the training data's tokens looked like, so that later input is read alike."""

    columns: int
    """How many there are besides the label."""
    label: int
    """Where the label stood among them."""
    field: str | None = None
    """The label's field, if the file was CoNLL-U."""
    spaced_tokens: bool = False
    """Whether only tabs separated the columns."""


class TemplateFeatures:
    """Attributes that templates make from columns of text."""

    def __init__(self, templates: Templates, schema: Schema) -> None:
        self.templates, self.schema = templates, schema
        self._program, self.needed_columns = templates.compile(schema.columns, schema.label)
        self._hold(np.zeros(0, np.uint64), np.zeros(0, np.uint8), np.zeros(1, np.int64))

    def rows(self, table: Table, *, grow: bool) -> Rows:
        found = self._program.expand(table.text, table.fields, table.starts, self._index, grow)
        return Rows(*found, None)

    def name(self, attribute: int) -> str:
        name = self._text[self._offsets[attribute] : self._offsets[attribute + 1]]
        return name.tobytes().decode(errors="backslashreplace")  # Patterns can split a character.

    def names(self) -> tuple[np.ndarray, np.ndarray]:
        """Every name end to end, those just added included, and their offsets."""
        text, offsets = self._index.new_names()
        return np.concatenate([self._text, text]), join_offsets([self._offsets, offsets])

    def is_edge(self) -> np.ndarray:
        """Which attributes go with a pair of labels."""
        text, offsets = self.names()
        return text[offsets[:-1]] | 0x20 == ord("b")

    def select(self, attributes: np.ndarray | None = None) -> "TemplateFeatures":
        """A copy with these attributes, in this order; by default, all."""
        keys, names = self._index.keys(), self.names()
        if attributes is not None:
            keys, names = keys[attributes], select_names(*names, attributes)
        selected = copy.copy(self)
        selected._hold(keys, *names)
        return selected

    def state(self) -> State:
        meta = {
            "templates": self.templates.source,
            "is_preset": self.templates.is_preset,
            "schema": self.schema._asdict(),
        }
        return meta, {
            "keys": self._index.keys(),
            "names": self._text,
            "name_offsets": self._offsets,
        }

    def _hold(self, keys: np.ndarray, text: np.ndarray, offsets: np.ndarray) -> None:
        self._index, self._text, self._offsets = Index(keys), text, offsets


class NamedFeatures:
    """Attributes that come named, in dicts, lists, matrices or CRFsuite's text format."""

    def __init__(self, lexicon: Lexicon | None = None, width: int | None = None) -> None:
        self.lexicon = Lexicon() if lexicon is None else lexicon
        self.width = width  # The columns of the matrices that training saw, if any.

    def name(self, attribute: int) -> str:
        return self.lexicon[attribute]

    def is_edge(self) -> np.ndarray:
        return np.zeros(len(self.lexicon), bool)

    def select(self, attributes: np.ndarray | None = None) -> "NamedFeatures":
        names = self.lexicon.to_arrays()
        if attributes is not None:
            names = select_names(*names, attributes)
        return NamedFeatures(Lexicon.from_arrays(*names), self.width)

    def state(self) -> State:
        text, offsets = self.lexicon.to_arrays()
        return {"width": self.width}, {"names": text, "name_offsets": offsets}


Features = TemplateFeatures | NamedFeatures


def templates_of(features: Features) -> Templates | None:
    return features.templates if isinstance(features, TemplateFeatures) else None


def segments(features: Features) -> bool:
    """Whether the tokens are characters, and the labels mark the ends of words."""
    return isinstance(features, TemplateFeatures) and features.templates.segments


def restore_features(meta: dict[str, Any], arrays: dict[str, np.ndarray], count: int) -> Features:
    text, offsets = arrays["names"], arrays["name_offsets"]
    if text.dtype != np.uint8 or offsets.dtype != np.int64 or offsets.shape != (count + 1,):
        raise ValueError("the names do not fit the weights")
    if offsets[0] != 0 or text.shape != (offsets[-1],) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("a name lies outside its table")
    if "templates" not in meta:
        return NamedFeatures(Lexicon.from_arrays(text, offsets), meta["width"])
    if arrays["keys"].shape != (count,) or not all(isinstance(x, str) for x in meta["templates"]):
        raise ValueError("the templates do not fit the weights")
    schema = Schema(**meta["schema"])
    _checks.integer(
        "label", schema.label, 0, _checks.integer("columns", schema.columns, 1, 1 << 16)
    )
    features = TemplateFeatures(
        Templates("the model", meta["templates"], meta["is_preset"]), schema
    )
    features._hold(arrays["keys"], text, offsets)
    return features
