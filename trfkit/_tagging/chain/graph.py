"""Which label may follow which.

A graph is bool [labels + 2, labels]: a row for each label's successors, then the labels that may
come first, then those that may come last.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._metrics.spans import BEGIN, END, INSIDE, Scheme
from trfkit._tagging.inputs.labels import Label

FIRST, LAST = -2, -1
_EXPECTED = 'allowed_transitions must be "bio", "bioes" or a list of (label, next label) pairs'


def allowed_graph(allowed: Any, labels: Sequence[Label]) -> np.ndarray:
    """From None, a scheme's name, or pairs in which None stands for a sequence's start or end."""
    if allowed is None:
        return np.ones((len(labels) + 2, len(labels)), bool)
    if isinstance(allowed, str) and allowed in ("bio", "bioes"):
        return _legal_graph(allowed, labels)
    return _listed_graph(listed_pairs(allowed), labels)


def listed_pairs(allowed: Any) -> list[list[Any]]:
    pairs = list(allowed) if isinstance(allowed, Iterable) else [allowed]
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ParameterError(f"{_EXPECTED}, not {allowed!r:.60}")
    return sorted(map(list, pairs), key=repr)


def log_graph(graph: np.ndarray) -> np.ndarray:
    return np.where(graph, 0, -np.inf).astype(np.float32)


def _legal_graph(name: str, labels: Sequence[Label]) -> np.ndarray:
    scheme = Scheme.of(labels)
    if not scheme.describes_spans or scheme.marks_ends != (name == "bioes"):
        shown = ", ".join(map(str, labels[:8]))
        raise ParameterError(f"the labels ({shown}) do not follow the {name.upper()} scheme")
    is_open = np.isin(scheme.roles, (BEGIN, INSIDE))
    continues = np.isin(scheme.roles, (INSIDE, END))
    must_go_on = is_open if name == "bioes" else np.zeros(len(labels), bool)
    joined = is_open[:, None] & (scheme.types[:, None] == scheme.types)
    return np.vstack([np.where(continues, joined, ~must_go_on[:, None]), ~continues, ~must_go_on])


def _listed_graph(pairs: list[list[Any]], labels: Sequence[Label]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(labels)}
    graph = np.zeros((len(labels) + 2, len(labels)), bool)
    for pair in pairs:
        if unknown := [label for label in pair if label is not None and label not in labels]:
            raise ParameterError(f"allowed_transitions names {unknown[0]!r:.40}, which is no label")
        before, after = map(numbers.get, pair)
        if after is not None:
            graph[FIRST if before is None else before, after] = True
        elif before is not None:
            graph[LAST, before] = True
    for end in FIRST, LAST:
        graph[end] |= not graph[end].any()
    return graph
