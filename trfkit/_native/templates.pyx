"""What reads text for the tagger: word boundaries, feature templates and gazetteers."""

import numpy as np

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport Lexicon, check, simd_level, trf_lexicon, trf_simd, trf_status


cdef extern from "Python.h" nogil:
    # Look-ups in constant tables, which need no interpreter.
    uint32_t Py_UNICODE_TOLOWER(uint32_t)
    bint Py_UNICODE_ISUPPER(uint32_t)
    bint Py_UNICODE_ISLOWER(uint32_t)
    bint Py_UNICODE_ISDECIMAL(uint32_t)
    bint Py_UNICODE_ISNUMERIC(uint32_t)
    bint Py_UNICODE_ISALPHA(uint32_t)

cdef extern from "templates/expand.h" nogil:
    enum: TRF_PAD, TRF_MAX_REACH, TRF_MAX_STEPS
    ctypedef struct trf_span:
        uint32_t start, end
    ctypedef struct trf_template:
        pass
    ctypedef struct trf_macro:
        pass
    ctypedef struct trf_view:
        pass
    ctypedef struct trf_step:
        pass
    ctypedef enum trf_edges:
        pass
    ctypedef enum trf_keys:
        pass
    ctypedef struct trf_unicode:
        uint32_t (*lower)(uint32_t) noexcept nogil
        uint32_t (*shape)(uint32_t) noexcept nogil
    ctypedef struct trf_table:
        size_t columns, sequences
        trf_span *fields
        int64_t *starts
    ctypedef struct trf_program:
        const trf_template *templates
        const trf_macro *macros
        const trf_view *views
        const trf_step *steps
        const trf_lexicon *texts
        size_t template_count, view_count
        trf_edges edges
        trf_keys keys
        trf_unicode unicode
    ctypedef struct trf_index:
        uint64_t *keys
        size_t count
    ctypedef struct trf_names:
        char *bytes
        int64_t *ends
        size_t length, count
    trf_status trf_index_extend(trf_index *, const uint64_t *, size_t)
    void trf_index_free(trf_index *)
    trf_status trf_templates_expand(
        trf_simd, const trf_program *, const char *, const trf_table *, trf_index *, trf_names *,
        int64_t *, int32_t *,
    )
    uint64_t trf_name_key(const char *, size_t)
    void trf_names_select(const char *, const int64_t *, const int64_t *, size_t, char *)

cdef extern from "templates/phrases.h" nogil:
    ctypedef struct trf_string:
        const char *bytes
        size_t length
    size_t trf_phrase_keys(const trf_unicode *, trf_string, uint64_t *)
    void trf_phrases_mark(
        const trf_unicode *, const trf_index *, const int16_t *, size_t, const char *,
        const trf_table *, uint8_t *,
    )

cdef extern from "templates/words.h" nogil:
    enum: TRF_CODE_POINTS
    size_t trf_words_cut(const uint8_t *, const char *, trf_span, trf_span *, trf_span *)

CODE_POINTS = TRF_CODE_POINTS
MAX_REACH = TRF_MAX_REACH
MAX_STEPS = TRF_MAX_STEPS


cdef uint32_t lower(uint32_t code) noexcept nogil:
    return Py_UNICODE_TOLOWER(code)


cdef uint32_t shape(uint32_t code) noexcept nogil:
    if Py_UNICODE_ISUPPER(code):
        return c"X"
    if Py_UNICODE_ISLOWER(code):
        return c"x"
    if Py_UNICODE_ISNUMERIC(code):
        return c"d" if Py_UNICODE_ISDECIMAL(code) else c"n"
    return <uint32_t>c"a" if Py_UNICODE_ISALPHA(code) else code


cdef trf_unicode UNICODE
UNICODE.lower, UNICODE.shape = &lower, &shape


cdef trf_table table_of(fields, starts) except *:
    require(starts[len(starts) - 1] == len(fields))
    cdef trf_table table
    table.columns, table.sequences = fields.shape[1], len(starts) - 1
    table.fields = <trf_span *>address(fields, np.uint32)
    table.starts = <int64_t *>address(starts, np.int64)
    return table


cdef class Index:
    cdef trf_index index
    cdef trf_names names

    def __init__(self, keys):
        check(trf_index_extend(&self.index, <uint64_t *>address(keys, np.uint64), len(keys)))

    def __dealloc__(self):
        trf_index_free(&self.index)
        free(self.names.bytes)
        free(self.names.ends)

    def __len__(self):
        return self.index.count

    def keys(self):
        return copied(self.index.keys, self.index.count, np.uint64)

    def new_names(self):
        ends = copied(self.names.ends, self.names.count, np.int64)
        return copied(self.names.bytes, self.names.length, np.uint8), np.concatenate([[0], ends])


cdef class Program:
    cdef trf_program program
    cdef object arrays
    cdef size_t columns

    def __init__(
        self, templates, macros, views, steps, Lexicon texts not None, int edges, int keys
    ):
        self.arrays = templates, macros, views, steps, texts
        self.columns = views[:, 0].max(initial=0) + 1
        self.program.templates = <trf_template *>address(templates, np.int32)
        self.program.macros = <trf_macro *>address(macros, np.int32)
        self.program.views = <trf_view *>address(views, np.int32)
        self.program.steps = <trf_step *>address(steps, np.uint8)
        self.program.template_count, self.program.view_count = len(templates), len(views)
        self.program.texts, self.program.edges = &texts.table, <trf_edges>edges
        self.program.unicode, self.program.keys = UNICODE, <trf_keys>keys

    def expand(self, bytes text not None, fields, starts, Index index not None, bint grow):
        require(fields.shape[1] >= self.columns)
        offsets = np.empty(len(fields) + 1, np.int64)
        attributes = np.empty(len(fields) * self.program.template_count + TRF_PAD, np.int32)
        cdef trf_table table = table_of(fields, starts)
        cdef const char *data = text
        cdef int64_t *ends = <int64_t *>address(offsets, np.int64)
        cdef int32_t *numbers = <int32_t *>address(attributes, np.int32)
        cdef trf_names *names = &index.names if grow else NULL
        cdef trf_simd level = simd_level()
        with nogil:
            status = trf_templates_expand(
                level, &self.program, data, &table, &index.index, names, ends, numbers
            )
        check(status)
        return offsets, attributes[: offsets[len(fields)]]


def select_names(text, offsets, numbers):
    chosen = np.concatenate([[0], np.diff(offsets)[numbers].cumsum()])
    out = np.empty(chosen[len(numbers)], np.uint8)
    trf_names_select(
        <char *>address(text, np.uint8), <int64_t *>address(offsets, np.int64),
        <int64_t *>address(numbers, np.int64), len(numbers), <char *>address(out, np.uint8),
    )
    return out, chosen


def name_keys(list names not None):
    cdef bytes name
    return np.array([trf_name_key(name, len(name)) for name in names], np.uint64)


def cut_words(bytes text not None, const int64_t[::1] bounds, classes):
    cdef Py_ssize_t k, count = bounds.shape[0] - 1
    require(len(classes) == TRF_CODE_POINTS and bounds[0] == 0 and bounds[count] == len(text) < 2**32)
    require((np.diff(bounds) >= 0).all())
    # Pages that the tokens never reach cost nothing.
    fields, offsets = np.empty((len(text), 1, 2), np.uint32), np.empty((len(text), 2), np.uint32)
    starts = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] firsts = starts
    cdef trf_span *spans = <trf_span *>address(fields, np.uint32)
    cdef trf_span *points = <trf_span *>address(offsets, np.uint32)
    cdef const uint8_t *table = <uint8_t *>address(classes, np.uint8)
    cdef const char *data = text
    with nogil:
        for k in range(count):
            firsts[k + 1] = firsts[k] + trf_words_cut(
                table, data, trf_span(bounds[k], bounds[k + 1]), spans + firsts[k], points + firsts[k]
            )
    return fields[: firsts[count]], offsets[: firsts[count]], starts


def phrase_keys(list phrases not None):
    encoded = [phrase.encode() for phrase in phrases]
    keys, ends = np.empty(sum(map(len, encoded)), np.uint64), np.empty(len(encoded), np.int64)
    cdef uint64_t *out = <uint64_t *>address(keys, np.uint64)
    cdef int64_t[::1] filled = ends
    cdef Py_ssize_t k, count = 0
    cdef bytes text
    for k, text in enumerate(encoded):
        count += trf_phrase_keys(&UNICODE, trf_string(text, len(text)), out + count)
        filled[k] = count
    return keys[:count], ends


def mark_phrases(bytes text not None, fields, starts, Index index not None, lists, size_t count):
    require(len(lists) == <Py_ssize_t>index.index.count)
    marks = np.zeros((len(fields), count), np.uint8)
    cdef trf_table table = table_of(fields, starts)
    cdef const int16_t *owners = <int16_t *>address(lists, np.int16)
    cdef uint8_t *out = <uint8_t *>address(marks, np.uint8)
    cdef const char *data = text
    with nogil:
        trf_phrases_mark(&UNICODE, &index.index, owners, count, data, &table, out)
    return marks
