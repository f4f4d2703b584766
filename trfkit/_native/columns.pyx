"""Column files, CoNLL-U and CRFsuite's text format, split and written back without strings."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport TRF_INVALID, Lexicon, check, trf_lexicon, trf_status


cdef extern from "columns/table.h" nogil:
    enum: TRF_TABLE_SLACK
    ctypedef struct trf_span:
        pass
    ctypedef enum trf_dialect:
        pass
    ctypedef struct trf_table:
        size_t columns, capacity, tokens, sequences
        trf_span *fields
        uint32_t *lines
        int64_t *starts
        size_t bad_line, bad_count
    ctypedef struct trf_row_buffer:
        int64_t *ends
        int32_t *attributes
        float *values
        size_t count, entries
    void trf_rows_free(trf_row_buffer *)
    trf_status trf_table_parse(trf_table *, const char *, size_t, trf_dialect)
    trf_status trf_table_parse_crfsuite(
        trf_table *, const char *, size_t, trf_lexicon *, int, trf_row_buffer *, float *
    )
    trf_status trf_table_number(
        const char *, const trf_span *, size_t, size_t, trf_lexicon *, int32_t *
    )
    size_t trf_table_write(
        const char *, size_t, const trf_span *, size_t, size_t, const trf_lexicon *,
        const int32_t *, int, char *,
    )

DIALECTS = ("spaces", "tabs", "conllu")


class BadLine(Exception):
    pass


cdef class Room:
    """The arrays that a parser fills. Pages that it never reaches cost nothing."""

    cdef trf_table table
    cdef object fields, lines, starts

    def __init__(self, bytes text, size_t columns):
        require(columns > 0 and len(text) < 2**32 and (not text or text.endswith(b"\n")))
        # A token's line takes two bytes for each column.
        capacity = len(text) // (2 * columns) + 2
        self.fields = np.empty((capacity, columns, 2), np.uint32)
        self.lines, self.starts = np.empty(capacity, np.uint32), np.empty(capacity + 1, np.int64)
        self.table.columns, self.table.capacity = columns, capacity
        self.table.fields = <trf_span *>address(self.fields, np.uint32)
        self.table.lines = <uint32_t *>address(self.lines, np.uint32)
        self.table.starts = <int64_t *>address(self.starts, np.int64)

    cdef tuple finish(self, trf_status status):
        if status == TRF_INVALID:
            raise BadLine(self.table.bad_line, self.table.bad_count)
        check(status)
        tokens = self.table.tokens
        starts = self.starts[: self.table.sequences + 1].copy()
        return self.fields[:tokens], starts, self.lines[:tokens].astype(np.int64)


def parse(bytes text not None, dialect, size_t columns):
    cdef Room room = Room(text, columns)
    cdef const char *data = text
    cdef size_t length = len(text)
    cdef trf_dialect kind = <trf_dialect><int>DIALECTS.index(dialect)
    with nogil:
        status = trf_table_parse(&room.table, data, length, kind)
    return room.finish(status)


def parse_crfsuite(bytes text not None, Lexicon attributes not None, bint grow):
    cdef Room room = Room(text, 1)
    weights = np.empty(room.table.capacity, np.float32)
    cdef float *sequence_weights = <float *>address(weights, np.float32)
    cdef const char *data = text
    cdef size_t length = len(text)
    cdef trf_row_buffer rows
    memset(&rows, 0, sizeof(rows))
    with nogil:
        status = trf_table_parse_crfsuite(
            &room.table, data, length, &attributes.table, grow, &rows, sequence_weights
        )
    try:
        table = room.finish(status)
        offsets = np.concatenate([[0], copied(rows.ends, rows.count, np.int64)])
        values = copied(rows.values, rows.entries, np.float32) if rows.values else None
        matrix = offsets, copied(rows.attributes, rows.entries, np.int32), values
        return table, matrix, weights[: room.table.sequences].copy()
    finally:
        trf_rows_free(&rows)


cdef const trf_span *column_of(fields, size_t column) except? NULL:
    require(column < fields.shape[1] and fields.shape[2] == 2)
    return <trf_span *>(<uint32_t *>address(fields, np.uint32) + 2 * column)


def number(bytes text not None, fields, size_t column, Lexicon lexicon not None):
    numbers = np.empty(len(fields), np.int32)
    check(trf_table_number(
        text, column_of(fields, column), fields.shape[1], len(fields), &lexicon.table,
        <int32_t *>address(numbers, np.int32),
    ))
    return numbers


def write(bytes text not None, fields, size_t column, Lexicon labels not None, numbers, bint replace):
    require(len(numbers) == len(fields) and numbers.min(initial=0) >= 0)
    label_bytes = np.diff(labels.to_arrays()[1]).take(numbers).sum()
    out = np.empty(len(text) + len(numbers) + label_bytes + TRF_TABLE_SLACK, np.uint8)
    cdef const char *data = text
    cdef const trf_span *spans = column_of(fields, column)
    cdef const int32_t *chosen = <int32_t *>address(numbers, np.int32)
    cdef char *target = <char *>address(out, np.uint8)
    cdef size_t length = len(text), step = fields.shape[1], count = len(numbers)
    with nogil:
        length = trf_table_write(
            data, length, spans, step, count, &labels.table, chosen, replace, target
        )
    return target[:length]
