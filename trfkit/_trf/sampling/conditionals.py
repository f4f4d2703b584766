"""The conditional index, which Gibbs sampling reads. See src_c/trf/sampling/gibbs.h."""

import numpy as np

from trfkit._native import trf as native
from trfkit._trf.features.tables import LEVELS, pair, symbol
from trfkit._trf.features.tree import Tree


def conditional_index(tree: Tree, listed: np.ndarray) -> native.Conditionals:
    """Index the features that the mask `listed` marks. The others' weights must stay zero."""
    layout, index = tree.layout, native.Index()
    sizes, completions = [np.zeros(1, np.int64)], [np.zeros((0, 2), np.int32)]
    levels = np.zeros((len(tree.table_numbers), len(LEVELS)), bool)
    for number, shape in enumerate(layout.templates.shapes):
        table = tree.table(number)
        for level in LEVELS:
            span = tree.span(number, level)
            chosen = np.flatnonzero(listed[span])
            levels[number, level] = len(chosen) > 0
            for slot, kind in enumerate(shape.kinds):
                symbols, unknown = table.contexts[:, slot], table.contexts.copy()
                classes = layout.class_of[symbols] if kind == "w" else np.zeros_like(symbols)
                unknown.view(np.uint32)[:, slot] = native.UNKNOWN + classes.view(np.uint32)
                places = (symbols - layout.class_starts[classes])[table.owners(level)[chosen]]
                known = len(index)
                rows = index.add(table.keys(number, level, chosen, unknown)) - known
                order = symbol(np.sort(pair(rows, np.arange(len(rows)))))
                sizes.append(np.bincount(rows))
                features = (span.start + chosen[order]).astype(np.int32)
                completions.append(np.stack([places[order], features], axis=1))
    starts = np.cumsum(np.concatenate(sizes)).astype(np.int32)
    return native.Conditionals(index, starts, np.concatenate(completions), levels)
