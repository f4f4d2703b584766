"""The index that Gibbs sampling reads: see src_c/trf/gibbs.h."""

import numpy as np

from trfkit._lm.trf.field import Field
from trfkit._lm.trf.tables import pair, symbol
from trfkit._native import trf as native


def index_holes(field: Field, listed: np.ndarray) -> native.Holes:
    """Index the features that the mask `listed` marks. The others' weights must stay zero."""
    layout, index = field.layout, native.Index()
    sizes, fillers = [np.zeros(1, np.int64)], [np.zeros((0, 2), np.int32)]
    levels = np.zeros((len(field.table_numbers), 3), bool)
    for number, shape in enumerate(layout.templates.shapes):
        table = field.table(number)
        owners = np.arange(len(table.contexts)), table.groups >> 32, table.words >> 32
        for level, keys in enumerate(field.keys(number)):
            span = field.span(number, level)
            chosen = np.flatnonzero(listed[span])
            levels[number, level] = len(chosen) > 0
            for slot, kind in enumerate(shape.kinds):
                symbols = table.contexts[owners[level][chosen], slot]
                classes = layout.class_of[symbols] if kind == "w" else np.zeros_like(symbols)
                places = symbols - layout.class_starts[classes]
                shifts = (
                    np.uint64(native.HOLE) + classes.astype(np.uint64) - symbols.astype(np.uint64)
                )
                known = len(index)
                rows = index.add(keys[chosen] + shifts * native.MULTIPLIERS[slot]) - known
                order = symbol(np.sort(pair(rows, np.arange(len(rows)))))
                sizes.append(np.bincount(rows))
                features = (span.start + chosen[order]).astype(np.int32)
                fillers.append(np.stack([places[order], features], axis=1))
    starts = np.cumsum(np.concatenate(sizes)).astype(np.int32)
    return native.Holes(index, starts, np.concatenate(fillers), levels)
