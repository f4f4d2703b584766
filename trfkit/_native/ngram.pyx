"""Back-off n-gram models: tables, Kneser-Ney estimation, scoring, sampling and ARPA lines."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from trfkit._native.core cimport TRF_INVALID, Lexicon, check, trf_lexicon, trf_status
from trfkit._native.sentences cimport SHORT_BYTES, WordScorer, State


cdef extern from "ngram/table.h" nogil:
    ctypedef struct trf_ngram_entry:
        pass
    ctypedef struct trf_ngram_table:
        const trf_ngram_entry *entries
        const uint16_t *pilots
        size_t slots, buckets
    void trf_ngram_locate(
        const trf_ngram_table *, const int32_t *, size_t, size_t, size_t, int32_t *
    )

cdef extern from "ngram/score.h" nogil:
    trf_status trf_ngram_score(
        const trf_ngram_table *, size_t, const int32_t *, const int64_t *, size_t, int, float *,
        uint8_t *,
    )

cdef extern from "ngram/packed.h" nogil:
    enum: TRF_PACKED_CODES, TRF_PACKED_BLOCK
    ctypedef struct trf_packed:
        const uint32_t *bases
        const uint8_t *offsets
        const uint8_t *records
        const float *levels
        uint64_t count, words
        int key_bits, low_bits, record_bits
    void trf_packed_scramble_all(uint64_t *, size_t, int, int)
    void trf_packed_write(const uint64_t *, size_t, int, uint8_t *)
    void trf_packed_read(const trf_packed *, uint64_t *)

cdef extern from "ngram/step.h" nogil:
    ctypedef struct trf_ngram_context:
        pass
    ctypedef struct trf_ngram_model:
        size_t order
        const trf_ngram_table *tables
        const trf_packed *packed
        const uint8_t **is_context
    float trf_ngram_step(const trf_ngram_model *, trf_ngram_context *, size_t *, int32_t, int *)
    trf_status trf_ngram_walk(
        const trf_ngram_model *, const int32_t *, const int64_t *, size_t, int, float *, uint8_t *
    )

cdef extern from "ngram/sample.h" nogil:
    enum: TRF_NGRAM_MAX_ORDER
    ctypedef struct trf_ngram_successors:
        const int64_t *starts
        const int32_t *words
        const float *logs
        const double *cumulative
    void trf_ngram_next(
        const trf_ngram_table *, const trf_ngram_successors *, size_t, const int32_t *, size_t,
        float *,
    )
    void trf_ngram_draw(
        const trf_ngram_table *, const trf_ngram_successors *, size_t, const int32_t *, size_t,
        uint64_t, int32_t *,
    )

cdef extern from "ngram/arpa.h" nogil:
    ctypedef struct trf_arpa_rows:
        int32_t *words
        float *weights
        int64_t *lines
        size_t count
        int fault
    trf_status trf_arpa_parse(const char *, size_t, int64_t, size_t, trf_lexicon *, trf_arpa_rows *)
    size_t trf_arpa_measure(const trf_lexicon *, const int32_t *, size_t, size_t)
    size_t trf_arpa_format(
        const trf_lexicon *, const int32_t *, const float *, size_t, size_t, char *
    )

MAX_ORDER, PACKED_CODES, PACKED_BLOCK = TRF_NGRAM_MAX_ORDER, TRF_PACKED_CODES, TRF_PACKED_BLOCK


cdef int require(bint sound) except -1:
    return 0 if sound else check(TRF_INVALID)


cdef void *data(array, dtype) except? NULL:
    """Where a contiguous array of this type starts. It may be empty."""
    require(array.dtype == dtype and array.flags.c_contiguous)
    return <void *><size_t>array.ctypes.data


cdef class Tables:
    cdef trf_ngram_table tables[TRF_NGRAM_MAX_ORDER]
    cdef trf_packed packed[TRF_NGRAM_MAX_ORDER]
    cdef const uint8_t *unmarked[TRF_NGRAM_MAX_ORDER]
    cdef size_t order
    cdef readonly list entries, pilots
    cdef list packed_arrays  # Either every order past the first is packed, or none is.

    def __init__(self):
        self.entries, self.pilots, self.packed_arrays = [], [], []

    cdef trf_ngram_model model(self):
        cdef trf_packed *packed = &self.packed[0] if self.packed_arrays else NULL
        cdef size_t order = self.order + len(self.packed_arrays)
        return trf_ngram_model(order, &self.tables[0], packed, &self.unmarked[0])

    def append_packed(self, arrays, uint64_t count, bits):
        bases, offsets, records, levels = arrays
        cdef int key_bits, low_bits, record_bits
        key_bits, low_bits, record_bits = bits
        cdef size_t n = 1 + len(self.packed_arrays)
        require(self.order == 1 and n < TRF_NGRAM_MAX_ORDER and count < 2**31)
        require(0 <= low_bits <= key_bits <= 62 and record_bits - low_bits in (8, 16))
        cdef uint64_t buckets = <uint64_t>1 << (key_bits - low_bits)
        require(record_bits <= 57 and levels.shape == (2, TRF_PACKED_CODES))
        require(offsets.size == buckets + 1 and bases.size == buckets // TRF_PACKED_BLOCK + 1)
        require(records.size >= count * record_bits // 8 + 8)
        self.packed[n] = trf_packed(
            <uint32_t *>data(bases, np.uint32),
            <uint8_t *>data(offsets, np.uint8),
            <uint8_t *>data(records, np.uint8),
            <float *>data(levels, np.float32),
            count, self.tables[0].slots, key_bits, low_bits, record_bits,
        )
        self.packed_arrays.append(arrays)

    def records(self, Py_ssize_t order):
        require(2 <= order <= 1 + len(self.packed_arrays))
        values = np.empty(self.packed[order - 1].count, np.uint64)
        trf_packed_read(&self.packed[order - 1], <uint64_t *>data(values, np.uint64))
        return values

    def append(self, entries, pilots):
        require(not self.packed_arrays)
        require(self.order < TRF_NGRAM_MAX_ORDER and entries.shape[1:] == (4,) and pilots.size > 0)
        require(2 < len(entries) < 2**31)
        self.tables[self.order] = trf_ngram_table(
            <trf_ngram_entry *>data(entries, np.int32),
            <uint16_t *>data(pilots, np.uint16),
            len(entries),
            pilots.size,
        )
        self.entries.append(entries)
        self.pilots.append(pilots)
        self.order += 1

    def locate(self, rows, size_t length):
        cdef size_t count = rows.shape[0], stride = rows.shape[1]
        require(0 < length <= min(self.order, stride))
        slots = np.empty(count, np.int32)
        cdef int32_t *words = <int32_t *>data(rows, np.int32)
        cdef int32_t *found = <int32_t *>data(slots, np.int32)
        with nogil:
            trf_ngram_locate(self.tables, words, count, length, stride, found)
        return slots

    def score(self, words, const int64_t[::1] offsets, bint begin=True, matched=None):
        cdef size_t sentences = offsets.shape[0] - 1
        require(self.order and offsets[0] == 0 and offsets[sentences] == len(words))
        scores = np.empty(len(words) + sentences, np.float32)
        require(matched is None or len(matched) == len(scores))
        cdef int32_t *text = <int32_t *>data(words, np.int32)
        cdef float *out = <float *>data(scores, np.float32)
        cdef uint8_t *lengths = NULL if matched is None else <uint8_t *>data(matched, np.uint8)
        cdef trf_ngram_model model = self.model()
        cdef trf_status status
        with nogil:
            if model.packed:
                status = trf_ngram_walk(&model, text, &offsets[0], sentences, begin, out, lengths)
            else:
                status = trf_ngram_score(
                    self.tables, self.order, text, &offsets[0], sentences, begin, out, lengths
                )
        check(status)
        return scores

    cdef size_t bind(self, trf_ngram_successors *lists, successors, histories) except? 0:
        """Point `lists` at the successors' arrays, and give the number of histories."""
        require(len(successors) == self.order == histories.shape[1] + 1)
        require(<size_t>len(successors[0][2]) == self.tables[0].slots - 1)
        for n, (starts, words, logs, cumulative) in enumerate(successors):
            lists[n].starts = <int64_t *>data(starts, np.int64)
            lists[n].words = <int32_t *>data(words, np.int32)
            lists[n].logs = <float *>data(logs, np.float32)
            lists[n].cumulative = <double *>data(cumulative, np.float64)
        return len(histories)

    def next(self, successors, histories):
        cdef trf_ngram_successors lists[TRF_NGRAM_MAX_ORDER]
        cdef size_t count = self.bind(lists, successors, histories)
        scores = np.empty((count, self.tables[0].slots - 1), np.float32)
        cdef int32_t *rows = <int32_t *>data(histories, np.int32)
        cdef float *out = <float *>data(scores, np.float32)
        with nogil:
            trf_ngram_next(self.tables, lists, self.order, rows, count, out)
        return scores

    def draw(self, successors, histories, uint64_t seed):
        cdef trf_ngram_successors lists[TRF_NGRAM_MAX_ORDER]
        cdef size_t count = self.bind(lists, successors, histories)
        drawn = np.empty(count, np.int32)
        cdef int32_t *rows = <int32_t *>data(histories, np.int32)
        cdef int32_t *out = <int32_t *>data(drawn, np.int32)
        with nogil:
            trf_ngram_draw(self.tables, lists, self.order, rows, count, seed, out)
        return drawn


cdef class NgramScorer(WordScorer):
    """A state's items are the contexts of src_c/ngram/step.h, two to each."""

    cdef trf_ngram_model c
    cdef const uint8_t *is_context[TRF_NGRAM_MAX_ORDER]
    cdef object arrays

    def __init__(self, vocabulary, Tables tables not None, is_context):
        self.c, self.arrays = tables.model(), (tables, is_context)
        super().__init__(vocabulary, self.c.order)
        require(tables.tables[0].slots == <size_t>self.end + 2 and len(is_context) <= len(tables.entries))
        for n, marks in enumerate(is_context):
            require(marks.size == tables.tables[n].slots)
            self.is_context[n] = <uint8_t *>data(marks, np.bool_)
        self.c.is_context = self.is_context
        self.signature += <int64_t>self.order << 32

    cdef int start(self, State state, bint begin) except -1:
        cdef int matched
        state.size, state.owner = 0, self.signature
        if begin:
            self.step(state, self.end + 1, &matched)
        return 0

    cdef double step(self, State state, int32_t word, int *matched) except? 1:
        cdef size_t length = state.size // 2
        if state.capacity < 2 * self.c.order:
            state.reserve(2 * self.c.order)
        cdef float score = trf_ngram_step(
            &self.c, <trf_ngram_context *>state.items, &length, word, matched
        )
        state.size = 2 * length
        return score

    cdef double word_score(self, const int32_t *words, size_t count) except? 1:
        cdef trf_ngram_context state[TRF_NGRAM_MAX_ORDER]
        cdef size_t length = 0, i
        cdef int matched
        cdef float score = 0
        for i in range(count - min(count, self.c.order), count):
            score = trf_ngram_step(
                &self.c, state, &length, words[i] + (words[i] == self.end and i + 1 < count), &matched
            )
        return score

    cdef double sentence_score(
        self, const int32_t *words, size_t count, bint begin, bint end
    ) except? 1:
        cdef float room[SHORT_BYTES + 1]
        cdef float[::1] larger
        cdef float *scores = room
        cdef int64_t[2] offsets = [0, count]
        cdef double total = 0
        cdef size_t i
        if count > SHORT_BYTES:
            larger = np.empty(count + 1, np.float32)
            scores = &larger[0]
        if self.c.packed:
            check(trf_ngram_walk(&self.c, words, offsets, 1, begin, scores, NULL))
        else:
            check(trf_ngram_score(self.c.tables, self.c.order, words, offsets, 1, begin, scores, NULL))
        for i in range(count + end):
            total += scores[i]
        return total


def scramble(keys, int bits, bint undo):
    require(0 <= bits <= 62)
    trf_packed_scramble_all(<uint64_t *>data(keys, np.uint64), keys.size, bits, undo)


def pack(values, int bits):
    require(0 < bits <= 57)
    records = np.zeros(values.size * bits // 8 + 8, np.uint8)
    trf_packed_write(
        <uint64_t *>data(values, np.uint64), values.size, bits, <uint8_t *>data(records, np.uint8)
    )
    return records


def parse_arpa(bytes text not None, int64_t line, size_t order, Lexicon lexicon not None):
    # A row takes two bytes or more for each word, and one more row may be begun.
    cdef size_t size = len(text), room = size // (2 * order) + 2
    words, weights = np.empty((room, order), np.int32), np.empty((room, 2), np.float32)
    lines = np.empty(room, np.int64)
    cdef trf_arpa_rows rows
    rows.words, rows.lines = <int32_t *>data(words, np.int32), <int64_t *>data(lines, np.int64)
    rows.weights, rows.count, rows.fault = <float *>data(weights, np.float32), 0, 0
    cdef const char *start = text
    cdef trf_status status
    with nogil:
        status = trf_arpa_parse(start, size, line, order, &lexicon.table, &rows)
    check(status)
    fault = (rows.fault, int(lines[rows.count])) if rows.fault else None
    return words[: rows.count], weights[: rows.count].copy(), lines[: rows.count].copy(), fault


def format_arpa(Lexicon lexicon not None, words, weights):
    cdef size_t count = words.shape[0], order = words.shape[1], size
    require(weights.shape == (count, 2) and 0 <= words.min() <= words.max() < len(lexicon))
    cdef int32_t *rows = <int32_t *>data(words, np.int32)
    cdef float *numbers = <float *>data(weights, np.float32)
    text = np.empty(trf_arpa_measure(&lexicon.table, rows, count, order), np.uint8)
    cdef char *out = <char *>data(text, np.uint8)
    with nogil:
        size = trf_arpa_format(&lexicon.table, rows, numbers, count, order, out)
    return out[:size]


include "ngram_training.pxi"
